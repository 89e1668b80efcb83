#include "os/clock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#ifndef CLOCK_BOOTTIME
#define CLOCK_BOOTTIME CLOCK_MONOTONIC
#endif
#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

enum {
    PROMPT = 20,       /* microseconds: readings that lie this close were not interrupted */
    LEAST_STEP = 1000, /* likewise; a smaller change is taken for the error of a reading */
    MOST_TRIES = 8,
};

/* How far two clocks are ahead of the boot time. NTP slews all three alike, so these change only
 * by a step or a suspend. */
static _Atomic int64_t wall_lead, steady_lead;

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * SQ_SECOND + now.tv_nsec / 1000;
}

int64_t sq_steady_time(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t sq_wall_time(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t sq_boot_time(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

int64_t sq_rough_boot_time(void)
{
    return read_clock(CLOCK_MONOTONIC_COARSE) -
           atomic_load_explicit(&steady_lead, memory_order_relaxed);
}

/* Until the clock jumps, the answer is the same each time. */
static int64_t measure_lead(_Atomic int64_t *known, clockid_t clock)
{
    int64_t lead, took;
    unsigned tries = 0;
    do {
        int64_t before = sq_boot_time(), reading = read_clock(clock);
        took = sq_boot_time() - before;
        lead = reading - before - took / 2;
    } while (took > PROMPT && ++tries < MOST_TRIES);
    if (llabs(lead - *known) > LEAST_STEP + took)
        *known = lead;
    return *known;
}

static int64_t wall_time_of_boot(void)
{
    measure_lead(&steady_lead, CLOCK_MONOTONIC);
    return measure_lead(&wall_lead, CLOCK_REALTIME);
}

sq_clock sq_clock_start(const int64_t *manual, int64_t skew)
{
    if (!manual && skew + sq_wall_time() <= 0) /* the wall clock is wrong again, as it was before */
        skew = 0;
    return (sq_clock){manual, manual ? skew : skew + wall_time_of_boot()};
}

int64_t sq_clock_now(const sq_clock *clock)
{
    return sq_clock_read(clock, sq_boot_time);
}

int64_t sq_clock_skew(const sq_clock *clock)
{
    return clock->manual ? clock->offset : clock->offset - wall_time_of_boot();
}
