# Sending one message to several queues: fanout, and publish through an exchange.

cdef enum:
    FEW_QUEUES = 64


cdef inline int find_targets(
    Engine engine, Router router, const sq_route_request *request, Targets *targets
) except -1:
    """Unless it raises, the targets are the caller's to release."""
    engine.refresh()
    if router.deleted:
        router.check()
    cdef int status = router.route(request, targets)
    if status != SQ_OK:
        engine.check_owner()
        raise router.error_of(status, request.exchange)
    return 0


cdef tuple to_keys(object cc):
    if isinstance(cc, (str, bytes)):
        raise TypeError(f"cc must be an iterable of routing keys, not {type_of(cc)}")
    return tuple(cc)


cdef int find_all_targets(
    Engine engine, Router router, exchange, tuple keys, bytes envelope, Targets *targets
) except -1:
    """As `find_targets`, for the queues that any of the keys leads to."""
    cdef sq_route_request request
    cdef Route route
    cdef size_t i
    cdef dict origins = {}
    for key in keys:
        route = Route()
        describe_request(&request, exchange, key, envelope)
        find_targets(engine, router, &request, &route.targets)
        for i in range(route.targets.count):
            origins[<Origin>route.targets.origins[i]] = None
    reserve_targets(targets, len(origins))
    for origin in origins:
        add_target(targets, <PyObject *>origin)
    return 0


cdef Route route_to(Engine engine, object queues):
    cdef dict origins = {}
    for queue in to_batch(queues, "queues"):
        if not isinstance(queue, Queue):
            raise TypeError(f"queues must hold Queue objects, not {type_of(queue)}")
        if (<Queue>queue).engine is not engine:
            kind = "table" if (<Queue>queue).origin.defined().table else "queue"
            raise ValueError(f"{kind} {(<Queue>queue).origin.quoted} belongs to another store")
        origins[(<Queue>queue).origin] = None
    return route_of(origins)


cdef int check_within(Router router, const Targets *targets) except -1:
    """An Outcome tells queues apart by their names alone."""
    cdef size_t i
    if router.deleted:
        router.check()
    for i in range(targets.count):
        if (<Origin>targets.origins[i]).namespace != router.namespace:
            raise ValueError(
                f"queue {(<Origin>targets.origins[i]).quoted} belongs to another namespace: "
                "only a transaction can span several"
            )
    return 0


cdef Outcome send(
    Engine engine, NonBlocking non_blocking, Targets *targets, object body, sq_messages *messages
):
    cdef sq_call call
    cdef sq_bytes span
    cdef uint64_t first = 0
    cdef uint8_t few[FEW_QUEUES]
    cdef uint8_t *verdicts = few
    _body = hold_buffer(body, &span, "body")
    messages.bodies = &span
    messages.count = 1
    if targets.count > FEW_QUEUES:
        verdicts = <uint8_t *>allocate(targets.count, 1)
    try:
        engine.finish(
            sq_enqueue(
                engine.store, targets.handles, targets.count, messages, verdicts, &first,
                begin_in(&call, non_blocking),
            ),
            &call,
            non_blocking,
        )
        return outcome_of(targets, first, verdicts)
    finally:
        if verdicts != few:
            PyMem_Free(verdicts)


cdef object unroutable(Router router, object exchange, object routing_key):
    return _errors.UnroutableError(
        f"Exchange {quoted(exchange, router.namespace)} has no route for a message with routing "
        f"key {routing_key!r}. Bind a queue to it, or give it an alternate."
    )


@cython.no_gc
cdef class Publisher:
    """The calls of a Namespace that are too hot for a Python frame."""

    cdef readonly Engine _engine
    cdef readonly Router _router
    cdef NonBlocking non_blocking

    @cython.critical_section
    def _attach(
        self, Engine engine not None, Router router not None, NonBlocking non_blocking=None
    ):
        if self._engine is not None:
            raise TypeError("a Store comes from spillq.open()")
        self._engine, self._router, self.non_blocking = engine, router, non_blocking

    cdef inline Engine engine(self):
        if self._engine is None:
            raise TypeError("a Store comes from spillq.open()")
        return self._engine

    def fanout(
        self, queues, body, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        due_at=None, persistent=True, key=None, coalesce_key=None, dedup=None,
    ):
        """Stores the body once, and places it on each of the queues in one atomic step."""
        cdef sq_messages messages
        cdef sq_digest digest
        cdef Route route = route_to(self.engine(), queues)
        check_within(self._router, &route.targets)
        envelope = describe_messages(
            &messages, &self._engine.clock, headers, properties, priority, ttl, delay, due_at,
            persistent,
        )
        _envelope = describe_key(&messages, &digest, envelope, key, coalesce_key, dedup)
        return send(self._engine, self.non_blocking, &route.targets, body, &messages)

    def publish(
        self, exchange, routing_key, body, *, mandatory=False, headers=None, properties=None,
        priority=0, ttl=None, delay=None, due_at=None, persistent=True, key=None, coalesce_key=None,
        dedup=None, cc=None,
    ):
        """Stores the body once, for every queue that the exchange routes it to."""
        cdef sq_messages messages
        cdef sq_digest digest
        cdef sq_route_request request
        cdef Targets targets
        cdef Outcome outcome
        cdef char field[MAX_ROUTE_FIELD]
        cdef Engine engine = self.engine()
        cdef bint must_route = to_flag(mandatory, "mandatory")
        cdef bytes envelope = describe_messages(
            &messages, &engine.clock, headers, properties, priority, ttl, delay, due_at, persistent
        )
        envelope = describe_key(&messages, &digest, envelope, key, coalesce_key, dedup)
        describe_request(&request, exchange, routing_key, envelope)
        cdef size_t field_size = write_route_field(
            field, request.exchange, request.key, cc is not None
        )
        if envelope is None:
            messages.envelope = sq_bytes(&field[0], field_size)
        elif field_size > 0:  # the request points into the envelope, so that is kept as well
            _extended = extend_envelope(&messages, envelope, field[:field_size])
        messages.skip_deleted = True
        if cc is None:
            find_targets(engine, self._router, &request, &targets)
        else:
            keys = (routing_key, *to_keys(cc))
            find_all_targets(engine, self._router, exchange, keys, envelope, &targets)
        try:
            outcome = send(engine, self.non_blocking, &targets, body, &messages)
        finally:
            release_targets(&targets)
        if outcome.accepted == 0 and not outcome.rejected and not outcome.duplicates:
            engine.count_returned()
            if must_route:
                raise unroutable(self._router, exchange, routing_key)
        return outcome
