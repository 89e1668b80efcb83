/* One message's way through the exchanges, breadth first, and the queues that it has reached.
 *
 * Each traversal of a router has a new stamp, and leaves it on what it reaches. So it takes nothing
 * twice, cycles end, and there is no set to allocate or to clear. It owns nothing. */
#ifndef SQ_ROUTING_TRAVERSAL_H
#define SQ_ROUTING_TRAVERSAL_H

#include "routing/binding.h"

typedef struct sq_traversal {
    const sq_route_request *request;
    uint64_t stamp;
    void **queues; /* has room for every queue of the router */
    size_t queue_count;
    sq_destination **end_of_exchanges; /* where the next one to visit is linked in */
    bool matched;                      /* a binding of the exchange that is being visited */
} sq_traversal;

static inline void sq_traversal_reach(sq_traversal *traversal, sq_destination *destination)
{
    if (destination->stamp == traversal->stamp)
        return;
    destination->stamp = traversal->stamp;
    if (destination->is_exchange) {
        destination->next_to_visit = NULL;
        *traversal->end_of_exchanges = destination;
        traversal->end_of_exchanges = &destination->next_to_visit;
    } else {
        traversal->queues[traversal->queue_count++] = destination->queue;
    }
}

/* Call once for each binding that matches. */
static inline void sq_traversal_follow(sq_traversal *traversal, const sq_binding *binding)
{
    if (binding->destination->removed)
        return;
    traversal->matched = true;
    if (traversal->request->on_match)
        traversal->request->on_match(traversal->request->context, binding);
    sq_traversal_reach(traversal, binding->destination);
}

/* Follows a list of bindings that are linked by `in_index`. */
static inline void sq_traversal_follow_all(sq_traversal *traversal, const sq_list *bindings)
{
    for (sq_list *link = bindings->next; link != bindings; link = link->next)
        sq_traversal_follow(traversal, SQ_LIST_ITEM(link, sq_binding, in_index));
}

#endif
