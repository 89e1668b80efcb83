/* Waiting a moment for another process without going to sleep, since a sleep and its waking cost
 * ten times as much as a short call.
 *
 * A poll yields the processor between its looks. It goes wrong in two ways: nothing comes, or the
 * processor goes to a thread that keeps it for a whole time slice, which a sleeper would have
 * preempted. So only waits that follow each other closely are polled, and a poller keeps an
 * account. It may lose as much time as it has saved, and beyond that a sixteenth of the time that
 * passes. */
#ifndef SQ_POLLING_H
#define SQ_POLLING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Start with zeros. */
typedef struct sq_poller {
    int64_t last_wait, in_debt_until; /* in steady time */
    unsigned streak;                  /* of close waits; a gap halves it */
} sq_poller;

/* Whether `*word` has come to differ from `old`. If not, it is time to sleep. */
bool sq_poll_for_change(sq_poller *poller, const _Atomic uint64_t *word, uint64_t old);

#endif
