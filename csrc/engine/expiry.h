/* Removing ready messages whose deadline has come. */
#ifndef SQ_EXPIRY_H
#define SQ_EXPIRY_H

#include "engine/schedule.h"

static inline void sq_sweep_by(sq_store *store, sq_queue *queue, int64_t when)
{
    if (when >= queue->runtime.sweep_at)
        return;
    if (when < sq_schedule_next(&store->schedule) && !store->config.manual_clock)
        sq_wake(&store->janitor);
    sq_schedule_set(&store->schedule, queue, when);
}

/* Call when the first ready message may have left: the one behind it may be overdue. */
static inline void sq_head_changed(sq_store *store, sq_queue *queue)
{
    if (queue->runtime.policy.expire_at_head_only && queue->counts.ready > 0)
        sq_sweep_by(store, queue, 0);
}

/* Call when messages have become ready, with the earliest of their deadlines. */
static inline void sq_became_ready(sq_store *store, sq_queue *queue, int64_t deadline)
{
    sq_sweep_by(store, queue, deadline);
    if (queue->runtime.waiters > 0 && queue->counts.ready == 1)
        pthread_cond_signal(&queue->runtime.became_ready);
    else if (queue->runtime.waiters > 0)
        pthread_cond_broadcast(&queue->runtime.became_ready);
}

/* Removes a bounded number of due messages from the head, and says whether there may be more. */
SQ_OUTLINED sq_status sq_expire_at_head(sq_store *store, sq_queue *queue, int64_t now, bool *more,
                                        sq_call *call);

/* The timer's turn: a bounded sweep of the queues that are due. It may drop the lock. */
sq_status sq_sweep_some(sq_store *store, bool *worked, sq_call *call);

#endif
