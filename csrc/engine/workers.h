/* The background threads. The committer only commits, so that no other work can delay a confirm.
 * The writer empties the ring while the committer waits for the disk, so that callers do not have
 * to. The maintenance thread runs the upkeep steps. */
#ifndef SQ_WORKERS_H
#define SQ_WORKERS_H

#include "engine/store.h"

sq_status sq_workers_start(sq_store *store, sq_call *call);

/* For a store that is closing. Drops the lock meanwhile. */
void sq_workers_join(sq_store *store, sq_call *call);

#endif
