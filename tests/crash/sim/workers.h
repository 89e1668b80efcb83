/* What other threads would do to a store, done from one thread so that a seed replays it. */
#ifndef SIM_WORKERS_H
#define SIM_WORKERS_H

#include "disk.h"

/* Writes the ring out without syncing, as the writer does. */
sq_status sim_flush(sq_store *store, sq_call *call);

/* A step that does not commit first, as the maintenance thread's does not. */
sq_status sim_step_uncommitted(sq_store *store, bool idle, bool *worked, sq_call *call);

uint64_t sim_ring_size(const sq_store *store);
bool sim_has_deferred_leaves(const sq_store *store);
bool sim_has_sieved(const sq_store *store); /* a payload of the present list */

bool sim_is_locked(sq_store *store);
bool sim_has_paused_call(sq_store *store); /* false while the lock is taken */

/* True inside an I/O call of a checkpoint, if a call on the store would not have to wait. */
bool sim_can_interleave(sq_store *store);

/* Has the store act as if another thread always wanted its lock. `meanwhile` runs in each pause,
 * with the lock free. NULL undoes that. */
void sim_contend(sq_store *store, void (*meanwhile)(void));

#endif
