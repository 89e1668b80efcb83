/* Checkpoints, which bound recovery and let dead segments go.
 *
 * The order is: sync the log, then the pages, then each copy of the root; only then free what the
 * old root needed. Pages are copied under the lock a batch at a time, and written without it. */
#ifndef SQ_CHECKPOINT_H
#define SQ_CHECKPOINT_H

#include "engine/store.h"

typedef enum sq_checkpoint_kind {
    SQ_CHECKPOINT_BUSY, /* keeps dead segments as spares */
    SQ_CHECKPOINT_TIDY, /* gives their space back */
    SQ_CHECKPOINT_LAST, /* and records that no frame follows */
} sq_checkpoint_kind;

enum {
    SQ_CHECKPOINT_CHANGES = 1 << 18,
    SQ_CHECKPOINT_OVERDUE = 4, /* times the interval, at which callers have to wait for one */
    SQ_UNLOGGED_IDS_PER_CHANGE = 64,
};

sq_status sq_checkpoints_init(sq_store *store, const sq_root *root, sq_call *call);
void sq_checkpoints_free(sq_store *store);

/* Whether a replay would now be longer than `intervals` between checkpoints. */
__attribute__((always_inline)) static inline bool sq_checkpoint_is_due(const sq_store *store,
                                                                       uint64_t intervals)
{
    const sq_checkpoints *last = &store->checkpoints;
    return sq_log_tail(&store->state.log) - last->root.position >= intervals * last->interval ||
           store->state.changes - last->changes >= intervals * SQ_CHECKPOINT_CHANGES;
}

/* For ids that no frame records. They still have to bring a checkpoint on, which reserves more. */
static inline void sq_skip_ids(sq_store *store, uint64_t count)
{
    sq_state *state = &store->state;
    state->changes +=
        (state->next_id % SQ_UNLOGGED_IDS_PER_CHANGE + count) / SQ_UNLOGGED_IDS_PER_CHANGE;
    state->next_id += count;
}

/* Whether the next checkpoint will let the segment go. */
static inline bool sq_can_retire(const sq_store *store, const sq_segment *segment)
{
    return segment->live_payloads == 0 && segment->body_readers == 0 &&
           segment->start >= store->checkpoints.pinned_before &&
           segment->start < sq_log_sealed_before(&store->state.log);
}

/* Covers all that was done before the call. Drops the lock meanwhile. */
sq_status sq_checkpoint(sq_store *store, sq_checkpoint_kind kind, sq_call *call);

#endif
