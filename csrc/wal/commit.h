/* Group commit. One thread at a time syncs the log, without the lock, for all that was appended
 * before it began. The others wait for it, and one of them leads the next commit.
 *
 * That one starts only when all who waited for the last have woken. Most of them are back with
 * their next change by then, so busy threads share one sync, and do not form two groups that take
 * turns. */
#ifndef SQ_COMMIT_H
#define SQ_COMMIT_H

#include "os/lock.h"
#include "wal/checkpoint.h"

typedef struct sq_commits {
    sq_lock *lock;
    sq_state *state;
    sq_checkpoints *checkpoints;
    uint64_t wanted, done; /* log positions */
    /* The first persistent id in the running commit, and the first after it; or 0. */
    uint64_t first_id_running, first_id_waiting;
    uint64_t messages_running, messages_waiting; /* persistent ones, likewise */
    int64_t waiting_since;                       /* steady time; 0 if nothing waits */
    uint64_t count;
    uint64_t begun, running_to; /* how many, and the position that the latest will reach */
    /* By the parity of a commit's number, so that its end wakes only those that it has served. */
    pthread_cond_t ended[2];
    unsigned waiters[2]; /* likewise, of commits that have not ended */
    unsigned waking;     /* waiters of the last that has ended, who have yet to notice */
    sq_sleeper committer;
    sq_watch *watches;
    bool running, last_failed;
    bool has_committer, wanted_at_once;
    sq_status failure; /* of the last commit, if that failed */
    sq_call cause;     /* likewise */
} sq_commits;

void sq_commits_init(sq_commits *commits, sq_lock *lock, sq_state *state,
                     sq_checkpoints *checkpoints);
void sq_commits_destroy(sq_commits *commits);

/* For a store that fails or closes. */
void sq_commits_wake_all(sq_commits *commits);

/* Returns when the log is on disk up to `position`. Drops the lock meanwhile. */
SQ_OUTLINED sq_status sq_commit(sq_commits *commits, uint64_t position, sq_call *call);

/* Asks for a commit of the log so far. */
static inline void sq_commit_soon(sq_commits *commits)
{
    commits->wanted = sq_log_tail(&commits->state->log);
    if (commits->waiting_since == 0) {
        commits->waiting_since = sq_steady_time();
        sq_wake(commits->lock, &commits->committer);
    }
}

/* Counts persistent messages that have just been logged, the first of which has this id. */
static inline void sq_commits_expect(sq_commits *commits, uint64_t first_id, uint64_t count)
{
    if (commits->first_id_waiting == 0)
        commits->first_id_waiting = first_id;
    commits->messages_waiting += count;
}

uint64_t sq_confirmed_id(const sq_commits *commits);

/* Each waits until that is confirmed or the time is up. They drop the lock meanwhile. */
sq_status sq_await_commit(sq_commits *commits, uint64_t position, int64_t timeout, sq_call *call);
sq_status sq_await_confirm(sq_commits *commits, uint64_t id, int64_t timeout, sq_call *call);

/* For SQ_HAS_CONFIRMED and SQ_HAS_SYNCED. It asks for a commit at once. If it returns true, the
 * caller wakes the committer, once it has dropped the lock for which that would have to wait. */
bool sq_commits_watch(sq_commits *commits, sq_watch *watch);
void sq_wake_committer(sq_commits *commits);

#endif
