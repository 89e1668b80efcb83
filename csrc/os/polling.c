#include "os/polling.h"

#include <sched.h>

#include "os/clock.h"

enum {
    LEAST_STREAK = 16,
    MOST_STREAK = 256,
    LEAST_YIELDS = 16, /* on a busy processor one takes as long as others' work, and costs little */
    REPAYMENT = 16,    /* microseconds that must pass for each one lost */

    /* In microseconds: */
    CLOSE = 1000,
    LEAST_POLL = 50,  /* long enough for a sleeper at the other end to wake and answer */
    LONG_YIELD = 600, /* shorter than a scheduler's time slice */
    SAVING = 10,      /* of a poll that ends well */
    MOST_CREDIT = 10000,
};

static bool is_worth_polling(sq_poller *poller, int64_t now)
{
    if (now - poller->last_wait >= CLOSE)
        poller->streak /= 2;
    else if (poller->streak < MOST_STREAK)
        poller->streak++;
    poller->last_wait = now;
    return poller->streak >= LEAST_STREAK && now >= poller->in_debt_until;
}

static void account(sq_poller *poller, int64_t now, int64_t loss)
{
    int64_t earliest = now - (int64_t)MOST_CREDIT * REPAYMENT;
    if (poller->in_debt_until < earliest)
        poller->in_debt_until = earliest;
    poller->in_debt_until += (loss < MOST_CREDIT ? loss : MOST_CREDIT) * REPAYMENT;
}

bool sq_poll_for_change(sq_poller *poller, const _Atomic uint64_t *word, uint64_t old)
{
    int64_t start = sq_steady_time(), now = start;
    if (!is_worth_polling(poller, now))
        return false;
    for (unsigned yields = 0; yields < LEAST_YIELDS || now - start < LEAST_POLL; yields++) {
        int64_t before = now;
        sched_yield();
        now = sq_steady_time();
        bool has_changed = atomic_load_explicit(word, memory_order_relaxed) != old;
        bool was_long = now - before >= LONG_YIELD;
        if (has_changed || was_long) {
            account(poller, now, was_long ? now - before : -SAVING);
            return has_changed;
        }
    }
    account(poller, now, LEAST_POLL);
    return false;
}
