/* Dropping the ready messages that are past a queue's limits. */
#ifndef SQ_TRIM_H
#define SQ_TRIM_H

#include "queue/limits.h"

/* Reserves what waiting consumers have room for, and then drops a bounded number of messages, if it
 * still needs trimming. */
sq_status sq_trim_step(sq_engine *engine, sq_queue *queue, sq_call *call);

SQ_OUTLINED sq_status sq_trim_fully(sq_engine *engine, sq_queue *queue, sq_call *call);

/* Follows a change that has been made, so it fails only if the store does. What it cannot do now
 * is left to a sweep. A long one lets others use the call's queues, and ends holding only this. */
static inline sq_status sq_trim(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    return sq_needs_trimming(queue) || queue->subscriptions ? sq_trim_fully(engine, queue, call)
                                                            : SQ_OK;
}

#endif
