#include "queue/schedule.h"

#include "base/bytes.h"

sq_status sq_schedule_reserve(sq_schedule *schedule, size_t count, sq_call *call)
{
    bool reserved =
        sq_array_reserve((void *)&schedule->items, &schedule->capacity, count, sizeof(sq_timer *));
    return reserved ? SQ_OK : SQ_FAIL_MEMORY(call);
}

static int64_t time_at(const sq_schedule *schedule, size_t place)
{
    return place <= schedule->count ? schedule->items[place - 1]->at : SQ_NEVER;
}

static void put(sq_schedule *schedule, size_t place, sq_timer *timer)
{
    schedule->items[place - 1] = timer;
    timer->place = place;
}

/* Fills the hole at `place` with `timer`, moving the hole up or down to where it belongs. */
static void settle(sq_schedule *schedule, size_t place, sq_timer *timer)
{
    int64_t when = timer->at;
    for (; place > 1 && when < time_at(schedule, place / 2); place /= 2)
        put(schedule, place, schedule->items[place / 2 - 1]);
    for (;;) {
        size_t child =
            2 * place + (time_at(schedule, 2 * place + 1) < time_at(schedule, 2 * place));
        if (time_at(schedule, child) >= when)
            break;
        put(schedule, place, schedule->items[child - 1]);
        place = child;
    }
    put(schedule, place, timer);
}

void sq_schedule_set(sq_schedule *schedule, sq_timer *timer, int64_t when)
{
    size_t place = timer->place;
    timer->at = when;
    if (when != SQ_NEVER) {
        SQ_ASSERT(place > 0 || schedule->count < schedule->capacity);
        settle(schedule, place > 0 ? place : ++schedule->count, timer);
    } else if (place > 0) {
        sq_timer *last = schedule->items[--schedule->count];
        timer->place = 0;
        if (last != timer)
            settle(schedule, place, last);
    }
}
