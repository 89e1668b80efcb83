/* Where a queue's dead letters go. */
#ifndef SQ_LETTER_ROUTE_H
#define SQ_LETTER_ROUTE_H

#include "queue/queue.h"

/* One block of memory, into which its names point. */
struct sq_letter_route {
    sq_bytes queue, exchange, key;
    bool has_key;
    bool all_wait;     /* as in sq_dead_letter_route */
    sq_routes *routes; /* likewise */
    int64_t wait_until;
    uint64_t blocked_by; /* the id of the queue in which the first letter waits for room */
    char text[];
};

/* Errors: SQ_INVALID, SQ_NO_MEMORY. The caller frees it. */
sq_status sq_letter_route_new(const sq_dead_letter_route *given, sq_letter_route **route,
                              sq_call *call);

#endif
