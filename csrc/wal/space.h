/* Disk space. A change is logged only once its frame and its index pages have room.
 *
 * Whatever adds to the store must also leave a spare segment and some free pages. Those are the
 * reserve on which a full disk is drained. Dying messages are drained by moving them, which adds.
 * So where there may be any, all else leaves a second spare, and moves get half of those pages. */
#ifndef SQ_SPACE_H
#define SQ_SPACE_H

#include "state/catalog.h"
#include "state/trie.h"
#include "wal/checkpoint.h"

typedef struct sq_space {
    sq_lock *lock;
    sq_state *state;
    sq_checkpoints *checkpoints;
    uint64_t disk_limit, min_free_disk; /* as in sq_config */
    uint64_t free_disk;                 /* as last measured, or 0 */
    uint64_t claimed_by_paused;         /* pages */
    uint64_t sized_at, held_then; /* the log's tail, and sq_held_bytes, at the last sq_shrink_log */
} sq_space;

/* What a change needs. */
typedef struct sq_need {
    const sq_draft *draft; /* NULL if it is not logged, or its file is made already */
    uint64_t new_items;    /* in the index */
    uint64_t places;       /* how many separate places they go to */
    uint64_t pages;        /* that saving the queues of a bulk insertion will take */
    bool adds;             /* it may not use the reserve */
    bool moves;            /* though it may use the part that is for moving dead letters */
    bool passes_limits;    /* as a drain does, once nothing more can be reclaimed */
    bool reclaimed;        /* which is so already */
} sq_need;

enum {
    SQ_SLACK_PAGES = 24 /* for splits up the tree, merges, and the catalog */
};

/* The free pages that the next checkpoint needs, with the changes that have been claimed. */
static inline uint64_t sq_pages_needed(const sq_space *space)
{
    const sq_tree *tree = &space->state->tree;
    return tree->nodes.dirty + tree->claimed + space->claimed_by_paused +
           sq_catalog_unsaved_pages(space->state) + sq_pages_for_map(&tree->nodes.pages) +
           SQ_SLACK_PAGES;
}

/* What removing one row may claim beyond what a message does, if the store has tables. */
static inline uint64_t sq_pages_for_a_row(const sq_space *space)
{
    const sq_nodes *nodes = &space->state->tree.nodes;
    return space->state->has_tables
               ? sq_min(sq_trie_items(SQ_MAX_TABLE_KEY), nodes->pages.live_count + nodes->dirty)
               : 0;
}

static inline uint64_t sq_pages_in_reserve(const sq_space *space)
{
    const sq_nodes *nodes = &space->state->tree.nodes;
    return 32 + sq_min(256, space->state->log.segment_size / SQ_PAGE_SIZE / 8) +
           (nodes->pages.live_count + nodes->dirty) / 32 + sq_pages_for_a_row(space);
}

/* Makes sure of the pages that are needed, and `more`. */
static inline sq_status sq_ensure_pages(sq_space *space, uint64_t more, sq_call *call)
{
    sq_pages *pages = &space->state->tree.nodes.pages;
    uint64_t wanted = sq_pages_needed(space) + more;
    return pages->free_count >= wanted ? SQ_OK : sq_pages_grow(pages, wanted, call);
}

/* The same for a change of any size. If the file has to grow it may pause, and is then
 * SQ_WOULD_BLOCK. */
static inline sq_status sq_ensure_many_pages(sq_space *space, uint64_t more, sq_call *call)
{
    sq_pages *pages = &space->state->tree.nodes.pages;
    uint64_t wanted = sq_pages_needed(space) + more;
    return pages->free_count >= wanted ? SQ_OK : sq_pages_grow_in_pause(pages, wanted, call);
}

/* Whether a batch may claim one more entry. On a full disk this cuts it down to what fits. */
static inline bool sq_has_room_to_claim(sq_space *space, sq_call *call)
{
    return sq_ensure_pages(space, SQ_MAX_LEVEL, call) == SQ_OK;
}

static inline uint64_t sq_disk_bytes(const sq_space *space)
{
    const sq_log *log = &space->state->log;
    return log->segments.file_bytes + log->staged_bytes +
           sq_spares_count(&log->spares) * log->segment_size +
           sq_pages_file_size(&space->state->tree.nodes.pages) + SQ_RING_HEADER_SIZE +
           (log->ring.mapped ? log->ring.size : 0) + 2 * (uint64_t)SQ_ROOT_SPACING;
}

/* What the store would take with no waste and no reserve. */
static inline uint64_t sq_held_bytes(const sq_space *space)
{
    const sq_nodes *nodes = &space->state->tree.nodes;
    return space->state->log.segments.live_bytes +
           (nodes->pages.live_count + nodes->dirty) * SQ_PAGE_SIZE;
}

/* Whether something may be added that makes no file grow. */
static inline bool sq_may_add_in_place(const sq_space *space)
{
    return sq_spares_are_stocked(&space->state->log.spares) &&
           space->free_disk >= space->min_free_disk &&
           (space->disk_limit == 0 || sq_disk_bytes(space) <= space->disk_limit);
}

/* SQ_DISK_FULL unless the disk, its limits and the reserve allow the change. It may pause, and is
 * then SQ_WOULD_BLOCK. */
sq_status sq_secure_space(sq_space *space, const sq_need *need, sq_call *call);

/* Each brings the sizes of the log's files into line: with the log, if the disk has ample room; and
 * with what the store holds. Any size works, so the only error that they report is SQ_FAILED. A
 * non-blocking call that would make them grow is SQ_WOULD_BLOCK. */
sq_status sq_grow_log(sq_space *space, sq_call *call);
sq_status sq_shrink_log(sq_space *space, sq_call *call);

/* Whether the limits are within a segment or two of refusing messages. */
bool sq_is_short_of_disk(const sq_space *space);

/* Frees what can be freed at once, but keeps the index's free pages. Drops the lock meanwhile. */
sq_status sq_free_dead_space(sq_space *space, sq_call *call);

/* Gives the index's free pages beyond the reserve back to the disk. */
sq_status sq_give_back_pages(sq_space *space, sq_call *call);

/* Removes some garbage, within the free pages. It may drop the lock. */
sq_status sq_reap_some(sq_space *space, sq_call *call);

#endif
