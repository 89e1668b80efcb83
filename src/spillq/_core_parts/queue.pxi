@cython.final
@cython.no_gc
cdef class Queue:
    """A queue in a store. It keeps the store open, and may be used from any thread."""

    cdef sq_queue *handle
    cdef Engine engine
    cdef Origin origin
    cdef readonly object options
    cdef object strategy_owner
    cdef object __weakref__

    def __cinit__(self, token=None, engine=None):
        refuse_outsiders(token, "a Queue comes from Store.declare_queue()")
        self.engine = engine
        self.origin = Origin()

    def __dealloc__(self):
        sq_queue_release(self.handle)

    cdef inline int finish(self, sq_status status, sq_call *call) except -1:
        if end(status, call) != SQ_OK:
            raise error_from(status, call, self.engine.path, self.origin.name)
        return 0

    cdef int register(self, dict registry, str name, object options, object policy) except -1:
        cdef sq_call call
        cdef sq_policy rules
        message_ttl, rules.expire_at_head_only, paging = policy
        rules.message_ttl = SQ_NEVER if message_ttl is None else message_ttl
        self.origin.name = name
        self.options = options
        self.finish(sq_queue_set_policy(self.handle, rules, begin(&call)), &call)
        registry[name] = self
        if paging is not None:
            page_by(self, paging)
        return 0

    @property
    def name(self):
        return self.origin.name

    def __repr__(self):
        return f"<spillq.Queue {self.name!r}>"

    def __len__(self):
        cdef sq_call call
        cdef uint64_t ready = 0
        self.finish(sq_queue_length(self.handle, &ready, begin(&call)), &call)
        return ready

    # ---- Producing ----

    cdef inline uint64_t put(self, sq_messages *messages) except 0:
        cdef sq_call call
        cdef uint64_t first = 0
        self.finish(
            sq_enqueue(self.engine.store, &self.handle, 1, messages, &first, begin(&call)), &call
        )
        return first

    def enqueue(
        self, body, *, headers=None, properties=None, priority=0, ttl=None, persistent=True
    ):
        """Adds a message, and returns its id."""
        cdef sq_messages messages
        cdef sq_bytes span
        _body = hold_buffer(body, &span, "body")
        _envelope = describe_messages(&messages, headers, properties, priority, ttl, persistent)
        messages.bodies = &span
        messages.count = 1
        return self.put(&messages)

    def enqueue_many(
        self, bodies, *, headers=None, properties=None, priority=0, ttl=None, persistent=True
    ):
        """Adds all of the messages or none, and returns the range of their ids."""
        cdef sq_messages messages
        cdef tuple batch = to_batch(bodies, "bodies")
        cdef size_t count = len(batch), i
        cdef list views = []
        cdef uint64_t first
        _envelope = describe_messages(&messages, headers, properties, priority, ttl, persistent)
        cdef sq_bytes *spans = <sq_bytes *>allocate(count, sizeof(sq_bytes))
        try:
            for i in range(count):
                body = batch[i]
                holder = hold_buffer(body, &spans[i], "each body")
                if holder is not body:
                    views.append(holder)
            messages.bodies = spans
            messages.count = count
            first = self.put(&messages)
        finally:
            PyMem_Free(spans)
        return range(first, first + count)

    # ---- Consuming ----

    cdef inline int take(
        self, sq_deliveries *taken, size_t count, uint64_t body_bytes, object timeout
    ) except -1:
        cdef sq_call call
        cdef Wait wait = to_wait(timeout)
        cdef sq_fetch_limits limits = sq_fetch_limits(count, body_bytes, 0)
        while True:
            limits.timeout = next_slice(&wait)
            self.finish(sq_fetch(self.handle, &limits, taken, begin(&call)), &call)
            if taken.count > 0 or count == 0:
                return 0
            sq_deliveries_free(taken)
            if not keep_waiting(&wait):
                return 0

    def fetch(self, timeout=0):
        """Takes the next ready message, which becomes unacked; None if there is none in time."""
        cdef sq_deliveries taken
        self.take(&taken, 1, UINT64_MAX, timeout)
        try:
            return wrap_delivery(taken.items, self.origin, True) if taken.count > 0 else None
        finally:
            sq_deliveries_free(&taken)

    def fetch_many(self, count, timeout=0, max_bytes=None):
        """Takes up to `count` messages, waiting only for the first.

        `max_bytes` bounds the total of their bodies, but the first is taken whatever its size.
        """
        cdef sq_deliveries taken
        cdef size_t i
        self.take(
            &taken, min(to_count(count, "count"), SIZE_MAX), to_limit(max_bytes, "max_bytes"),
            timeout,
        )
        try:
            return [wrap_delivery(&taken.items[i], self.origin, True) for i in range(taken.count)]
        finally:
            sq_deliveries_free(&taken)

    # ---- Settling ----

    cdef inline int read_receipt(self, object delivery, sq_receipt *receipt) except -1:
        if type(delivery) is not Delivery:
            raise TypeError(f"expected a Delivery, not {type_of(delivery)}")
        if (<Delivery>delivery).origin is not self.origin or not (<Delivery>delivery).taken:
            self.refuse(delivery)
        receipt[0] = (<Delivery>delivery).receipt
        return 0

    cdef int refuse(self, Delivery delivery) except -1:
        self.engine.check()
        if delivery.routing_key != self.name:
            raise ValueError(
                f"message {delivery.id} came from queue {delivery.routing_key!r}, "
                f"not {self.name!r}: settle it there"
            )
        cause = (
            "was only looked at"
            if delivery.origin is self.origin
            else "came from an earlier queue of this name, or from another open of a store"
        )
        raise _errors.StaleDeliveryError(
            f"Queue {self.name!r}: message {delivery.id} {cause}. Fetch it to settle it."
        )

    cdef inline int settle(self, sq_settlement how, object delivery) except -1:
        cdef sq_call call
        cdef sq_receipt receipt
        self.read_receipt(delivery, &receipt)
        return self.finish(sq_settle(self.handle, how, &receipt, 1, begin(&call)), &call)

    cdef int settle_many(self, sq_settlement how, object deliveries) except -1:
        cdef sq_call call
        cdef tuple batch = to_batch(deliveries, "deliveries")
        cdef size_t count = len(batch), i
        cdef sq_receipt *receipts = <sq_receipt *>allocate(count, sizeof(sq_receipt))
        try:
            for i in range(count):
                self.read_receipt(batch[i], &receipts[i])
            return self.finish(sq_settle(self.handle, how, receipts, count, begin(&call)), &call)
        finally:
            PyMem_Free(receipts)

    def ack(self, delivery):
        """Removes the message for good."""
        self.settle(SQ_ACK, delivery)

    def ack_many(self, deliveries):
        """Removes all of the messages, or none if any delivery is stale."""
        self.settle_many(SQ_ACK, deliveries)

    def requeue(self, delivery):
        """Makes the message ready again, in its original position and with its deadline."""
        self.settle(SQ_REQUEUE, delivery)

    def requeue_many(self, deliveries):
        """Requeues all of the messages, or none if any delivery is stale."""
        self.settle_many(SQ_REQUEUE, deliveries)

    def reject(self, delivery):
        """Drops the message."""
        self.settle(SQ_REJECT, delivery)

    # ---- Looking and clearing ----

    cdef object look(self, sq_bookmark *bookmark):
        cdef sq_call call
        cdef sq_delivery found
        self.finish(sq_browse(self.handle, bookmark, &found, begin(&call)), &call)
        try:
            return None if found.payload == NULL else wrap_delivery(&found, self.origin, False)
        finally:
            sq_payload_release(found.payload)

    def peek(self):
        """The message that a fetch would take, or None. It stays ready."""
        cdef sq_bookmark start = sq_bookmark(0, 0, 0)
        return self.look(&start)

    def browse(self):
        """Iterates over the ready messages in order, without taking them."""
        self.engine.check()
        return Browser(self)

    def cancel(self, id):
        """Removes one ready message, and says whether it was there."""
        cdef sq_call call
        cdef sq_bool removed = False
        cdef uint64_t wanted = to_count(id, "id")
        self.finish(sq_cancel(self.handle, wanted, &removed, begin(&call)), &call)
        return removed

    def purge(self):
        """Removes the ready messages, and returns how many. Unacked ones stay."""
        cdef sq_call call
        cdef uint64_t removed = 0
        self.finish(sq_queue_purge(self.handle, &removed, begin(&call)), &call)
        return removed

    def sweep(self, limit=None):
        """Expires up to `limit` of the ready messages that are due, and returns how many."""
        return sweep_in_slices(self.engine, self, to_limit(limit, "limit"))

    def stats(self):
        cdef sq_call call
        cdef sq_queue_stats stats
        self.finish(sq_queue_get_stats(self.handle, &stats, begin(&call)), &call)
        cdef dict figures = stats
        figures["oldest_age"] = None if stats.oldest_age < 0 else stats.oldest_age / 1e6
        describe_paging(&stats, figures)
        return QueueStats(**figures)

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
