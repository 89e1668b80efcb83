/* A heap of timers, soonest first. Each timer lies in its owner's memory. */
#ifndef SQ_SCHEDULE_H
#define SQ_SCHEDULE_H

#include "base/call.h"

/* Start with all zeros. */
typedef struct sq_timer {
    int64_t at;
    size_t place; /* counted from 1; 0 if it is not scheduled */
} sq_timer;

typedef struct sq_schedule {
    sq_timer **items;
    size_t count, capacity;
} sq_schedule;

/* Makes room for `count` timers, so that scheduling cannot fail. */
sq_status sq_schedule_reserve(sq_schedule *schedule, size_t count, sq_call *call);

/* SQ_NEVER takes it off the schedule. */
SQ_OUTLINED void sq_schedule_set(sq_schedule *schedule, sq_timer *timer, int64_t when);

static inline int64_t sq_schedule_next(const sq_schedule *schedule)
{
    return schedule->count > 0 ? schedule->items[0]->at : SQ_NEVER;
}

#endif
