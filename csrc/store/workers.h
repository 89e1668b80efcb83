/* The background threads. The committer only commits, so that no other work can delay a confirm.
 * The writer empties the ring while the committer waits for the disk, so that
 * callers do not have to. The timer thread sweeps queues and moves their dead letters, which must
 * not wait for a checkpoint. The maintenance thread runs store/maintenance.h.
 *
 * Each starts when it is first woken, and runs until the store closes. */
#ifndef SQ_WORKERS_H
#define SQ_WORKERS_H

#include "store/maintenance.h"

enum {
    SQ_WORKERS = 4
};

typedef struct sq_workers {
    pthread_t threads[SQ_WORKERS];
    unsigned started;
} sq_workers;

/* From here on, waking a thread starts it. The maintenance thread may have work already. */
sq_status sq_workers_enable(sq_maintenance *maintenance, sq_call *call);

/* Callers can do without the writer. If any other cannot start, the store fails, since a confirm or
 * a timer would otherwise never come. */
void sq_workers_start(sq_workers *workers, sq_maintenance *maintenance, const sq_sleeper *sleeper);

/* For a store that is closing. Drops the lock meanwhile. */
void sq_workers_join(sq_workers *workers, sq_lock *lock, sq_call *call);

#endif
