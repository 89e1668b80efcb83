/* Routing and moving the dead letters of the queues that a call has adopted.
 *
 * Each queue's letters go in the order of their deaths. A letter that no queue
 * will have is dropped. It waits instead if a target is full and blocks, or if its exchange is yet
 * to be declared and bound again. */
#ifndef SQ_FORWARDING_H
#define SQ_FORWARDING_H

#include "queue/queue.h"

/* It reports errors as notices. A call that is non-blocking or in the background moves only so
 * many, and waits for no other call. Returns how many it has moved or dropped. */
uint64_t sq_forward_letters(sq_engine *engine, sq_call *call);

/* As sq_hold_queue, once all of the queue's letters that can move have done so. */
sq_status sq_hold_after_letters(sq_engine *engine, sq_queue *queue, sq_call *call);

#endif
