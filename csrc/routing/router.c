/* The router: queues and exchanges by name, and the way of a message from one exchange to the next.
 * Its interface is spillq_routing.h.
 *
 * It owns the queues' and exchanges' items. Each is in a table and on `declared`, or else it is on
 * `removed` until its last binding has been freed. */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/call.h"
#include "routing/exchange.h"

struct sq_router {
    sq_hash_seed seed;
    sq_hash_table queues, exchanges;
    sq_list declared, removed;
    uint64_t stamp; /* of the latest traversal */
    /* Both grow when something is added, so that routing and finding need not allocate. */
    void **reached; /* has room for every queue */
    size_t reached_capacity;
    sq_buffer identity; /* has room for that of any binding */
};

sq_status sq_router_new(const sq_hash_seed *seed, sq_router **router, sq_call *call)
{
    sq_router *made = calloc(1, sizeof *made);
    if (!made)
        return SQ_FAIL_MEMORY(call);
    made->seed = *seed;
    made->queues.seed = made->exchanges.seed = &made->seed;
    sq_list_init(&made->declared);
    sq_list_init(&made->removed);
    *router = made;
    return SQ_OK;
}

/* ---- Queues and exchanges ---- */

static sq_hash_table *names_of(sq_router *router, bool exchanges)
{
    return exchanges ? &router->exchanges : &router->queues;
}

static sq_status add_destination(sq_router *router, bool is_exchange, sq_bytes name,
                                 sq_destination **added, sq_call *call)
{
    sq_hash_table *names = names_of(router, is_exchange);
    if (name.size == 0 || name.size > SQ_MAX_NAME)
        return SQ_FAIL(call, SQ_INVALID, "a name must be from 1 to %d bytes", SQ_MAX_NAME);
    if (sq_hash_find(names, 0, name))
        return SQ_FAIL(call, SQ_INVALID, "the name is taken");
    sq_destination *destination =
        sq_hash_add(names, 0, name, is_exchange ? sizeof(sq_exchange) : sizeof(sq_destination));
    if (!destination)
        return SQ_FAIL_MEMORY(call);
    destination->is_exchange = is_exchange;
    sq_list_init(&destination->inbound);
    sq_list_append(&router->declared, &destination->in_router);
    *added = destination;
    return SQ_OK;
}

sq_status sq_router_add_queue(sq_router *router, sq_bytes name, void *queue, sq_call *call)
{
    sq_destination *added;
    if (!sq_array_reserve(&router->reached, &router->reached_capacity, router->queues.count + 1,
                          sizeof(void *)))
        return SQ_FAIL_MEMORY(call);
    SQ_TRY(add_destination(router, false, name, &added, call));
    added->queue = queue;
    return SQ_OK;
}

sq_status sq_router_add_exchange(sq_router *router, sq_bytes name, sq_exchange_type type,
                                 const sq_bytes *alternate, sq_call *call)
{
    sq_destination *added;
    if ((unsigned)type > SQ_EXCHANGE_HEADERS)
        return SQ_FAIL(call, SQ_INVALID, "there is no such type of exchange");
    if (alternate && alternate->size > SQ_MAX_NAME)
        return SQ_FAIL(call, SQ_INVALID, "an alternate can take at most %d bytes", SQ_MAX_NAME);
    SQ_TRY(add_destination(router, true, name, &added, call));
    sq_exchange_init((sq_exchange *)added, type, alternate, &router->seed);
    return SQ_OK;
}

sq_status sq_router_set_alternate(sq_router *router, sq_bytes name, const sq_bytes *alternate,
                                  sq_call *call)
{
    sq_exchange *exchange = sq_hash_find(&router->exchanges, 0, name);
    if (!exchange)
        return SQ_FAIL(call, SQ_NOT_FOUND, "there is no such exchange");
    if (alternate && alternate->size > SQ_MAX_NAME)
        return SQ_FAIL(call, SQ_INVALID, "an alternate can take at most %d bytes", SQ_MAX_NAME);
    sq_exchange_set_alternate(exchange, alternate);
    return SQ_OK;
}

static void remove_destination(sq_router *router, sq_destination *destination)
{
    if (!destination)
        return;
    sq_hash_detach(names_of(router, destination->is_exchange), &destination->name);
    destination->removed = true;
    sq_list_remove(&destination->in_router);
    sq_list_append(&router->removed, &destination->in_router);
}

void sq_router_remove_queue(sq_router *router, sq_bytes name)
{
    remove_destination(router, sq_hash_find(&router->queues, 0, name));
}

void sq_router_remove_exchange(sq_router *router, sq_bytes name)
{
    remove_destination(router, sq_hash_find(&router->exchanges, 0, name));
}

static const sq_list *outbound_of(const sq_destination *exchange)
{
    return &((const sq_exchange *)exchange)->outbound;
}

/* Frees the removed ends that it finds to have none left. */
static sq_binding *next_orphan(sq_router *router)
{
    for (sq_list *link = router->removed.next; link != &router->removed;) {
        sq_destination *end = SQ_LIST_ITEM(link, sq_destination, in_router);
        if (!sq_list_is_empty(&end->inbound))
            return SQ_LIST_ITEM(end->inbound.next, sq_binding, in_destination);
        if (end->is_exchange && !sq_list_is_empty(outbound_of(end)))
            return SQ_LIST_ITEM(outbound_of(end)->next, sq_binding, in_source);
        link = link->next;
        sq_list_remove(&end->in_router);
        free(end);
    }
    return NULL;
}

