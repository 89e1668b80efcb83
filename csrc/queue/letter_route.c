#include "queue/letter_route.h"

#include <stdlib.h>

static sq_bytes copy_to(char **at, sq_bytes name)
{
    sq_bytes copy = {*at, name.size};
    if (name.size > 0)
        memcpy(*at, name.data, name.size);
    *at += name.size;
    return copy;
}

sq_status sq_letter_route_new(const sq_dead_letter_route *given, sq_letter_route **route,
                              sq_call *call)
{
    sq_bytes key = given->key ? *given->key : (sq_bytes){0};
    if (sq_max(sq_max(given->queue.size, given->exchange.size), key.size) > SQ_MAX_NAME)
        return SQ_FAIL(call, SQ_INVALID, "a name or a routing key is at most %d bytes",
                       SQ_MAX_NAME);
    sq_letter_route *made = *route =
        calloc(1, sizeof *made + given->queue.size + given->exchange.size + key.size);
    if (!made)
        return SQ_FAIL_MEMORY(call);
    char *at = made->text;
    made->queue = copy_to(&at, given->queue);
    made->exchange = copy_to(&at, given->exchange);
    made->key = copy_to(&at, key);
    made->has_key = given->key != NULL;
    made->all_wait = given->all_wait;
    made->routes = given->routes;
    return SQ_OK;
}
