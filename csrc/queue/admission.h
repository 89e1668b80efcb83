/* Whether a queue takes some messages: by its limits, its latency budget and their key. */
#ifndef SQ_ADMISSION_H
#define SQ_ADMISSION_H

#include "queue/limits.h"
#include "queue/pending.h"

#define SQ_BLIND_RETRY 1.0 /* seconds, where nothing tells how long to wait */

/* Whether the answer can be anything but SQ_ACCEPTED. */
static inline bool sq_needs_judging(const sq_queue *queue, const sq_messages *messages)
{
    if (queue->policy.max_wait > 0 || messages->key)
        return true;
    return queue->policy.overflow != SQ_UNBOUNDED &&
           (messages->count != 1 ||
            sq_exceeds_limits(queue, queue->requested + 1,
                              queue->requested_bytes + messages->bodies[0].size));
}

/* Their lane must be open. A refusal sets the call's `retry_after`. `pending` is NULL outside a
 * transaction. */
SQ_OUTLINED sq_status sq_judge(sq_engine *engine, sq_pending *pending, sq_queue *queue,
                               const sq_messages *messages, uint8_t *verdict, sq_call *call);

#endif
