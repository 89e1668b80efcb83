/* What a change to a queue means for its timer, and for those who wait on it. */
#ifndef SQ_NEWS_H
#define SQ_NEWS_H

#include "engine/schedule.h"
#include "engine/watches.h"

static inline void sq_sweep_by(sq_store *store, sq_queue *queue, int64_t when)
{
    if (when >= queue->runtime.sweep_at)
        return;
    if (when < sq_schedule_next(&store->schedule) && !store->config.manual_clock)
        sq_wake(&store->janitor);
    sq_schedule_set(&store->schedule, queue, when);
}

/* Call with the end of a new delay or lease. */
static inline void sq_wake_by(sq_store *store, sq_queue *queue, int64_t when)
{
    if (when < queue->runtime.wake_at)
        queue->runtime.wake_at = when;
    sq_sweep_by(store, queue, when);
}

/* Call when ready messages have left: there may be room, and the new head may be overdue. */
static inline void sq_ready_left(sq_store *store, sq_queue *queue)
{
    if (queue->runtime.policy.expire_at_head_only && queue->counts.ready > 0)
        sq_sweep_by(store, queue, 0);
    sq_tell_watches(store, &queue->runtime.watches);
}

/* Call when messages have become ready, with the earliest of their deadlines. */
static inline void sq_became_ready(sq_store *store, sq_queue *queue, int64_t deadline)
{
    sq_sweep_by(store, queue, deadline);
    if (queue->runtime.waiters > 0 && queue->counts.ready == 1)
        pthread_cond_signal(&queue->runtime.became_ready);
    else if (queue->runtime.waiters > 0)
        pthread_cond_broadcast(&queue->runtime.became_ready);
    sq_tell_watches(store, &queue->runtime.watches);
}

#endif
