/* Calling strategies that are not the project's own.
 *
 * Their hooks run without the lock, so that a slow one holds up only its caller, and one that calls
 * back into the store cannot deadlock. Each move takes the lock for itself. Only the threads that
 * make calls run them, one at a time: never a background thread, which an interpreter that is
 * shutting down would not let in. */
#ifndef SQ_PLUGINS_H
#define SQ_PLUGINS_H

#include "paging/paging.h"

/* Calls those that are due, unless another thread is at it. The caller has no task. It drops the
 * lock meanwhile, and does not take it back in a child that a hook has forked. */
SQ_OUTLINED void sq_consult_plugins(sq_paging *paging, sq_call *call);

/* Before a fetch, and without the lock. */
SQ_OUTLINED void sq_plugin_prefetch(sq_paging *paging, sq_queue_state *queue,
                                    const sq_fetch_limits *limits, sq_call *call);

/* Runs its `close` hook. */
void sq_paged_free(sq_paged *paged);

#endif