size_t sq_router_free_orphans(sq_router *router, uint64_t *numbers, size_t most)
{
    size_t count = 0;
    for (sq_binding *orphan; count < most && (orphan = next_orphan(router));) {
        numbers[count++] = orphan->number;
        sq_binding_remove(orphan);
    }
    return count;
}

void sq_router_free(sq_router *router)
{
    if (!router)
        return;
    while (!sq_list_is_empty(&router->declared))
        remove_destination(router, SQ_LIST_ITEM(router->declared.next, sq_destination, in_router));
    for (sq_binding *orphan; (orphan = next_orphan(router));)
        sq_binding_remove(orphan);
    sq_buffer_free(&router->identity);
    free(router->reached);
    free(router);
}

/* ---- Bindings ---- */

static size_t identity_size(const sq_binding_facts *facts)
{
    return 1 + facts->key.size + facts->arguments.size;
}

/* The buffer must have room. */
static sq_bytes write_identity(sq_buffer *buffer, const sq_binding_facts *facts)
{
    buffer->size = 0;
    sq_put_bytes(buffer, &(uint8_t){(uint8_t)facts->key.size}, 1);
    sq_put_bytes(buffer, facts->key.data, facts->key.size);
    sq_put_bytes(buffer, facts->arguments.data, facts->arguments.size);
    return (sq_bytes){buffer->data, buffer->size};
}

static bool find_ends(sq_router *router, const sq_binding_facts *facts, sq_exchange **source,
                      sq_destination **destination)
{
    *source = sq_hash_find(&router->exchanges, 0, facts->source);
    *destination = sq_hash_find(names_of(router, facts->to_exchange), 0, facts->destination);
    return *source && *destination;
}

sq_status sq_router_bind(sq_router *router, const sq_binding_facts *facts, sq_call *call)
{
    sq_exchange *source;
    sq_destination *destination;
    if (!find_ends(router, facts, &source, &destination))
        return SQ_FAIL(call, SQ_NOT_FOUND, "an end of the binding is not declared");
    if (facts->key.size > SQ_MAX_NAME)
        return SQ_FAIL(call, SQ_INVALID, "a binding's key can take at most %d bytes", SQ_MAX_NAME);
    if (!sq_array_reserve(&router->identity.data, &router->identity.capacity, identity_size(facts),
                          1))
        return SQ_FAIL_MEMORY(call);
    sq_bytes identity = write_identity(&router->identity, facts);
    if (sq_exchange_find_binding(source, destination, identity))
        return SQ_FAIL(call, SQ_INVALID, "the binding exists");
    return sq_exchange_bind(source, destination, identity, facts->number, call);
}

sq_binding *sq_router_find_binding(sq_router *router, const sq_binding_facts *facts)
{
    sq_exchange *source;
    sq_destination *destination;
    if (!find_ends(router, facts, &source, &destination) || facts->key.size > SQ_MAX_NAME ||
        identity_size(facts) > router->identity.capacity)
        return NULL;
    return sq_exchange_find_binding(source, destination, write_identity(&router->identity, facts));
}

static const sq_binding *binding_after(const sq_destination *source, const sq_list *link)
{
    for (link = link->next; link != outbound_of(source); link = link->next) {
        const sq_binding *binding = SQ_LIST_ITEM(link, sq_binding, in_source);
        if (!binding->destination->removed)
            return binding;
    }
    return NULL;
}

const sq_binding *sq_router_first_binding(const sq_router *router, sq_bytes exchange)
{
    const sq_destination *source = sq_hash_find(&router->exchanges, 0, exchange);
    return source ? binding_after(source, outbound_of(source)) : NULL;
}

const sq_binding *sq_binding_next(const sq_binding *binding)
{
    return binding_after(binding->source, &binding->in_source);
}

sq_binding_facts sq_binding_describe(const sq_binding *binding)
{
    return (sq_binding_facts){
        .source = binding->source->name.key,
        .destination = binding->destination->name.key,
        .to_exchange = binding->destination->is_exchange,
        .key = sq_binding_key(binding),
        .arguments = sq_binding_arguments(binding),
        .number = binding->number,
    };
}

/* ---- Routing ---- */

/* Returns whether there is an exchange of that name. The default one is visited at once. */
static bool enter(const sq_router *router, sq_traversal *traversal, sq_bytes exchange)
{
    bool is_default = exchange.size == 0;
    sq_destination *next = is_default ? sq_hash_find(&router->queues, 0, traversal->request->key)
                                      : sq_hash_find(&router->exchanges, 0, exchange);
    if (next)
        sq_traversal_reach(traversal, next);
    return next || is_default;
}

SQ_HOT sq_status sq_router_route(sq_router *router, const sq_route_request *request,
                                 sq_route *route, sq_call *call)
{
    sq_destination *first = NULL;
    sq_traversal traversal = {.request = request,
                              .stamp = ++router->stamp,
                              .queues = router->reached,
                              .end_of_exchanges = &first};
    if (!enter(router, &traversal, request->exchange))
        return SQ_FAIL(call, SQ_NOT_FOUND, "there is no such exchange");
    for (sq_destination *next = first; next; next = next->next_to_visit) {
        sq_exchange *exchange = (sq_exchange *)next;
        traversal.matched = false;
        SQ_TRY(sq_exchange_match(exchange, &traversal, call));
        if (!traversal.matched && exchange->has_alternate)
            enter(router, &traversal, (sq_bytes){exchange->alternate, exchange->alternate_size});
    }
    *route = (sq_route){.queues = router->reached, .count = traversal.queue_count};
    return SQ_OK;
}
