/* Hints to the processor, for calls that go from queue to queue.
 *
 * Such a call finds nothing in the nearer caches, and would wait for one part of its queue after
 * another, then for its leaf, and then for its entry. These ask for all of them at once. They
 * change nothing that matters, and are for a call that has entered. */
#ifndef SQ_CACHE_HINTS_H
#define SQ_CACHE_HINTS_H

#include "queue/queue.h"

enum {
    SQ_QUEUES_IN_CACHE = 512
};

static inline bool sq_has_many_queues(const sq_engine *engine)
{
    return SQ_UNLIKELY(engine->state->queues.count > SQ_QUEUES_IN_CACHE);
}

SQ_OUTLINED void sq_expect_enqueue(sq_engine *engine, sq_queue *queue, int32_t priority);
SQ_OUTLINED void sq_expect_fetch(sq_engine *engine, sq_queue *queue);

#endif
