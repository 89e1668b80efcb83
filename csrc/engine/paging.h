/* When strategies run. A change only records activity; the hooks run once it is complete, since
 * a move may be a change of its own. No call fails for what goes wrong in a hook. */
#ifndef SQ_PAGING_H
#define SQ_PAGING_H

#include "engine/store.h"

/* Tells the built-in strategies what has happened. No other hook of theirs may run before that:
 * the call that made the change may still be waiting for its commit. */
void sq_tell_strategies(sq_store *store, sq_call *call);

/* Does that, and enforces the budget. */
void sq_rebalance(sq_store *store, sq_call *call);

/* sq_leave, after doing that and calling the plug-ins that are due. */
SQ_OUTLINED sq_status sq_leave_paged(sq_store *store, sq_status status, sq_call *call);

/* Lets a built-in strategy page in for a fetch. */
SQ_OUTLINED sq_status sq_prefetch(sq_store *store, sq_queue *queue, const sq_fetch_limits *limits,
                                  sq_call *call);

/* How many messages the fetch is likely to take, or 0 if it will find them all in RAM. */
uint64_t sq_prefetch_count(sq_store *store, sq_queue *queue, const sq_fetch_limits *limits,
                           sq_call *call);

/* For a queue that has been deleted. */
void sq_paging_forget(sq_store *store, sq_queue *queue);

/* Leaves the plug-ins due, to be closed. */
void sq_paging_close(sq_store *store);

#endif
