#include "routing/exchange.h"

#include <string.h>

#include "base/call.h"

void sq_exchange_set_alternate(sq_exchange *exchange, const sq_bytes *alternate)
{
    exchange->has_alternate = alternate != NULL;
    exchange->alternate_size = alternate ? (uint8_t)alternate->size : 0;
    if (exchange->alternate_size > 0)
        memcpy(exchange->alternate, alternate->data, alternate->size);
}

void sq_exchange_init(sq_exchange *exchange, sq_exchange_type type, const sq_bytes *alternate,
                      const sq_hash_seed *seed)
{
    exchange->type = type;
    exchange->bindings = (sq_hash_table){.seed = seed};
    sq_list_init(&exchange->outbound);
    sq_exchange_set_alternate(exchange, alternate);
    switch (type) {
    case SQ_EXCHANGE_DIRECT:
        sq_direct_init(&exchange->direct, seed);
        break;
    case SQ_EXCHANGE_FANOUT:
        sq_list_init(&exchange->fanout);
        break;
    case SQ_EXCHANGE_TOPIC:
        sq_topic_init(&exchange->topic, seed);
        break;
    case SQ_EXCHANGE_HEADERS:
        sq_headers_init(&exchange->headers, seed);
        break;
    }
}

sq_binding *sq_exchange_find_binding(const sq_exchange *exchange, const sq_destination *destination,
                                     sq_bytes identity)
{
    return sq_hash_find(&exchange->bindings, (uintptr_t)destination, identity);
}

static sq_status add_to_index(sq_exchange *exchange, sq_binding *binding, sq_call *call)
{
    switch (exchange->type) {
    case SQ_EXCHANGE_DIRECT:
        return sq_direct_add(&exchange->direct, binding) ? SQ_OK : SQ_FAIL_MEMORY(call);
    case SQ_EXCHANGE_FANOUT:
        sq_list_append(&exchange->fanout, &binding->in_index);
        break;
    case SQ_EXCHANGE_TOPIC:
        return sq_topic_add(&exchange->topic, binding) ? SQ_OK : SQ_FAIL_MEMORY(call);
    case SQ_EXCHANGE_HEADERS:
        return sq_headers_add(&exchange->headers, binding, call);
    }
    return SQ_OK;
}

sq_status sq_exchange_bind(sq_exchange *exchange, sq_destination *destination, sq_bytes identity,
                           uint64_t number, sq_call *call)
{
    sq_binding *binding =
        sq_hash_add(&exchange->bindings, (uintptr_t)destination, identity, sizeof *binding);
    if (!binding)
        return SQ_FAIL_MEMORY(call);
    sq_status status = add_to_index(exchange, binding, call);
    if (status != SQ_OK) {
        sq_hash_delete(&exchange->bindings, &binding->identity);
        return status;
    }
    binding->source = &exchange->destination;
    binding->destination = destination;
    binding->number = number;
    sq_list_append(&exchange->outbound, &binding->in_source);
    sq_list_append(&destination->inbound, &binding->in_destination);
    return SQ_OK;
}

void sq_binding_remove(sq_binding *binding)
{
    sq_exchange *exchange = (sq_exchange *)binding->source;
    switch (exchange->type) {
    case SQ_EXCHANGE_DIRECT:
        sq_direct_remove(&exchange->direct, binding);
        break;
    case SQ_EXCHANGE_FANOUT:
        sq_list_remove(&binding->in_index);
        break;
    case SQ_EXCHANGE_TOPIC:
        sq_topic_remove(&exchange->topic, binding);
        break;
    case SQ_EXCHANGE_HEADERS:
        sq_headers_remove(&exchange->headers, binding);
        break;
    }
    sq_list_remove(&binding->in_source);
    sq_list_remove(&binding->in_destination);
    sq_hash_delete(&exchange->bindings, &binding->identity);
}

sq_status sq_exchange_match(sq_exchange *exchange, sq_traversal *traversal, sq_call *call)
{
    switch (exchange->type) {
    case SQ_EXCHANGE_DIRECT:
        sq_direct_match(&exchange->direct, traversal);
        break;
    case SQ_EXCHANGE_FANOUT:
        sq_traversal_follow_all(traversal, &exchange->fanout);
        break;
    case SQ_EXCHANGE_TOPIC:
        sq_topic_match(&exchange->topic, traversal);
        break;
    case SQ_EXCHANGE_HEADERS:
        return sq_headers_match(&exchange->headers, traversal, call);
    }
    return SQ_OK;
}
