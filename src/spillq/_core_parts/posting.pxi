# The steps of a transaction, or of a batch whose messages have options of their own.

@cython.no_gc
cdef class Posting:
    """One message or row, or the cancelling of one. It has its own copy of any body that could
    change."""

    cdef sq_posting step
    cdef sq_digest digest
    cdef bytes body, envelope
    cdef sq_bytes span
    cdef Route route  # or None, until the commit routes it
    cdef bint is_message
    cdef readonly size_t size

    def __cinit__(self, token=None):
        refuse_outsiders(token, "a Posting comes from a transaction's step")

    cdef int carry(self, body, str name) except -1:
        """Call once its messages have been described."""
        _held = hold_buffer(body, &self.span, name)
        if self.span.size > SQ_MAX_BODY:
            raise ValueError(
                f"a {name} is at most 512 MiB, and this one has {self.span.size} bytes"
            )
        self.body = body if type(body) is bytes else (<const char *>self.span.data)[:self.span.size]
        self.span = span_of(self.body)
        self.step.messages.bodies = &self.span
        self.size = self.span.size + self.step.messages.envelope.size
        return 0

    cdef Route address(self, Engine engine, sq_messages *messages, list envelopes):
        """`envelopes` keeps any that it has to make."""
        return self.route


cdef tuple MESSAGE_OPTIONS = (
    "headers", "properties", "priority", "ttl", "delay", "due_at", "persistent", "key",
    "coalesce_key", "dedup",
)


cdef Posting post_message(Posting posting, Engine engine, body, dict options):
    cdef sq_messages *messages = &posting.step.messages
    for name in options:
        if name not in MESSAGE_OPTIONS:
            raise TypeError(f"a message has no option {name!r}")
    get = options.get
    envelope = describe_messages(
        messages, &engine.clock, get("headers"), get("properties"), get("priority", ZERO),
        get("ttl"), get("delay"), get("due_at"), get("persistent", True),
    )
    posting.envelope = describe_key(
        messages, &posting.digest, envelope, get("key"), get("coalesce_key"), get("dedup")
    )
    posting.carry(body, "body")
    posting.is_message = True
    return posting


@cython.final
@cython.no_gc
@cython.internal
cdef class Postings:
    """As the core takes them, with their verdicts."""

    cdef sq_posting *items
    cdef tuple staged
    cdef list routes, envelopes
    cdef bytearray verdicts
    cdef double retry_after

    def __dealloc__(self):
        PyMem_Free(self.items)

    cdef int address(self, Engine engine, tuple staged) except -1:
        cdef size_t i, places = 0
        cdef Route route
        self.staged, self.routes, self.envelopes = staged, [], []
        self.items = <sq_posting *>allocate(len(staged), sizeof(sq_posting))
        for i in range(<size_t>len(staged)):
            posting = <Posting?>staged[i]
            self.items[i] = posting.step
            route = posting.address(engine, &self.items[i].messages, self.envelopes)
            self.routes.append(route)
            self.items[i].queues = route.targets.handles
            self.items[i].queue_count = route.targets.count
        self.verdicts = bytearray(sum(map(len, self.routes)))
        for i in range(<size_t>len(staged)):
            self.items[i].verdicts = <uint8_t *><char *>self.verdicts + places
            places += self.items[i].queue_count
        return 0

    cdef bint transact(
        self, Engine engine, sq_ack *acks, size_t ack_count, NonBlocking non_blocking
    ) except -1:
        """False if one was refused."""
        cdef sq_call call
        cdef size_t count = len(self.staged)
        cdef sq_status status = sq_transact(
            engine.store, self.items, count, acks, ack_count, begin_in(&call, non_blocking)
        )
        if status == SQ_NOT_FOUND:
            end(status, &call)
            engine.refresh()
            engine.follow_up(status, &call, self.deleted_target(), non_blocking)
        engine.finish(SQ_OK if status == SQ_REFUSED else status, &call, non_blocking)
        if status == SQ_REFUSED:
            engine.refresh()
        self.retry_after = call.retry_after if status == SQ_REFUSED else 0
        return status == SQ_OK

    cdef Origin deleted_target(self):
        cdef Route route
        cdef size_t i, place
        for i, route in enumerate(self.routes):
            for place in range(0 if self.items[i].messages.skip_deleted else route.targets.count):
                if (<Origin>route.targets.origins[place]).deleted:
                    return <Origin>route.targets.origins[place]
        return None

    cdef uint8_t refusing_verdict(self):
        return max(self.verdicts)

    cdef object refusal(self):
        cdef Route route
        cdef size_t i, place
        for i, route in enumerate(self.routes):
            for place in range(route.targets.count):
                if (verdict := self.items[i].verdicts[place]) > SQ_SKIPPED:
                    return (<Origin>route.targets.origins[place]).refusal(verdict, self.retry_after)

    cdef Outcome outcome(self, size_t i):
        cdef Route route = self.routes[i]
        return outcome_of(&route.targets, self.items[i].first_id, self.items[i].verdicts)
