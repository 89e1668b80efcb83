#include "queue/routes.h"

#include <stdlib.h>

struct sq_routes {
    pthread_mutex_t mutex;
    unsigned fork_generation;
    sq_router *router;
};

sq_status sq_routes_new(const sq_hash_seed *seed, sq_routes **routes, sq_call *call)
{
    sq_routes *made = calloc(1, sizeof *made);
    sq_status status = made ? sq_router_new(seed, &made->router, call) : SQ_FAIL_MEMORY(call);
    if (status != SQ_OK) {
        free(made);
        return status;
    }
    pthread_mutex_init(&made->mutex, NULL);
    made->fork_generation = sq_fork_generation;
    *routes = made;
    return SQ_OK;
}

void sq_routes_free(sq_routes *routes)
{
    if (!routes)
        return;
    sq_router_free(routes->router);
    if (routes->fork_generation == sq_fork_generation)
        pthread_mutex_destroy(&routes->mutex);
    free(routes);
}

sq_router *sq_routes_router(const sq_routes *routes)
{
    return routes->router;
}

/* In a forked child the store routes nothing, and the lock may belong to a thread that is not
 * there. */
void sq_routes_lock(sq_routes *routes)
{
    if (routes->fork_generation == sq_fork_generation)
        pthread_mutex_lock(&routes->mutex);
}

void sq_routes_unlock(sq_routes *routes)
{
    if (routes->fork_generation == sq_fork_generation)
        pthread_mutex_unlock(&routes->mutex);
}

/* ---- Dead letters ---- */

void sq_destinations_clear(sq_destinations *found)
{
    while (found->queues.count > 0)
        sq_queue_release(found->queues.items[--found->queues.count]);
}

static void leave_out(sq_queue_list *queues, const sq_queue *queue)
{
    for (size_t i = 0; i < queues->count; i++) {
        if (queues->items[i] == queue) {
            sq_queue_release(queues->items[i]);
            memmove((void *)(queues->items + i), (void *)(queues->items + i + 1),
                    (--queues->count - i) * sizeof(sq_queue *));
            return;
        }
    }
}

/* The default exchange finds a queue by its name. */
static void leave_out_cycle(sq_router *router, const sq_history *history, sq_queue_list *queues,
                            sq_call *call)
{
    sq_parser deaths = history->deaths;
    for (uint64_t i = 0; i < history->count && queues->count > 0; i++) {
        sq_death death = sq_history_next(&deaths).facts;
        sq_route named;
        if (sq_same_bytes(death.reason, sq_reason_name(SQ_REMOVED_BY_REJECT)))
            return;
        if (sq_router_route(router, &(sq_route_request){.key = death.queue}, &named, call) ==
                SQ_OK &&
            named.count > 0)
            leave_out(queues, named.queues[0]);
    }
}

static sq_status find_queues(sq_router *router, const sq_history *history,
                             sq_route_request *request, sq_destinations *found, sq_call *call)
{
    sq_queue_list *queues = &found->queues;
    sq_route route = {0};
    sq_status status = sq_router_route(router, request, &route, call);
    found->has_bad_headers = status == SQ_CORRUPT;
    if (found->has_bad_headers) {
        request->headers = (sq_bytes){0};
        status = sq_router_route(router, request, &route, call);
    }
    found->loss = status != SQ_OK    ? SQ_LOST_NO_EXCHANGE
                  : route.count == 0 ? SQ_LOST_UNROUTABLE
                                     : SQ_LOST_IN_CYCLE;
    if (!sq_array_reserve((void *)&queues->items, &queues->capacity, route.count,
                          sizeof(sq_queue *)))
        return SQ_FAIL_MEMORY(call);
    for (size_t i = 0; i < route.count; i++)
        queues->items[queues->count++] = sq_queue_retain(route.queues[i]);
    leave_out_cycle(router, history, queues, call);
    return SQ_OK;
}

sq_status sq_route_letter(sq_routes *routes, const sq_history *history, const sq_death *last,
                          sq_bytes headers, sq_destinations *found, sq_call *call)
{
    sq_parser deaths = history->deaths;
    sq_death first = *last;
    for (uint64_t i = 0; i <= history->first; i++)
        first = sq_history_next(&deaths).facts;
    sq_route_request request = {history->exchange, history->key, headers, &first,
                                .last_death = last};
    sq_routes_lock(routes);
    sq_status status = find_queues(routes->router, history, &request, found, call);
    sq_routes_unlock(routes);
    return status;
}
