#include "index/buffers.h"

#include <stdlib.h>

#include "base/bytes.h"

static void push_free(sq_buffers *buffers, sq_page_buffer *buffer)
{
    buffer->next = buffers->free;
    buffers->free = buffer;
}

static bool reserve(sq_buffers *buffers, size_t count)
{
    for (; buffers->count - buffers->in_use < count; buffers->count++) {
        sq_page_buffer *buffer = malloc(sizeof *buffer);
        if (!buffer)
            return false;
        push_free(buffers, buffer);
    }
    return true;
}

sq_status sq_buffers_reserve(sq_buffers *buffers, size_t count, sq_call *call)
{
    return reserve(buffers, count) ? SQ_OK : SQ_FAIL_MEMORY(call);
}

sq_page_buffer *sq_buffers_take(sq_buffers *buffers)
{
    sq_page_buffer *buffer = buffers->free;
    SQ_ASSERT(buffer);
    buffers->free = buffer->next;
    buffers->in_use++;
    return buffer;
}

void sq_buffers_give_back(sq_buffers *buffers, sq_page_buffer *buffer)
{
    buffers->in_use--;
    push_free(buffers, buffer);
}

sq_page_buffer *sq_buffers_detach_free(sq_buffers *buffers)
{
    sq_page_buffer *first = buffers->free;
    buffers->free = NULL;
    buffers->count = buffers->in_use;
    return first;
}

void sq_buffers_free_list(sq_page_buffer *first)
{
    for (sq_page_buffer *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

/* ---- Cells ---- */

enum {
    ALIGNMENT = _Alignof(sq_cell),
    UNITS = SQ_CELL_SPACE / ALIGNMENT,
};

static size_t cell_size(unsigned per_buffer)
{
    return (size_t)(UNITS / per_buffer) * ALIGNMENT;
}

static sq_cell *last_cell(const sq_cell_stack *stack, unsigned per_buffer)
{
    return (sq_cell *)(stack->top->cells + (stack->taken - 1) * cell_size(per_buffer));
}

bool sq_cell_take(sq_buffers *buffers, size_t size, sq_cell **owner)
{
    size_t units = (sizeof(sq_cell) + size + ALIGNMENT - 1) / ALIGNMENT;
    unsigned per_buffer = (unsigned)sq_min(UNITS / units, SQ_MOST_CELLS);
    if (per_buffer < 2)
        return false;
    sq_cell_stack *stack = &buffers->stacks[per_buffer];
    if (!stack->top || stack->taken == per_buffer) {
        if (!reserve(buffers, 1))
            return false;
        sq_page_buffer *buffer = sq_buffers_take(buffers);
        buffer->next = stack->top;
        *stack = (sq_cell_stack){.top = buffer};
    }
    stack->taken++;
    *owner = last_cell(stack, per_buffer);
    **owner = (sq_cell){owner, per_buffer};
    return true;
}

void sq_cell_give_back(sq_buffers *buffers, sq_cell *cell)
{
    unsigned per_buffer = cell->per_buffer;
    sq_cell_stack *stack = &buffers->stacks[per_buffer];
    const sq_cell *last = last_cell(stack, per_buffer);
    *cell->owner = NULL;
    if (cell != last) {
        memcpy(cell, last, cell_size(per_buffer));
        *cell->owner = cell;
    }
    if (--stack->taken > 0)
        return;
    sq_page_buffer *emptied = stack->top;
    *stack = (sq_cell_stack){emptied->next, per_buffer};
    sq_buffers_give_back(buffers, emptied);
}
