/* Sweeps: removing ready messages whose deadline has come, and all else that a queue does by the
 * clock. */
#ifndef SQ_EXPIRY_H
#define SQ_EXPIRY_H

#include "queue/notifications.h"

/* Removes a bounded number of messages from the head that are due or have had all their
 * deliveries, and says whether there may be more. */
SQ_OUTLINED sq_status sq_clear_head(sq_engine *engine, sq_queue *queue, int64_t now, bool *more,
                                    sq_call *call);

/* One bounded step of a sweep of this queue, if it is due for one. */
SQ_OUTLINED sq_status sq_sweep_once(sq_engine *engine, sq_queue *queue, sq_call *call);

/* Sweeps are put off while a full disk has too many dead letters. Call when some have moved. */
void sq_resume_sweeps(sq_engine *engine);

/* Sweeps one queue, or with NULL all, until nothing is due or `*expired` has reached the limit. It
 * is an action, for an sq_sweep. */
typedef struct sq_sweep {
    sq_queue *queue;
    uint64_t limit;
    uint64_t *expired;
    int64_t now; /* the core's */
} sq_sweep;

sq_status sq_sweep_fully(sq_engine *engine, void *arguments, sq_call *call);

/* Whether it leaves time between its turns at a queue that has much to do. It does so well before
 * every caller would have to wait for a checkpoint. */
static inline bool sq_timer_is_slowed(const sq_engine *engine)
{
    return sq_checkpoint_is_due(engine->journal->checkpoints, SQ_CHECKPOINT_OVERDUE / 2);
}

/* The timer's turn: a bounded sweep of the queues that are due, for an sq_sweep with no queue. */
sq_status sq_sweep_some(sq_engine *engine, void *arguments, sq_call *call);

/* False only if no ready message has a deadline or is past a limit. It waits for no page. */
bool sq_may_need_sweeps(sq_engine *engine, sq_queue *queue);

#endif
