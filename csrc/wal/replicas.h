/* What a leader waits for before it confirms anything, or writes a root: its followers' syncs. So
 * no checkpoint holds a frame that a later leader could lack. */
#ifndef SQ_REPLICAS_H
#define SQ_REPLICAS_H

#include "os/clock.h"
#include "os/lock.h"

typedef struct sq_replicas {
    uint64_t disk_id; /* 0 outside a cluster */
    bool leads;
    uint64_t wanted, synced; /* log positions */
    uint64_t keep_from;      /* some follower has yet to be sent the log from here */
    pthread_cond_t more_wanted, more_synced;
} sq_replicas;

static inline void sq_replicas_want(sq_replicas *replicas, sq_lock *lock, uint64_t position)
{
    if (!replicas->leads || position <= replicas->wanted)
        return;
    replicas->wanted = position;
    sq_broadcast(lock, &replicas->more_wanted);
}

/* Drops the lock meanwhile. */
static inline sq_status sq_await_replicas(sq_replicas *replicas, sq_lock *lock, uint64_t position,
                                          sq_call *call)
{
    sq_replicas_want(replicas, lock, position);
    while (replicas->leads && replicas->synced < position) {
        SQ_TRY(sq_check_open(lock, call));
        sq_wait(lock, &replicas->more_synced, SQ_NEVER, call);
    }
    return SQ_OK;
}

#endif
