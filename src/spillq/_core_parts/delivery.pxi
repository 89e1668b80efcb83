cdef extern from "structmember.h":
    """
    #include <stddef.h>
    #define offset_of_body(delivery) offsetof(__typeof__(*(delivery)), copied_body)
    """
    enum:
        T_OBJECT_EX
        READONLY

    ctypedef struct PyMemberDef:
        const char *name
        int type
        Py_ssize_t offset
        int flags
        const char *doc

    object PyDescr_NewMember(type, PyMemberDef *)
    Py_ssize_t offset_of_body(Delivery)


@cython.final
@cython.no_gc
@cython.internal
cdef class SharedBody:
    """Owns one reference to a payload, and lends out the part of it that is the body."""

    cdef sq_payload *payload
    cdef Py_ssize_t size

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        if self.payload == NULL:
            raise BufferError("there is no payload")
        PyBuffer_FillInfo(
            buffer, self, <void *>sq_payload_bytes(self.payload).data, self.size, True, flags
        )

    def __dealloc__(self):
        sq_payload_release(self.payload)


@cython.final
@cython.no_gc
@cython.internal
cdef class StoredBody:
    """Owns the reader of a body that has been left in the log."""

    cdef sq_body_reader *reader
    cdef Py_ssize_t size

    def __dealloc__(self):
        sq_body_reader_release(self.reader)


cdef PyMemberDef body_member = PyMemberDef(
    b"body", T_OBJECT_EX, offset_of_body(None), READONLY,
    b"The body as bytes. For a large one, `view` saves a copy.",
)


@cython.no_gc
@cython.freelist(64)
cdef class Delivery:
    """A message that has been fetched, or looked at."""

    cdef sq_receipt receipt
    cdef int64_t enqueued, expires, due
    cdef int32_t published_priority
    cdef bint taken
    cdef bytes copied_body
    cdef bytes envelope, history
    cdef Origin origin
    cdef object holder  # None, or else it is called for a consumer's window, which may be gone

    # The interpreter reads a member without a call, but Cython makes only getters.
    body = PyDescr_NewMember(Delivery, &body_member)

    def __init__(self):
        raise TypeError("a Delivery comes from Queue.fetch()")

    @property
    def id(self):
        return self.receipt.id

    @property
    @cython.critical_section
    def view(self):
        """A read-only view of the body, which stays valid after ack, compaction and close."""
        return memoryview(self.copied_body)

    @property
    @cython.critical_section
    def size(self):
        """Of the body, in bytes."""
        return len(self.copied_body)

    @property
    @cython.critical_section
    def headers(self):
        """A new dict of the headers, or None if the message has none."""
        return find_headers(self.envelope)

    @property
    @cython.critical_section
    def properties(self):
        return find_field(self.envelope, SQ_ENVELOPE_PROPERTIES)

    @property
    @cython.critical_section
    def key(self):
        """The `key` or `coalesce_key` that it was given, or None."""
        return find_key(self.envelope)

    @property
    def priority(self):
        return self.published_priority

    @property
    def enqueued_at(self):
        return self.wall_time(self.enqueued)

    @property
    def expires_at(self):
        return None if self.expires == SQ_NEVER else self.wall_time(self.expires)

    @property
    def due_at(self):
        """When it becomes ready, if it is delayed; or else None."""
        return None if self.due == 0 else self.wall_time(self.due)

    cdef double wall_time(self, int64_t instant) noexcept:
        return 0 if self.origin is None else to_wall_time(&self.origin.clock, instant)

    @property
    def delivery_count(self):
        """How many times the message has been fetched. A peek or a browse does not count."""
        return self.receipt.deliveries

    @property
    def redelivered(self):
        """Whether it had been fetched before."""
        return self.receipt.deliveries > <uint32_t>self.taken

    cdef object decode_history(self):
        with cython.critical_section(self):
            history = self.history
        return None if history is None else _history.decode(history)

    cdef tuple route(self):
        if (history := self.decode_history()) is not None:
            return history.exchange, history.routing_key
        with cython.critical_section(self):
            return find_route(self.envelope) or ("", self.queue_name())

    cdef str queue_name(self):
        return "" if self.origin is None else self.origin.name

    cdef int tell_holder(self, str event, tuple arguments) except -1:
        with cython.critical_section(self):
            holder = self.holder
        if (window := holder()) is not None:
            getattr(window, event)(self, *arguments)
        return 0

    cdef inline int settled(self) except -1:
        return 0 if self.holder is None else self.tell_holder("release", ())

    @property
    def queue(self):
        """The name of the queue that it came from."""
        return self.queue_name()

    @property
    def namespace(self):
        """The name of that queue's namespace."""
        return "" if self.origin is None else self.origin.namespace

    @property
    def exchange(self):
        """Where it was last published or dead-lettered to; "" for a direct enqueue."""
        return self.route()[0]

    @property
    def routing_key(self):
        return self.route()[1]

    @property
    def deaths(self):
        """Where and why it has been dead-lettered, newest first."""
        history = self.decode_history()
        return () if history is None else history.deaths

    @property
    def first_death(self):
        """The earliest of `deaths`, or None. A repeat moves a death, so this need not be last."""
        return self.ends_of_history()[0]

    @property
    def last_death(self):
        """The first of `deaths` with the `exchange` of its latest time, or None."""
        return self.ends_of_history()[1]

    cdef tuple ends_of_history(self):
        history = self.decode_history()
        return _history.first_and_last(history) if history and history.deaths else (None, None)

    @cython.critical_section
    def drop_payload(self):
        """Frees the body, headers, properties, key, route and deaths. It can still be settled."""
        # `body` is read without a lock, so the old one must outlive its place in the field.
        _old = self.copied_body
        self.copied_body = b""
        self.envelope = self.history = None

    def __repr__(self):
        return (
            f"<spillq.Delivery id={self.id} queue={quoted(self.queue_name(), self.namespace)} "
            f"delivery_count={self.delivery_count}>"
        )


