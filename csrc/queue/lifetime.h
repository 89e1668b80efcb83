/* The start and the end of a queue. Its handle may outlast both the queue and its store. */
#ifndef SQ_LIFETIME_H
#define SQ_LIFETIME_H

#include "queue/queue.h"

/* For a queue that the state has just made. No sweep visits it until it has a policy. */
void sq_queue_start(sq_engine *engine, sq_queue *queue);

/* For one that has been deleted, or whose store closes. It wakes all who wait on it. */
void sq_queue_stop(sq_queue *queue);

#endif
