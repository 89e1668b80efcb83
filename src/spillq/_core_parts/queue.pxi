# In place of an enqueue's timeout: it is first in line, or it will do its own waiting.
cdef object IN_TURN = object()
ON_A_LOOP = object()


@cython.final
@cython.no_gc
cdef class Queue:
    """A queue in a store. It keeps the store open, and may be used from any thread."""

    cdef sq_queue *handle  # the origin's
    cdef Engine engine
    cdef Origin origin
    cdef readonly object options
    cdef Hurry hurry
    cdef object strategy_owner
    cdef object __weakref__

    def __cinit__(self, token=None, engine=None):
        refuse_outsiders(token, "a Queue comes from Store.declare_queue()")
        self.engine = engine

    cdef inline int finish(self, sq_status status, sq_call *call) except -1:
        if needs_follow_up(status, call):
            return self.engine.follow_up(status, call, self.origin.name, self.hurry)
        return 0

    cdef inline sq_call *begin(self, sq_call *call) noexcept:
        return begin_in(call, self.hurry)

    @property
    def name(self):
        return self.origin.name

    def __repr__(self):
        return f"<spillq.Queue {self.name!r}>"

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
        self.engine.shared.configure(self.engine, self, options)

    # ---- Producing ----

    cdef inline uint64_t put(self, sq_messages *messages, object timeout) except? 0:
        """The first id, or 0 if they have to wait for their turn or for room."""
        cdef sq_call call
        cdef uint64_t first = 0
        cdef uint8_t verdict = SQ_ACCEPTED
        if timeout is not None and timeout is not IN_TURN and timeout is not ON_A_LOOP:
            to_micros(timeout, "timeout")
        if self.origin.blocks:
            if self.origin.line and timeout is not IN_TURN and messages.count > 0:
                return 0
            messages.will_retry = True
        self.finish(
            sq_enqueue(
                self.engine.store, &self.handle, 1, messages, &verdict, &first, self.begin(&call)
            ),
            &call,
        )
        if verdict <= SQ_COALESCED:
            return first
        self.origin.retry_after = call.retry_after
        if verdict == SQ_TOO_SLOW or not messages.will_retry:
            raise self.origin.refusal(verdict, call.retry_after)
        return 0

    cdef object wait_for_room(self, str method, what, dict message, count, size, timeout):
        """An attempt gives None if there is still no room."""
        if timeout is IN_TURN:
            return None
        attempt = operator.methodcaller(method, what, timeout=IN_TURN, **message)
        if self.hurry is not None or timeout is ON_A_LOOP:
            raise _errors.NoRoomError(attempt, count, size)
        return self.engine.shared.enqueue_in_turn(
            self.engine, self.origin, partial(attempt, self), count, size, timeout
        )

    def enqueue(
        self, body, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        persistent=True, coalesce_key=None, timeout=None,
    ):
        """Adds a message, and returns its id. Only under overflow="block" does it wait."""
        cdef sq_messages messages
        cdef sq_bytes span
        _body = hold_buffer(body, &span, "body")
        _envelope = describe_messages(
            &messages, headers, properties, priority, ttl, delay, persistent
        )
        _digest = None if coalesce_key is None else describe_key(&messages, coalesce_key)
        messages.bodies = &span
        messages.count = 1
        cdef uint64_t id = self.put(&messages, timeout)
        if id != 0:
            return id
        message = dict(
            headers=headers, properties=properties, priority=priority, ttl=ttl, delay=delay,
            persistent=persistent, coalesce_key=coalesce_key,
        )
        return self.wait_for_room("enqueue", body, message, 1, span.size, timeout)

    cdef inline object enqueue_plainly(self, body):
        """With no options. The id, or None if it has to wait."""
        cdef sq_call call
        cdef sq_bytes span
        cdef uint64_t id = 0
        cdef uint8_t verdict = SQ_ACCEPTED
        cdef sq_messages messages = sq_messages(
            &span, 1, sq_bytes(NULL, 0), SQ_NEVER, 0, NULL, 0, True, False, False
        )
        if type(body) is not bytes or self.origin.blocks:
            _body = hold_buffer(body, &span, "body")
            return self.put(&messages, None) or None
        span = span_of(<bytes>body)
        self.finish(
            sq_enqueue(
                self.engine.store, &self.handle, 1, &messages, &verdict, &id, self.begin(&call)
            ),
            &call,
        )
        if verdict != SQ_ACCEPTED:
            raise self.origin.refusal(verdict, call.retry_after)
        return id

    def enqueue_many(
        self, bodies, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        persistent=True, timeout=None,
    ):
        """Adds all of the messages or none, and returns the range of their ids."""
        cdef sq_messages messages
        cdef tuple batch = to_batch(bodies, "bodies")
        cdef size_t count = len(batch), i
        cdef list views = []
        cdef uint64_t first, size = 0
        _envelope = describe_messages(
            &messages, headers, properties, priority, ttl, delay, persistent
        )
        cdef sq_bytes *spans = <sq_bytes *>allocate(count, sizeof(sq_bytes))
        try:
            for i in range(count):
                body = batch[i]
                holder = hold_buffer(body, &spans[i], "each body")
                if holder is not body:
                    views.append(holder)
                size += spans[i].size
            messages.bodies = spans
            messages.count = count
            first = self.put(&messages, timeout)
        finally:
            PyMem_Free(spans)
        if first != 0:
            return range(first, first + count)
        message = dict(
            headers=headers, properties=properties, priority=priority, ttl=ttl, delay=delay,
            persistent=persistent,
        )
        return self.wait_for_room("enqueue_many", batch, message, count, size, timeout)

    # ---- Consuming ----

    cdef inline int take_now(self, sq_deliveries *taken, sq_fetch_limits *limits) except -1:
        cdef sq_call call
        cdef sq_status status = sq_fetch(self.handle, limits, taken, self.begin(&call))
        return self.follow_up_fetch(status, &call, taken) if needs_follow_up(status, &call) else 0

    cdef inline int take(self, sq_deliveries *taken, sq_fetch_limits *limits, timeout) except -1:
        cdef Wait wait = to_wait(timeout)
        self.take_now(taken, limits)
        if taken.count == 0 and limits.count > 0 and wait.left > 0:
            self.wait_and_take(taken, limits, &wait)
        return 0

    cdef int wait_and_take(
        self, sq_deliveries *taken, sq_fetch_limits *limits, Wait *wait
    ) except -1:
        """The demand lasts over all the slices, so that no message can slip in between two."""
        cdef Demand demand = new_demand(self.engine, &self.handle, 1, limits.count, None)
        limits.demand = demand.handle
        try:
            while True:
                sq_deliveries_free(taken)
                limits.timeout = next_slice(wait)
                self.take_now(taken, limits)
                if taken.count > 0 or not keep_waiting(wait):
                    return demand.shut(None)
        except BaseException:
            self.take_back(taken)
            demand.shut(None)
            raise

    cdef void take_back(self, sq_deliveries *taken) noexcept:
        cdef sq_call call
        cdef size_t i
        for i in reversed(range(taken.count)):
            receipt = &taken.items[i].receipt
            end(sq_settle(self.handle, SQ_TAKE_BACK, receipt, 1, begin(&call)), &call)
        sq_deliveries_free(taken)

    cdef int follow_up_fetch(self, sq_status status, sq_call *call, sq_deliveries *taken) except -1:
        """If Ctrl-C comes while its dead letters are routed, what it took is ready again."""
        try:
            return self.engine.follow_up(status, call, self.origin.name, self.hurry)
        except BaseException:
            self.take_back(taken)
            raise

    def fetch(self, timeout=0, *, lease=None):
        """Takes the next ready message, which becomes unacked; None if there is none in time."""
        return self.take_one(timeout, lease)

    cdef inline object fetch_plainly(self):
        return self.take_one(ZERO, None)

    cdef inline object only_delivery(self, sq_deliveries *taken):
        try:
            return wrap_delivery(taken.items, self.origin, True) if taken.count > 0 else None
        finally:
            sq_deliveries_free(taken)

    cdef inline object take_one(self, timeout, lease):
        cdef sq_deliveries taken
        cdef sq_fetch_limits limits = sq_fetch_limits(1, UINT64_MAX, 0, to_lease(lease), 0, NULL)
        self.take(&taken, &limits, timeout)
        return self.only_delivery(&taken)

    def fetch_many(self, count, timeout=0, max_bytes=None, *, lease=None, stream_from=None):
        """Takes up to `count` messages, waiting only for the first.

        `max_bytes` bounds the total of their bodies, but the first is taken whatever its size.
        A body of `stream_from` bytes or more is checked but not loaded: use `read_body`.
        """
        cdef sq_deliveries taken
        cdef size_t i
        cdef sq_fetch_limits limits = sq_fetch_limits(
            min(to_count(count, "count"), SIZE_MAX), to_limit(max_bytes, "max_bytes"), 0,
            to_lease(lease), 0, NULL,
        )
        if stream_from is not None:
            limits.stream_from = max(1, to_count(stream_from, "stream_from"))
        self.take(&taken, &limits, timeout)
        try:
            return [wrap_delivery(&taken.items[i], self.origin, True) for i in range(taken.count)]
        finally:
            sq_deliveries_free(&taken)

    def read_body(self, delivery, offset, size):
        """Up to `size` bytes of the delivery's body, from `offset` on."""
        cdef sq_call call
        cdef uint64_t start = to_count(offset, "offset"), most = to_count(size, "size")
        if not is_delivery(delivery):
            raise TypeError(f"expected a Delivery, not {type_of(delivery)}")
        if (<Delivery>delivery).origin is not self.origin:
            self.refuse(delivery)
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
        return new_demand(self.engine, &self.handle, 1, to_count(room, "room"), self.hurry)

    # ---- Settling ----

    cdef inline int read_receipt(self, object delivery, sq_receipt *receipt) except -1:
        if not is_delivery(delivery):
            raise TypeError(f"expected a Delivery, not {type_of(delivery)}")
        if (<Delivery>delivery).origin is not self.origin or not (<Delivery>delivery).taken:
            self.refuse(delivery)
        receipt[0] = (<Delivery>delivery).receipt
        return 0

    cdef int refuse(self, Delivery delivery) except -1:
        self.engine.check()
        if delivery.queue_name() != self.name:
            raise ValueError(
                f"message {delivery.id} came from queue {delivery.queue_name()!r}, "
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
        self.finish(sq_settle(self.handle, how, &receipt, 1, self.begin(&call)), &call)
        return (<Delivery>delivery).settled()

    cdef int settle_many(self, sq_settlement how, object deliveries, int64_t delay) except -1:
        cdef sq_call call
        cdef tuple batch = to_batch(deliveries, "deliveries")
        cdef size_t count = len(batch), i
        cdef sq_receipt *receipts = <sq_receipt *>allocate(count, sizeof(sq_receipt))
        try:
            for i in range(count):
                self.read_receipt(batch[i], &receipts[i])
            if delay > 0:
                status = sq_requeue_later(self.handle, receipts, count, delay, self.begin(&call))
            else:
                status = sq_settle(self.handle, how, receipts, count, self.begin(&call))
            self.finish(status, &call)
        finally:
            PyMem_Free(receipts)
        for i in range(count):
            (<Delivery>batch[i]).settled()
        return 0

    def ack(self, delivery):
        """Removes the message for good."""
        self.settle(SQ_ACK, delivery)

    def ack_many(self, deliveries):
        """Removes all of the messages, or none if any delivery is stale."""
        self.settle_many(SQ_ACK, deliveries, 0)

    def requeue(self, delivery, *, delay=None):
        """Makes the message ready again, in its original position and with its deadline."""
        if delay is None:
            self.settle(SQ_REQUEUE, delivery)
        else:
            self.settle_many(SQ_REQUEUE, (delivery,), to_delay(delay))

    def requeue_many(self, deliveries, *, delay=None):
        """Requeues all of the messages, or none if any delivery is stale."""
        self.settle_many(SQ_REQUEUE, deliveries, to_delay(delay))

    def reject(self, delivery):
        """Dead-letters the message, or drops it if the queue has no dead-letter exchange."""
        self.settle(SQ_REJECT, delivery)

    def _take_back(self, deliveries):
        """Requeues deliveries that no caller has seen, without counting them."""
        self.settle_many(SQ_TAKE_BACK, deliveries, 0)

    def extend_lease(self, delivery, lease):
        """Has the delivery's lease end so long from now, or never if `lease` is None."""
        cdef sq_call call
        cdef sq_receipt receipt
        cdef int64_t micros = to_lease(lease)
        self.read_receipt(delivery, &receipt)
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
        return sweep_in_slices(self.engine, self, to_limit(limit, "limit"))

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
