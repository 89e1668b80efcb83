# Telling the core where dead letters go.

def route_dead_letters(
    Engine engine not None, Router router not None, Origin origin not None, definition, double wait,
    bint all_wait,
):
    """`wait` is in seconds, and may be infinite. See sq_dead_letter_route."""
    cdef sq_call call
    cdef sq_dead_letter_route route
    cdef sq_dead_letter_route *given = NULL
    cdef sq_bytes key_span
    exchange, key = definition.dead_letter_exchange, definition.dead_letter_routing_key
    if exchange is not None:
        route = sq_dead_letter_route(
            utf8_of(origin.name), utf8_of(exchange), NULL,
            <int64_t>(wait * 1e6) if wait < 1e9 else SQ_NEVER, all_wait, router.routes,
        )
        given = &route
    if exchange is not None and not engine.is_shared:  # or else the owner has routers of its own
        with cython.critical_section(router):  # so never between a `lock` and its `unlock`
            router.is_shared = True
        engine.letter_routers[origin.number] = router
    if key is not None:
        key_span = utf8_of(key)
        route.key = &key_span
    cdef sq_bytes namespace = utf8_of(router.namespace)
    engine.finish(
        sq_queue_set_dead_letter_route(origin.handle, namespace, given, begin(&call)), &call
    )


def move_dead_letters(Engine engine not None, bint on):
    """Turn it on once the routers have all that was stored: a letter with no route is lost."""
    cdef sq_call call
    cdef sq_routes *routes = engine.router.routes if on else NULL
    engine.finish(sq_store_use_routes(engine.store, routes, begin(&call)), &call)


def routes_changed(Engine engine not None):
    cdef sq_call call
    engine.finish(sq_store_routes_changed(engine.store, begin(&call)), &call)
