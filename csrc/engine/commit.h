/* Group commit. One thread at a time syncs the log, for all that was appended before it began;
 * the others wait for it, and one of them leads the next. */
#ifndef SQ_COMMIT_H
#define SQ_COMMIT_H

#include "engine/store.h"

/* Returns when the log is on disk up to `position`. Drops the lock meanwhile. */
SQ_OUTLINED sq_status sq_commit(sq_store *store, uint64_t position, sq_call *call);

uint64_t sq_confirmed_id(const sq_store *store);

/* Asks for a commit of the log so far. */
static inline void sq_commit_soon(sq_store *store)
{
    store->commits.wanted = sq_log_tail(&store->state.log);
    if (store->commits.waiting_since == 0) {
        store->commits.waiting_since = sq_steady_time();
        sq_wake(&store->committer);
    }
}

static inline void sq_commit_at_once(sq_store *store)
{
    if (!store->commit_now) {
        store->commit_now = true;
        pthread_cond_signal(&store->committer.wake);
    }
}

#endif
