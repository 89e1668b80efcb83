/* Making messages ready when their delay or their lease is over. */
#ifndef SQ_WAKING_H
#define SQ_WAKING_H

#include "queue/queue.h"

/* Wakes a bounded number, in order of delivery. `wake_at` stays due if there are more. */
SQ_OUTLINED sq_status sq_wake_step(sq_engine *engine, sq_queue *queue, int64_t now, sq_call *call);

#endif
