/* A queue's limits on its ready messages and on their deliveries. */
#ifndef SQ_LIMITS_H
#define SQ_LIMITS_H

#include "queue/queue.h"

/* On the ready messages with so many more; or fewer, by wrapping round. */
static inline uint8_t sq_limits_verdict(const sq_queue *queue, uint64_t count, uint64_t bytes)
{
    const sq_queue_counts *counts = &queue->state.counts;
    if (queue->policy.overflow == SQ_UNBOUNDED)
        return SQ_ACCEPTED;
    if (counts->ready + count > queue->policy.max_length)
        return SQ_TOO_MANY;
    return counts->ready_bytes + bytes > queue->policy.max_bytes ? SQ_TOO_MANY_BYTES : SQ_ACCEPTED;
}

static inline bool sq_exceeds_limits(const sq_queue *queue, uint64_t count, uint64_t bytes)
{
    return sq_limits_verdict(queue, count, bytes) != SQ_ACCEPTED;
}

/* Whether it would have no room for them even if it were empty. */
static inline bool sq_can_never_fit(const sq_queue *queue, uint64_t count, uint64_t bytes)
{
    return count > queue->policy.max_length || bytes > queue->policy.max_bytes;
}

static inline bool sq_refuses_overflow(const sq_queue *queue)
{
    return queue->policy.overflow >= SQ_REFUSE;
}

static inline bool sq_needs_trimming(const sq_queue *queue)
{
    return sq_exceeds_limits(queue, 0, 0) && !sq_refuses_overflow(queue) && !queue->state.deleted;
}

/* Whether a message has had all the deliveries that its queue allows. */
static inline bool sq_is_exhausted(const sq_queue *queue, uint32_t deliveries)
{
    return deliveries > queue->policy.max_deliveries - 1;
}

/* Whether a ready message may never be delivered. */
static inline bool sq_is_unfit(const sq_engine *engine, const sq_queue *queue, const sq_item *entry,
                               int64_t *now)
{
    return sq_has_passed(engine, entry->deadline, now) ||
           sq_is_exhausted(queue, entry->entry.deliveries);
}

static inline int32_t sq_lane_for(const sq_queue *queue, int32_t priority)
{
    return sq_is_wide(queue->state.generation) ? priority
                                               : sq_clamp(priority, 0, queue->policy.max_priority);
}

#endif
