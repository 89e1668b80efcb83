# What a transaction has gathered, and its commit.

@cython.final
@cython.no_gc
cdef class Posting:
    """One message. It has its own copy of any body that could change."""

    cdef sq_messages messages
    cdef bytes body, envelope
    cdef sq_bytes span
    cdef Route route  # or None, until the commit routes it by the next four
    cdef Router router
    cdef object exchange, routing_key
    cdef bint mandatory
    cdef readonly size_t size

    def __cinit__(
        self, body, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        persistent=True,
    ):
        self.envelope = describe_messages(
            &self.messages, headers, properties, priority, ttl, delay, persistent
        )
        _held = hold_buffer(body, &self.span, "body")
        if self.span.size > SQ_MAX_BODY:
            raise ValueError(f"a body is at most 512 MiB, and this one has {self.span.size} bytes")
        self.body = body if type(body) is bytes else (<const char *>self.span.data)[:self.span.size]
        self.span = span_of(self.body)
        self.messages.bodies = &self.span
        self.messages.count = 1
        self.size = self.span.size + self.messages.envelope.size

    def send_to(self, Engine engine not None, queues):
        self.route = route_to(engine, queues)

    def send_through(self, Router router not None, exchange, routing_key, mandatory):
        self.mandatory = to_flag(mandatory, "mandatory")
        self.router, self.exchange, self.routing_key = router, exchange, routing_key

    cdef Route address(self, Engine engine, sq_posting *posting, list envelopes):
        cdef sq_route_request request
        cdef Route route = self.route
        posting.messages = self.messages
        if route is None:
            describe_request(&request, self.exchange, self.routing_key, self.envelope)
            route = Route()
            find_targets(engine, self.router, &request, &route.targets)
            posting.messages.skip_deleted = True
            if route.targets.count == 0 and self.mandatory:
                engine.returned += 1
                raise unroutable(self.router, self.exchange, self.routing_key)
            field = route_field(self.exchange, self.routing_key)
            envelopes.append(extend_envelope(&posting.messages, self.envelope, field))
        posting.queues = route.targets.handles
        posting.queue_count = route.targets.count
        return route


def check_ackable(Engine engine not None, delivery):
    if not is_delivery(delivery):
        raise TypeError(f"expected a Delivery, not {type_of(delivery)}")
    cdef Origin origin = (<Delivery>delivery).origin
    if not (<Delivery>delivery).taken:
        cause = "was only looked at"
    elif engine.origins.get(origin.number) is not origin:
        cause = "came from a queue that has been deleted, or from another open of a store"
    else:
        return
    raise _errors.StaleDeliveryError(f"Message {delivery.id} {cause}. Fetch it to settle it.")


cdef object first_refusal(list routes, const uint8_t *verdicts, double retry_after):
    cdef Route route
    cdef size_t i
    for route in routes:
        for i in range(route.targets.count):
            if verdicts[i] > SQ_SKIPPED:
                return (<Origin>route.targets.origins[i]).refusal(verdicts[i], retry_after)
        verdicts += route.targets.count


cdef tuple transact(
    Engine engine, NonBlocking non_blocking, sq_posting *postings, list routes, sq_ack *acks,
    size_t ack_count,
):
    cdef sq_call call
    cdef size_t count = len(routes), places = 0, i
    cdef bytearray verdicts = bytearray(sum(map(len, routes)))
    cdef uint8_t *first = <uint8_t *><char *>verdicts
    for i in range(count):
        postings[i].verdicts = first + places
        places += postings[i].queue_count
    cdef sq_status status = sq_transact(
        engine.store, postings, count, acks, ack_count, begin_in(&call, non_blocking)
    )
    engine.finish(SQ_OK if status == SQ_REFUSED else status, &call, non_blocking)
    if status == SQ_REFUSED:
        raise first_refusal(routes, first, call.retry_after)
    return tuple([
        outcome_of(&(<Route>routes[i]).targets, postings[i].first_id, postings[i].verdicts)
        for i in range(count)
    ])


def commit(
    Engine engine not None, tuple staged not None, tuple deliveries not None,
    NonBlocking non_blocking,
):
    """Returns an Outcome for each of the postings."""
    cdef size_t count = len(staged), ack_count = len(deliveries), i
    cdef list routes = [], envelopes = []
    cdef sq_ack *acks = NULL
    cdef sq_posting *postings = <sq_posting *>allocate(count, sizeof(sq_posting))
    try:
        acks = <sq_ack *>allocate(ack_count, sizeof(sq_ack))
        for i in range(ack_count):
            check_ackable(engine, deliveries[i])
            acks[i].queue = (<Delivery>deliveries[i]).origin.handle
            acks[i].receipt = (<Delivery>deliveries[i]).receipt
        for i in range(count):
            if type(staged[i]) is not Posting:
                raise TypeError("expected a Posting")
            routes.append((<Posting>staged[i]).address(engine, &postings[i], envelopes))
        outcomes = transact(engine, non_blocking, postings, routes, acks, ack_count)
    finally:
        PyMem_Free(postings)
        PyMem_Free(acks)
    for i in range(count):
        engine.returned += (<Posting>staged[i]).route is None and outcomes[i].accepted == 0
    for i in range(ack_count):
        (<Delivery>deliveries[i]).settled()
    return outcomes
