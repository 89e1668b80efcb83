# Sending one message to several queues: fanout, and publish through an exchange.

cdef enum:
    FEW_QUEUES = 64


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Outcome:
    """Outcome(id, accepted, rejected=())\n--\n
    What became of a message that was offered to several queues.
    """

    cdef readonly uint64_t id
    cdef readonly size_t accepted
    cdef readonly tuple rejected

    def __init__(self, id, accepted, rejected=()):
        if self.rejected is not None:
            raise TypeError("an Outcome is read-only")
        self.id, self.accepted, self.rejected = id, accepted, tuple(rejected)

    cdef tuple fields(self):
        return self.id, self.accepted, self.rejected

    def __eq__(self, other):
        if not isinstance(other, Outcome):
            return NotImplemented
        return self.fields() == (<Outcome>other).fields()

    def __hash__(self):
        return hash(self.fields())

    def __reduce__(self):
        return Outcome, self.fields()

    def __repr__(self):
        return f"Outcome(id={self.id}, accepted={self.accepted}, rejected={self.rejected!r})"


@cython.final
@cython.no_gc
cdef class Route:
    """The queues that a message goes to, each once, and the field that says how it came."""

    cdef readonly tuple origins
    cdef sq_queue **handles
    cdef size_t count
    cdef bytes field

    def __cinit__(self, origins, str exchange not None = "", str routing_key not None = ""):
        cdef size_t i
        self.origins = tuple(origins)
        self.count = len(self.origins)
        self.field = route_field(exchange, routing_key) or None
        self.handles = <sq_queue **>allocate(self.count, sizeof(sq_queue *))
        for i in range(self.count):
            if type(self.origins[i]) is not Origin:
                raise TypeError("a Route is made of the origins of queues")
            self.handles[i] = (<Origin>self.origins[i]).handle

    def __dealloc__(self):
        PyMem_Free(self.handles)

    cdef Outcome outcome(self, uint64_t id, const uint8_t *verdicts):
        cdef Outcome outcome = Outcome.__new__(Outcome)
        cdef list rejected = None
        cdef size_t i
        for i in range(self.count):
            if verdicts[i] <= SQ_COALESCED:
                outcome.accepted += 1
            elif verdicts[i] != SQ_SKIPPED:
                rejected = rejected or []
                rejected.append((<Origin>self.origins[i]).name)
        outcome.id = id
        outcome.rejected = () if rejected is None else tuple(rejected)
        return outcome


cdef Route route_to(Engine engine, object queues):
    cdef dict origins = {}
    for queue in to_batch(queues, "queues"):
        if not isinstance(queue, Queue):
            raise TypeError(f"queues must hold Queue objects, not {type_of(queue)}")
        if (<Queue>queue).engine is not engine:
            raise ValueError(f"queue {queue.name!r} belongs to another store")
        origins[(<Queue>queue).origin] = None
    return Route(origins)


cdef Outcome send(
    Engine engine, Hurry hurry, Route route, object body, sq_messages *messages, object key
):
    cdef sq_call call
    cdef sq_bytes span
    cdef uint64_t first = 0
    cdef uint8_t few[FEW_QUEUES]
    cdef uint8_t *verdicts = few
    _body = hold_buffer(body, &span, "body")
    _digest = None if key is None else describe_key(messages, key)
    messages.bodies = &span
    messages.count = 1
    if route.count > FEW_QUEUES:
        verdicts = <uint8_t *>allocate(route.count, 1)
    try:
        engine.finish(
            sq_enqueue(
                engine.store, route.handles, route.count, messages, verdicts, &first,
                begin_in(&call, hurry),
            ),
            &call,
            hurry,
        )
        return route.outcome(first, verdicts)
    finally:
        if verdicts != few:
            PyMem_Free(verdicts)


cdef object unroutable(object exchange, object routing_key):
    return _errors.UnroutableError(
        f"Exchange {exchange!r} has no route for a message with routing key {routing_key!r}. "
        "Bind a queue to it, or give it an alternate."
    )


@cython.no_gc
cdef class Publisher:
    """The calls of a Store that are too hot for a Python frame."""

    cdef readonly Engine _engine
    cdef Hurry hurry
    cdef dict routes  # the router's cache: by exchange, and then by routing key

    def _attach(self, Engine engine not None, dict routes not None, Hurry hurry=None):
        if self._engine is not None:
            raise TypeError("a Store comes from spillq.open()")
        self._engine, self.routes, self.hurry = engine, routes, hurry

    cdef inline Engine engine(self):
        if self._engine is None:
            raise TypeError("a Store comes from spillq.open()")
        return self._engine

    def fanout(
        self, queues, body, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        persistent=True, coalesce_key=None,
    ):
        """Stores the body once, and places it on each of the queues in one atomic step."""
        cdef sq_messages messages
        cdef Route route = route_to(self.engine(), queues)
        _envelope = describe_messages(
            &messages, headers, properties, priority, ttl, delay, persistent
        )
        return send(self._engine, self.hurry, route, body, &messages, coalesce_key)

    cdef inline Route cached_route(self, object exchange, object routing_key):
        cdef PyObject *found = NULL
        if type(exchange) is str and type(routing_key) is str:
            found = PyDict_GetItemWithError(self.routes, exchange)
        if found != NULL:
            found = PyDict_GetItemWithError(<dict>found, routing_key)
        return None if found == NULL else <Route?>found

    def publish(
        self, exchange, routing_key, body, *, mandatory=False, headers=None, properties=None,
        priority=0, ttl=None, delay=None, persistent=True, coalesce_key=None,
    ):
        """Stores the body once, for every queue that the exchange routes it to."""
        cdef sq_messages messages
        cdef Engine engine = self.engine()
        cdef bint must_route = to_flag(mandatory, "mandatory")
        cdef bytes envelope = describe_messages(
            &messages, headers, properties, priority, ttl, delay, persistent
        )
        cdef Route route = self.cached_route(exchange, routing_key)
        if route is None:
            route = find_route_for(engine, exchange, routing_key, envelope)
        if route.field is not None:
            envelope = extend_envelope(&messages, envelope, route.field)
        messages.skip_deleted = True
        cdef Outcome outcome = send(engine, self.hurry, route, body, &messages, coalesce_key)
        if outcome.accepted == 0 and not outcome.rejected:
            engine.returned += 1
            if must_route:
                raise unroutable(exchange, routing_key)
        return outcome


cdef Route find_route_for(Engine engine, object exchange, object routing_key, bytes envelope):
    engine.check_owner()
    packed = find_field(envelope, HEADERS_TAG)
    return <Route?>engine.shared.router.route(exchange, routing_key, packed)
