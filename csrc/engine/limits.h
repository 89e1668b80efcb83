/* A queue's limits on its ready messages, and dropping what is past them. */
#ifndef SQ_LIMITS_H
#define SQ_LIMITS_H

#include "engine/store.h"

/* On the ready messages with so many more; or fewer, by wrapping round. */
static inline uint8_t sq_limits_verdict(const sq_queue *queue, uint64_t count, uint64_t bytes)
{
    const sq_policy *policy = &queue->runtime.policy;
    if (queue->counts.ready + count > policy->max_length)
        return SQ_TOO_MANY;
    return queue->counts.ready_bytes + bytes > policy->max_bytes ? SQ_TOO_MANY_BYTES : SQ_ACCEPTED;
}

static inline bool sq_exceeds_limits(const sq_queue *queue, uint64_t count, uint64_t bytes)
{
    return queue->runtime.policy.overflow != SQ_UNBOUNDED &&
           sq_limits_verdict(queue, count, bytes) != SQ_ACCEPTED;
}

static inline bool sq_refuses_overflow(const sq_queue *queue)
{
    return queue->runtime.policy.overflow >= SQ_REFUSE;
}

static inline bool sq_needs_trimming(const sq_queue *queue)
{
    return sq_exceeds_limits(queue, 0, 0) && !sq_refuses_overflow(queue) && !queue->deleted;
}

/* Reserves what waiting consumers have room for, and then drops a bounded number of messages, if it
 * still needs trimming. */
sq_status sq_trim_step(sq_store *store, sq_queue *queue, sq_call *call);

SQ_OUTLINED sq_status sq_trim_fully(sq_store *store, sq_queue *queue, sq_call *call);

/* Follows a change that has been made, so it fails only if the store does. What it cannot do now
 * is left to a sweep. It drops the lock only between the steps of a long job. */
static inline sq_status sq_trim(sq_store *store, sq_queue *queue, sq_call *call)
{
    return sq_needs_trimming(queue) || queue->runtime.subscriptions
               ? sq_trim_fully(store, queue, call)
               : SQ_OK;
}

#endif
