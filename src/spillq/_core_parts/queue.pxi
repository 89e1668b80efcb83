@cython.final
@cython.no_gc
cdef class Queue(QueueHandle):
    """A queue in a store. It keeps the store open, and may be used from any thread."""

    cdef readonly object options
    cdef object strategy_owner
    cdef object __weakref__

    def __cinit__(self, token=None, engine=None):
        refuse_outsiders(token, "a Queue comes from Store.declare_queue()")
        self.engine = engine

    @property
    def name(self):
        return self.origin.name

    @property
    def namespace(self):
        return self.origin.namespace

    def __repr__(self):
        return f"<spillq.Queue {self.origin.quoted}>"

    def __len__(self):
        cdef sq_call call
        cdef uint64_t ready = 0, reserved = 0
        self.finish(sq_queue_length(self.handle, &ready, &reserved, self.begin(&call)), &call)
        return ready

    def _has_message(self):
        """Whether a fetch would find one, ready or reserved."""
        cdef sq_call call
        cdef uint64_t ready = 0, reserved = 0
        self.finish(sq_queue_length(self.handle, &ready, &reserved, self.begin(&call)), &call)
        return ready + reserved > 0

    def configure(self, **options):
        """Changes the options that are named, and keeps the rest."""
        self.engine.policies.configure(self.engine, self, options)

    # ---- Producing ----

    def enqueue(
        self, body, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        persistent=True, coalesce_key=None, timeout=None,
    ):
        """Adds a message, and returns its id. Only under overflow="block" does it wait."""
        return enqueue_one(
            self, body, headers, properties, priority, ttl, delay, persistent, coalesce_key, timeout
        )

    def enqueue_many(
        self, bodies, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        persistent=True, timeout=None,
    ):
        """Adds all of the messages or none, and returns the range of their ids."""
        return enqueue_batch(
            self, to_batch(bodies, "bodies"), headers, properties, priority, ttl, delay, persistent,
            timeout,
        )

    # ---- Consuming ----

    def fetch(self, timeout=0, *, lease=None):
        """Takes the next ready message, which becomes unacked; None if there is none in time."""
        return fetch_one(self, timeout, lease)

    def fetch_many(self, count, timeout=0, max_bytes=None, *, lease=None, stream_from=None):
        """Takes up to `count` messages, waiting only for the first.

        `max_bytes` bounds the total of their bodies, but the first is taken whatever its size.
        A body of `stream_from` bytes or more is checked but not loaded: use `read_body`.
        """
        return fetch_batch(self, count, timeout, max_bytes, lease, stream_from)

    def read_body(self, delivery, offset, size):
        """Up to `size` bytes of the delivery's body, from `offset` on."""
        cdef sq_call call
        cdef uint64_t start = to_count(offset, "offset"), most = to_count(size, "size")
        if not is_delivery(delivery):
            raise TypeError(f"expected a Delivery, not {type_of(delivery)}")
        if (<Delivery>delivery).origin is not self.origin:
            refuse_delivery(self, delivery)
        start = min(start, <uint64_t>delivery.size)
        most = min(most, <uint64_t>delivery.size - start)
        cdef StoredBody stored = stored_body_of(delivery)  # which another thread may drop
        if stored is None:
            return delivery.view[start:start + most].tobytes()
        cdef bytes piece = PyBytes_FromStringAndSize(NULL, most)
        cdef char *data = PyBytes_AS_STRING(piece)
        self.finish(
            sq_read_body(self.engine.store, stored.reader, start, data, most, self.begin(&call)),
            &call,
        )
        return piece

    def demand(self, room=0):
        """Says that a consumer has room, for a broker that does not wait inside a fetch."""
        len(self)  # which raises if the queue has been deleted
        return new_demand(self.engine, &self.handle, 1, to_count(room, "room"), self.non_blocking)

    # ---- Settling ----

    def ack(self, delivery):
        """Removes the message for good."""
        settle(self, SQ_ACK, delivery)

    def ack_many(self, deliveries):
        """Removes all of the messages, or none if any delivery is stale."""
        settle_many(self, SQ_ACK, deliveries, 0)

    def requeue(self, delivery, *, delay=None):
        """Makes the message ready again, in its original position and with its deadline."""
        if delay is None:
            settle(self, SQ_REQUEUE, delivery)
        else:
            settle_many(self, SQ_REQUEUE, (delivery,), to_delay(delay))

    def requeue_many(self, deliveries, *, delay=None):
        """Requeues all of the messages, or none if any delivery is stale."""
        settle_many(self, SQ_REQUEUE, deliveries, to_delay(delay))

    def reject(self, delivery):
        """Dead-letters the message, or drops it if the queue has no dead-letter exchange."""
        settle(self, SQ_REJECT, delivery)

    def _take_back(self, deliveries):
        """Requeues deliveries that no caller has seen, without counting them."""
        settle_many(self, SQ_TAKE_BACK, deliveries, 0)

    def extend_lease(self, delivery, lease):
        """Has the delivery's lease end so long from now, or never if `lease` is None."""
        cdef sq_call call
        cdef sq_receipt receipt
        cdef int64_t micros = to_lease(lease)
        read_receipt(self, delivery, &receipt)
        self.finish(sq_extend_lease(self.handle, receipt, micros, self.begin(&call)), &call)
        if (<Delivery>delivery).holder is not None:
            (<Delivery>delivery).tell_holder("extend", (micros / 1e6 or None,))

    # ---- Looking and clearing ----

    cdef object look(self, sq_bookmark *bookmark):
        cdef sq_call call
        cdef sq_delivery found
        self.finish(sq_browse(self.handle, bookmark, &found, begin(&call)), &call)
        try:
            return None if found.payload == NULL else wrap_delivery(&found, self.origin, False)
        finally:
            release_payloads(&found)

    def peek(self):
        """The message that a fetch would take, or None. It stays ready."""
        cdef sq_bookmark start = sq_bookmark(0, 0, 0)
        return self.look(&start)

    def browse(self):
        """Iterates over the ready messages in order, without taking them."""
        self.engine.check()
        return Browser(self)

    def cancel(self, id):
        """Removes one ready or delayed message, and says whether it was there."""
        cdef sq_call call
        cdef sq_bool removed = False
        cdef uint64_t wanted = to_count(id, "id")
        self.finish(sq_cancel(self.handle, wanted, &removed, begin(&call)), &call)
        return removed

    def purge(self):
        """Removes the ready messages, and returns how many. Unacked and delayed ones stay."""
        cdef sq_call call
        cdef uint64_t removed = 0
        self.finish(sq_queue_purge(self.handle, &removed, begin(&call)), &call)
        return removed

    def sweep(self, limit=None):
        """Expires up to `limit` of the ready messages that are due, and returns how many."""
        return sweep_in_slices(self.engine, self.origin, to_limit(limit, "limit"))

    def stats(self):
        cdef sq_call call
        cdef sq_queue_stats stats
        self.finish(sq_queue_get_stats(self.handle, &stats, begin(&call)), &call)
        return describe_queue(&stats, self.origin)

    # ---- Paging ----

    def set_ram_target(self, count):
        """Pins how many bodies may stay in RAM; None is unlimited. Under v2 it does nothing."""
        cdef sq_call call
        cdef uint64_t target = to_limit(count, "count")
        self.finish(sq_queue_pin_ram_target(self.handle, target, begin(&call)), &call)

    def page_out(self):
        """Pages out until one more pass would change nothing. Under v2 it does nothing."""
        cdef sq_call call
        self.finish(sq_queue_page_out(self.handle, begin(&call)), &call)


@cython.final
@cython.no_gc
@cython.internal
cdef class Browser:
    """Not a generator, so that it can go on after it has reported a damaged message."""

    cdef Queue queue
    cdef sq_bookmark bookmark

    def __cinit__(self, Queue queue not None):
        self.queue = queue

    def __iter__(self):
        return self

    def __next__(self):
        delivery = self.queue.look(&self.bookmark)
        if delivery is None:
            raise StopIteration
        return delivery
