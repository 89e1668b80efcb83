/* When strategies run. A change only records activity; the hooks run once it is complete, since
 * a move may be a change of its own. No call fails for what goes wrong in a hook. */
#ifndef SQ_PAGING_H
#define SQ_PAGING_H

#include "engine/paged.h"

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

/* Walks the lanes that a fetch is likely to take from. */
typedef struct sq_forecast {
    sq_queue *queue;
    unsigned below;
    uint64_t wanted;
} sq_forecast;

sq_forecast sq_forecast_begin(sq_queue *queue, const sq_fetch_limits *limits);

/* The next of them where it may meet the disk, and how many it will take there; or NULL. */
sq_paged *sq_forecast_next(sq_store *store, sq_forecast *forecast, uint64_t *count, sq_call *call);

/* Adds a lane, with the queue's strategy. */
SQ_OUTLINED sq_status sq_open_lane(sq_store *store, sq_queue *queue, uint8_t number, sq_call *call);

/* For a queue that has been deleted. */
void sq_paging_forget(sq_store *store, sq_queue *queue);

/* Leaves the plug-ins due, to be closed. */
void sq_paging_close(sq_store *store);

#endif
