@cython.final
@cython.no_gc
cdef class Queue(QueueHandle):
    """A queue in a store. It keeps the store open, and may be used from any thread."""

    cdef object own_options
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

    @property
    def options(self):
        if not self.engine.is_shared:
            with cython.critical_section(self):
                return self.own_options
        self.engine.refresh()
        return self.origin.shared_options()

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

    @with_short_cut
    def enqueue(
        self, body, *, headers=None, properties=None, priority=0, ttl=None, delay=None, due_at=None,
        persistent=True, key=None, coalesce_key=None, dedup=None, timeout=None,
    ):
        """Adds a message, and returns its id, or None if `dedup` has dropped it.

        Only under overflow="block" does it wait.
        """
        return enqueue_one(
            self, body, headers, properties, priority, ttl, delay, due_at, persistent, key,
            coalesce_key, dedup, timeout,
        )

    def enqueue_many(
        self, bodies, *, headers=None, properties=None, priority=0, ttl=None, delay=None,
        due_at=None, persistent=True, dedup=None, timeout=None,
    ):
        """Adds all of the messages or none, and returns the range of their ids.

        A pair of a body and a dict gives that message options of its own. The ids are then a list.
        """
        return enqueue_batch(
            self, to_batch(bodies, "bodies"), headers, properties, priority, ttl, delay, due_at,
            persistent, dedup, timeout,
        )

    # ---- Consuming ----

    @with_short_cut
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

    @with_short_cut
    def ack(self, delivery):
        """Removes the message for good. Like each call below, it also takes an id."""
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
        delivery = to_delivery(self, delivery)
        read_receipt(self, delivery, &receipt)
        self.finish(sq_extend_lease(self.handle, receipt, micros, self.begin(&call)), &call)
        if (<Delivery>delivery).holder is not None:
            (<Delivery>delivery).tell_holder("extend", (micros / 1e6 or None,))

    # ---- Looking and clearing ----

    def peek(self, id=None, *, key=None):
        """The waiting message with this id or key, or else the one that a fetch would take.

        It is None if there is none. The message stays as it is.
        """
        cdef sq_digest digest
        cdef sq_bookmark start = sq_bookmark(0, 0, 0, False)
        if id is None and key is None:
            return look(self, &start)
        return peek_at(self, select(id, key, &digest))

    def browse(self, *, delayed=False):
        """Iterates over the ready messages in order, or the delayed ones, without taking them."""
        self.engine.check()
        return Browser(self, to_flag(delayed, "delayed"))

    def cancel(self, id=None, *, key=None):
        """Removes one ready or delayed message, and says whether it was there."""
        cdef sq_digest digest
        return cancel_one(self, select(id, key, &digest))

    def purge(self, *, delayed=False):
        """Removes the ready messages, or else the delayed ones, and returns how many."""
        cdef sq_call call
        cdef uint64_t removed = 0
        if to_flag(delayed, "delayed"):
            self.finish(sq_queue_purge_delayed(self.handle, &removed, begin(&call)), &call)
        else:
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
