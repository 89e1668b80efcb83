#include "queue/cache_hints.h"

#include "queue/limits.h"

enum {
    CACHE_LINE = 64
};

/* Any address will do, since a prefetch cannot fault. */
static inline void prefetch(uintptr_t start, size_t size)
{
    for (size_t at = 0; at < size + CACHE_LINE - 1; at += CACHE_LINE)
        __builtin_prefetch((const void *)(start + at), 1); /* NOLINT(performance-no-int-to-ptr) */
}

/* False if the call before was on this queue too. */
static inline bool turn_to(sq_engine *engine, const sq_queue *queue)
{
    if (engine->latest_queue == (uintptr_t)queue)
        return false;
    engine->latest_queue = (uintptr_t)queue;
    prefetch((uintptr_t)queue, sizeof *queue);
    return true;
}

/* The entry that this call needs mostly follows that of the last one, at `*latest`. So it can be
 * asked for before the leaf has come. */
static inline void expect_entry(const sq_cursor *cursor, bool is_new, uintptr_t *latest)
{
    const sq_node *leaf = cursor->leaf;
    if (*latest != 0)
        prefetch(*latest, 2 * sizeof(sq_item));
    *latest = 0;
    if (leaf && leaf->compressed)
        sq_leaf_prefetch(leaf);
    else if (leaf && leaf->in_use)
        *latest = (uintptr_t)leaf->items + (is_new ? leaf->count : cursor->index) * sizeof(sq_item);
}

void sq_expect_enqueue(sq_engine *engine, sq_queue *queue, int32_t priority)
{
    if (!turn_to(engine, queue))
        return;
    sq_lane *lane = sq_lane_at(&queue->state.lanes, sq_lane_for(queue, priority));
    expect_entry(&lane->tail, true, &lane->latest_tail);
}

void sq_expect_fetch(sq_engine *engine, sq_queue *queue)
{
    if (!turn_to(engine, queue))
        return;
    sq_lane *lane = queue->state.lanes.top;
    if (queue->waits.longer)
        prefetch((uintptr_t)queue->waits.longer, CACHE_LINE);
    expect_entry(&lane->head, false, &lane->latest_head);
}
