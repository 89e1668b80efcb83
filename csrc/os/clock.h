/* Clocks, in microseconds.
 *
 * A store's clock starts at the wall time, and from then on counts the time that really passes, a
 * suspend included. So a step of the wall clock moves no deadline, delay or lease. The *skew* is
 * how far the store's clock is ahead of the wall clock. It is 0 until the wall clock is stepped. */
#ifndef SQ_CLOCK_H
#define SQ_CLOCK_H

#include "spillq.h"

#define SQ_MILLISECOND INT64_C(1000)
#define SQ_SECOND INT64_C(1000000)

/* For timeouts. It stands still during a suspend. */
int64_t sq_steady_time(void);

int64_t sq_wall_time(void);

/* Since the machine started, with its suspends. */
int64_t sq_boot_time(void);

/* The same as of the kernel's last tick, a few milliseconds ago, which is cheaper to read. It
 * misses a suspend until a skew is next asked for. */
int64_t sq_rough_boot_time(void);

/* `manual` is NULL for the real time. */
sq_clock sq_clock_start(const int64_t *manual, int64_t skew);

static inline int64_t sq_clock_read(const sq_clock *clock, int64_t (*boot_time)(void))
{
    int64_t now = clock->manual ? __atomic_load_n(clock->manual, __ATOMIC_RELAXED) : boot_time();
    now += clock->offset;
    return now < 0 ? 0 : now < SQ_MAX_TIME ? now : SQ_MAX_TIME;
}

#endif