@cython.final
@cython.no_gc
@cython.internal
cdef class LargeDelivery(Delivery):
    """Its body is shared with other deliveries, or has been left in the log."""

    cdef SharedBody shared_body
    cdef StoredBody stored_body

    @property
    def body(self):
        """This makes a copy, where `view` does not."""
        copy = self.view.tobytes() if self.copied_body is None else None
        with cython.critical_section(self):
            if self.copied_body is None:
                self.copied_body = copy
            return self.copied_body

    @property
    def view(self):
        with cython.critical_section(self):
            stored = self.stored_body
            body = self.copied_body if self.shared_body is None else <object>self.shared_body
        if stored is not None:
            raise ValueError(
                f"the body of message {self.id} was not loaded, since it is as large as "
                "stream_from: use Queue.read_body"
            )
        return memoryview(body)

    @property
    def size(self):
        cdef StoredBody stored = stored_body_of(self)
        return len(self.view) if stored is None else stored.size

    def drop_payload(self):
        Delivery.drop_payload(self)
        with cython.critical_section(self):
            self.shared_body = self.stored_body = None


cdef inline StoredBody stored_body_of(object delivery):
    if type(delivery) is not LargeDelivery:
        return None
    with cython.critical_section(delivery):
        return (<LargeDelivery>delivery).stored_body


cdef inline int fill_details(Delivery delivery, sq_delivery *source, Origin origin) except -1:
    """All but the body. The payload may be NULL."""
    cdef sq_bytes stored
    cdef size_t start = source.body_size if source.body == NULL else 0
    delivery.receipt = source.receipt
    delivery.enqueued = source.enqueued_at
    delivery.expires = source.expires_at
    delivery.due = source.due_at if source.is_delayed else 0
    delivery.published_priority = source.priority
    delivery.origin = origin
    if source.payload != NULL:
        stored = sq_payload_bytes(source.payload)
        if stored.size > start:
            delivery.envelope = (<const char *>stored.data)[start:stored.size]
    if source.history != NULL:
        stored = sq_payload_bytes(source.history)
        delivery.history = (<const char *>stored.data)[:stored.size]
    return 0


cdef Delivery wrap_delivery(sq_delivery *source, Origin origin, bint taken):
    """Takes the payload of a large message, and copies a small one so that it pins nothing."""
    cdef Delivery delivery
    if source.body_size >= SQ_SHARE_FROM or source.body != NULL:
        return wrap_large_delivery(source, origin, taken)
    delivery = Delivery.__new__(Delivery)
    fill_details(delivery, source, origin)
    delivery.taken = taken
    delivery.copied_body = PyBytes_FromStringAndSize(
        <const char *>sq_payload_bytes(source.payload).data, source.body_size
    )
    return delivery


cdef Delivery wrap_large_delivery(sq_delivery *source, Origin origin, bint taken):
    cdef LargeDelivery delivery = LargeDelivery.__new__(LargeDelivery)
    fill_details(delivery, source, origin)
    delivery.taken = taken
    if source.body != NULL:
        delivery.stored_body = StoredBody.__new__(StoredBody)
        delivery.stored_body.size = source.body_size
        delivery.stored_body.reader = source.body
        source.body = NULL
        return delivery
    delivery.shared_body = SharedBody.__new__(SharedBody)
    delivery.shared_body.size = source.body_size
    delivery.shared_body.payload = source.payload
    source.payload = NULL
    return delivery


cdef inline bint is_delivery(object value) noexcept:
    return type(value) is Delivery or type(value) is LargeDelivery


cdef inline tuple holder_key(Delivery delivery):
    return delivery.receipt.id, delivery.receipt.deliveries


def hold(Delivery delivery not None, window):
    """Has the window told when the delivery is settled, or its lease is extended, by any means."""
    with cython.critical_section(delivery):
        delivery.holder = window
    delivery.origin.holders_by_key()[holder_key(delivery)] = window


def let_go(Delivery delivery not None, heir=None):
    """Call after each `hold`. An `heir` lives as long as the delivery does."""
    delivery.origin.holders_by_key().pop(holder_key(delivery), None)
    if heir is not None:
        with cython.critical_section(delivery):
            delivery.holder = heir


def payload_size(Delivery delivery not None):
    with cython.critical_section(delivery):
        envelope, history = delivery.envelope, delivery.history
    return delivery.size + len(envelope or b"") + len(history or b"")


def identity(Delivery delivery not None):
    """Equal for all the deliveries of one message from one queue."""
    return delivery.origin, delivery.receipt.id


cdef Delivery bare_delivery(Origin origin, sq_receipt receipt, bint taken):
    cdef Delivery delivery = Delivery.__new__(Delivery)
    delivery.receipt, delivery.origin, delivery.taken = receipt, origin, taken
    delivery.copied_body = b""
    return delivery


def without_payload(Delivery delivery not None):
    """Another that can settle the same delivery."""
    return bare_delivery(delivery.origin, delivery.receipt, delivery.taken)


cdef void release_payloads(sq_delivery *delivery) noexcept:
    sq_payload_release(delivery.payload)
    sq_payload_release(delivery.history)
