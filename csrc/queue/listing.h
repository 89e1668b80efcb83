/* Telling the sieve (log/sieve.h) which payloads a queue will deliver next.
 *
 * That pays where the order of delivery is not that of the log: among priorities, and when the
 * newest goes first. The store has one sieve, which a queue keeps until it has used its list up or
 * falls idle. The list grows by a step with each fetch that has to read, so no fetch does much. */
#ifndef SQ_LISTING_H
#define SQ_LISTING_H

#include "queue/queue.h"

SQ_OUTLINED bool sq_is_worth_listing(const sq_engine *engine, const sq_queue *queue);

static inline bool sq_wants_listing(const sq_engine *engine, const sq_queue *queue)
{
    return queue->state.stream.strays > 0 && sq_is_worth_listing(engine, queue);
}

/* One step, for a queue that wants it and whose next messages match `next`. It may pause. Whatever
 * goes wrong is left for the fetch that needs it to meet. */
SQ_OUTLINED void sq_list_ahead(sq_engine *engine, sq_queue *queue, const sq_query *next,
                               sq_call *call);

#endif
