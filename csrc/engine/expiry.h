/* Sweeps: removing ready messages whose deadline has come, and all else that a queue does by the
 * clock. */
#ifndef SQ_EXPIRY_H
#define SQ_EXPIRY_H

#include "engine/news.h"

/* Removes a bounded number of messages from the head that are due or have had all their
 * deliveries, and says whether there may be more. */
SQ_OUTLINED sq_status sq_clear_head(sq_store *store, sq_queue *queue, int64_t now, bool *more,
                                    sq_call *call);

/* One bounded step of a sweep of this queue, if it is due for one. It keeps the lock. */
SQ_OUTLINED sq_status sq_sweep_once(sq_store *store, sq_queue *queue, sq_call *call);

/* Sweeps are put off while too many dead letters wait. Call when there may be none left. */
void sq_resume_sweeps(sq_store *store);

/* The timer's turn: a bounded sweep of the queues that are due. It may drop the lock. */
sq_status sq_sweep_some(sq_store *store, bool *worked, sq_call *call);

#endif
