/* The memory of the index's cache. A buffer holds one page, or is cut into equal cells, each of
 * which holds a compressed leaf.
 *
 * The cells of each size are kept dense, by moving the last into the place of one that is given
 * back. So memory passes between pages and cells of any size, and none is lost to fragments. */
#ifndef SQ_BUFFERS_H
#define SQ_BUFFERS_H

#include "base/call.h"
#include "base/format.h"

enum {
    SQ_MOST_CELLS = 8, /* in a buffer */
    SQ_CELL_SPACE = 4592,
};

typedef struct sq_node sq_node;

typedef struct sq_page_buffer sq_page_buffer;
struct sq_page_buffer {
    union {
        struct {
            sq_page page;
            sq_node *children[SQ_BRANCH_SLOTS];
        };
        struct {
            sq_page_buffer *next; /* among the free ones, or those with cells of its size */
            uint8_t cells[SQ_CELL_SPACE];
        };
    };
};

/* The start of a cell. Its contents follow. */
typedef struct sq_cell sq_cell;
struct sq_cell {
    sq_cell **owner; /* the only pointer to it, which follows it when it moves */
    uint32_t per_buffer;
};

typedef struct sq_cell_stack {
    sq_page_buffer *top;
    unsigned taken; /* of its cells. The buffers under it are full. */
} sq_cell_stack;

/* Start with all zeros. */
typedef struct sq_buffers {
    size_t count, in_use;
    sq_page_buffer *free;
    sq_cell_stack stacks[SQ_MOST_CELLS + 1]; /* by the cells in a buffer */
} sq_buffers;

/* After this, `count` calls of sq_buffers_take cannot fail. */
sq_status sq_buffers_reserve(sq_buffers *buffers, size_t count, sq_call *call);
sq_page_buffer *sq_buffers_take(sq_buffers *buffers);
void sq_buffers_give_back(sq_buffers *buffers, sq_page_buffer *buffer);

/* The first takes the free buffers out of the pool, and the second frees them with no lock. */
sq_page_buffer *sq_buffers_detach_free(sq_buffers *buffers);
void sq_buffers_free_list(sq_page_buffer *first);

/* False if contents of that size would take more than half a buffer, or if memory has run out. */
bool sq_cell_take(sq_buffers *buffers, size_t size, sq_cell **owner);
void sq_cell_give_back(sq_buffers *buffers, sq_cell *cell);

static inline void *sq_cell_contents(sq_cell *cell)
{
    return cell + 1;
}

#endif
