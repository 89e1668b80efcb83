/* A router that a store shares with its caller. Its lock is taken after the store's. */
#ifndef SQ_ROUTES_H
#define SQ_ROUTES_H

#include "queue/history.h"
#include "queue/queue.h"

/* Each with a reference. */
typedef struct sq_queue_list {
    sq_queue **items;
    size_t count, capacity;
} sq_queue_list;

/* Where a dead letter is to go. Start with all zeros. */
typedef struct sq_destinations {
    sq_queue_list queues;
    sq_notice_kind loss; /* the cause, if there are none */
    bool has_bad_headers;
} sq_destinations;

/* Routes a letter by its new history. `last` is its latest death. It leaves out the queues that the
 * letter would go round for ever with no consumer having a say. */
sq_status sq_route_letter(sq_routes *routes, const sq_history *history, const sq_death *last,
                          sq_bytes headers, sq_destinations *found, sq_call *call);

/* Releases the queues, and keeps the memory. */
void sq_destinations_clear(sq_destinations *found);

#endif
