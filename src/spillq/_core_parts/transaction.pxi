# The steps that a transaction gathers, and its commit.

@cython.final
@cython.no_gc
@cython.internal
cdef class Publication(Posting):
    """A message that is routed at the commit."""

    cdef Router router
    cdef object exchange, routing_key
    cdef tuple cc
    cdef bint mandatory

    cdef Route address(self, Engine engine, sq_messages *messages, list envelopes):
        cdef sq_route_request request
        cdef Route route = Route()
        if self.cc is None:
            describe_request(&request, self.exchange, self.routing_key, self.envelope)
            find_targets(engine, self.router, &request, &route.targets)
        else:
            keys, envelope = (self.routing_key, *self.cc), self.envelope
            find_all_targets(engine, self.router, self.exchange, keys, envelope, &route.targets)
        messages.skip_deleted = True
        if route.targets.count == 0 and self.mandatory:
            engine.count_returned()
            raise unroutable(self.router, self.exchange, self.routing_key)
        field = route_field(self.exchange, self.routing_key, self.cc is not None)
        envelopes.append(extend_envelope(messages, self.envelope, field))
        return route


def stage_fanout(Engine engine not None, queues, body, dict message not None):
    cdef Posting posting = post_message(Posting(MADE_BY_SPILLQ), engine, body, message)
    posting.route = route_to(engine, queues)
    return posting


def stage_publish(
    Engine engine not None, Router router not None, exchange, routing_key, mandatory, body,
    dict message not None, cc=None,
):
    cdef Publication posting = Publication(MADE_BY_SPILLQ)
    posting.mandatory = to_flag(mandatory, "mandatory")
    posting.cc = None if cc is None else to_keys(cc)
    posting.router, posting.exchange, posting.routing_key = router, exchange, routing_key
    return post_message(posting, engine, body, message)


def stage_cancel(Engine engine not None, queue, id, key):
    cdef Posting posting = Posting(MADE_BY_SPILLQ)
    posting.route = route_to(engine, (queue,))
    posting.step.step = SQ_CANCEL
    posting.step.cancelled = select(id, key, &posting.digest)
    return posting


def check_ackable(Engine engine not None, delivery, Queue queue=None):
    if not is_delivery(delivery):
        raise TypeError(f"expected a Delivery, or an id and its queue, not {type_of(delivery)}")
    cdef Origin origin = (<Delivery>delivery).origin
    if queue is not None and origin is not queue.origin:
        refuse_delivery(queue, delivery)
    if not (<Delivery>delivery).taken:
        cause = "was only looked at"
    elif engine.origins.get(origin.number) is not origin:
        cause = "came from a queue that has been deleted, or from another open of a store"
    else:
        return delivery
    raise _errors.StaleDeliveryError(f"Message {delivery.id} {cause}. Fetch it to settle it.")


cdef Delivery to_ack(Engine engine, object step, NonBlocking non_blocking):
    """From a delivery, or from a queue and an id."""
    if type(step) is tuple:
        step = delivery_by_id(<Queue?>step[0], step[1], non_blocking)
    return check_ackable(engine, step)


def commit(
    Engine engine not None, tuple staged not None, tuple acked not None, NonBlocking non_blocking
):
    """Returns an Outcome for each of the messages."""
    cdef Postings postings = Postings()
    cdef Delivery delivery
    cdef Outcome outcome
    cdef list deliveries = [to_ack(engine, step, non_blocking) for step in acked], outcomes = []
    cdef size_t i
    postings.address(engine, staged)
    cdef sq_ack *acks = <sq_ack *>allocate(len(deliveries), sizeof(sq_ack))
    try:
        for i, delivery in enumerate(deliveries):
            acks[i].queue = delivery.origin.handle
            acks[i].receipt = delivery.receipt
        if not postings.transact(engine, acks, len(deliveries), non_blocking):
            raise postings.refusal()
    finally:
        PyMem_Free(acks)
    for i in range(<size_t>len(staged)):
        if (<Posting>staged[i]).is_message:
            outcome = postings.outcome(i)
            outcomes.append(outcome)
            if type(staged[i]) is Publication and outcome.accepted == 0 and not outcome.duplicates:
                engine.count_returned()
    for delivery in deliveries:
        delivery.settled()
    return tuple(outcomes)
