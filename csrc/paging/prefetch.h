/* Letting a strategy page in for a fetch that is about to start. */
#ifndef SQ_PREFETCH_H
#define SQ_PREFETCH_H

#include "paging/paging.h"

/* For a built-in strategy. */
SQ_OUTLINED sq_status sq_prefetch(sq_paging *paging, sq_queue_state *queue,
                                  const sq_fetch_limits *limits, sq_call *call);

/* Walks the lanes that a fetch is likely to take from. */
typedef struct sq_forecast {
    sq_queue_state *queue;
    unsigned below;
    uint64_t wanted;
} sq_forecast;

sq_forecast sq_forecast_begin(sq_queue_state *queue, const sq_fetch_limits *limits);

/* The next of them where it may meet the disk, and how many it will take there; or NULL. */
sq_paged *sq_forecast_next(sq_paging *paging, sq_forecast *forecast, uint64_t *count,
                           sq_call *call);

#endif
