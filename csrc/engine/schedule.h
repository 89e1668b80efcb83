/* When each queue next needs a sweep. The time may be too early, but is never too late. */
#ifndef SQ_SCHEDULE_H
#define SQ_SCHEDULE_H

#include "engine/store.h"

/* Makes room for `count` queues, so that scheduling cannot fail. */
sq_status sq_schedule_reserve(sq_schedule *schedule, size_t count, sq_call *call);

/* SQ_NEVER takes it off the schedule. */
SQ_OUTLINED void sq_schedule_set(sq_schedule *schedule, sq_queue *queue, int64_t when);

static inline int64_t sq_schedule_next(const sq_schedule *schedule)
{
    return schedule->count > 0 ? schedule->items[0]->runtime.sweep_at : SQ_NEVER;
}

#endif
