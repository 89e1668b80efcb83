/* Checkpoints, which bound recovery and let dead segments go.
 *
 * The order is: sync the log, then the pages, then each copy of the root; only then free what the
 * old root needed. Pages are copied under the lock a batch at a time, and written without it. The
 * last batch is copied at a moment when every frame in the log has been applied in full. */
#ifndef SQ_CHECKPOINT_H
#define SQ_CHECKPOINT_H

#include "index/root.h"
#include "os/lock.h"
#include "state/state.h"
#include "wal/replicas.h"

typedef struct sq_checkpoints {
    sq_lock *lock;
    sq_state *state;
    sq_root_file *root_file;
    const sq_clock *clock;
    sq_root root;     /* the latest; ids below its `next_id` are safe from reuse */
    uint64_t changes; /* of the state, at that one */
    uint64_t number, count;
    uint64_t interval;      /* in bytes of log */
    uint64_t pinned_before; /* a backup needs the segments that start before this */
    sq_starts retiring;     /* dead segments that only the root on disk still needs */
    sq_batch *batch;        /* kept from one to the next only while the store is busy */
    sq_replicas replicas;
    bool running;
    bool root_needs_retiring;
    bool is_outrun; /* calls dirty pages faster than the running one writes them */
    bool is_pacing; /* the running one has many pages to write: see wal/backpressure.h */
    /* The latest one found many pages, with few changes in each. The next then comes later, so that
     * a page is written once for more of them. */
    bool is_scattered;
    uint64_t batches; /* of pages that have been written */
} sq_checkpoints;

typedef enum sq_checkpoint_kind {
    SQ_CHECKPOINT_BUSY, /* keeps dead segments as spares */
    SQ_CHECKPOINT_TIDY, /* gives their space back */
    SQ_CHECKPOINT_LAST, /* and records that no frame follows */
} sq_checkpoint_kind;

enum {
    SQ_CHECKPOINT_CHANGES = 1 << 18,
    /* In intervals. See wal/backpressure.h. */
    SQ_CHECKPOINT_OVERDUE = 4,
    SQ_CHECKPOINT_LONG_OVERDUE = 12,
    SQ_UNLOGGED_IDS_PER_CHANGE = 64,
};

/* The root that starts the next epoch of a closed store, with the same index. */
sq_root sq_root_reopened(const sq_root *closed);

/* The first four fields are set, and the state has been opened from `root`. Each makes the state's
 * epoch durable. The first is for a new store, whose root file was made with `sq_root_reopened`. */
void sq_checkpoints_start_new(sq_checkpoints *checkpoints, const sq_root *root);
sq_status sq_checkpoints_start(sq_checkpoints *checkpoints, const sq_root *root, sq_call *call);

/* The same for a follower, which stays in the root's epoch. */
sq_status sq_checkpoints_follow(sq_checkpoints *checkpoints, const sq_root *root, sq_call *call);

void sq_checkpoints_free(sq_checkpoints *checkpoints);

/* Whether a replay would now be longer than `intervals` between checkpoints. */
SQ_INLINE bool sq_checkpoint_is_due(const sq_checkpoints *last, uint64_t intervals)
{
    return sq_log_tail(&last->state->log) - last->root.position >= intervals * last->interval ||
           last->state->changes - last->changes >= intervals * SQ_CHECKPOINT_CHANGES;
}

SQ_INLINE bool sq_checkpoint_is_wanted(const sq_checkpoints *last)
{
    return sq_checkpoint_is_due(last, 1) && (!last->is_scattered || sq_checkpoint_is_due(last, 2));
}

/* For ids that no frame records. They still have to bring a checkpoint on, which reserves more. */
static inline void sq_skip_ids(sq_state *state, uint64_t count)
{
    state->changes +=
        (state->next_id % SQ_UNLOGGED_IDS_PER_CHANGE + count) / SQ_UNLOGGED_IDS_PER_CHANGE;
    state->next_id += count;
}

/* A leader keeps all after its latest root too, for a follower that starts from a copy of that. */
static inline uint64_t sq_log_needed_from(const sq_checkpoints *checkpoints)
{
    return checkpoints->replicas.leads
               ? sq_min(checkpoints->replicas.keep_from, checkpoints->root.position)
               : UINT64_MAX;
}

/* How many segments the next checkpoint will remove, that an earlier one has let go. */
static inline size_t sq_count_retiring(const sq_checkpoints *checkpoints)
{
    return checkpoints->pinned_before == 0 ? checkpoints->retiring.count : 0;
}

/* Whether the next checkpoint will let the segment go. */
static inline bool sq_can_retire(const sq_checkpoints *checkpoints, const sq_segment *segment)
{
    return segment->live_payloads == 0 && segment->readers == 0 &&
           segment->start >= checkpoints->pinned_before &&
           segment->start + segment->size <= sq_log_needed_from(checkpoints) &&
           segment->start < sq_log_sealed_before(&checkpoints->state->log);
}

/* Returns when no paused call is partway through a frame. Drops the lock meanwhile. */
sq_status sq_await_whole_frames(const sq_checkpoints *checkpoints, sq_call *call);

/* Covers all that was done before the call. Drops the lock meanwhile. */
sq_status sq_checkpoint(sq_checkpoints *checkpoints, sq_checkpoint_kind kind, sq_call *call);

#endif
