cdef uint64_t SWEEP_SLICE = 1 << 16  # messages between checks for signals


@cython.final
@cython.no_gc
cdef class Engine:
    """An open store of the core. It closes when its Store and all of its queues are gone."""

    cdef sq_store *store
    cdef ManualClock clock
    cdef readonly str path
    cdef bint background
    cdef dict strategy_tables  # which must outlive the store
    cdef object __weakref__

    def __cinit__(
        self, str path not None, *, bint sync_always, bint map_ring, uint64_t memory_budget,
        uint64_t segment_size, uint64_t ring_size, uint64_t disk_limit, uint64_t min_free_disk,
        ManualClock clock, bint background,
    ):
        cdef sq_call call
        cdef sq_disk *disk
        cdef sq_config config = sq_config_default()
        cdef bytes encoded = os.fsencode(path)
        cdef const char *directory = encoded
        self.path = path
        self.clock = clock
        self.strategy_tables = {}
        config.threads = self.background = background
        config.sync_always = sync_always
        config.map_ring = map_ring
        config.memory_budget = memory_budget
        config.segment_size = segment_size
        config.ring_size = ring_size
        config.disk_limit = disk_limit
        config.min_free_disk = min_free_disk
        config.store_id = int.from_bytes(os.urandom(8), "little")
        config.manual_clock = NULL if clock is None else &clock.micros
        self.finish(sq_posix_disk_open(directory, &disk, begin(&call)), &call)
        self.finish(sq_store_open(disk, &config, &self.store, begin(&call)), &call)

    def __dealloc__(self):
        try:
            if self.store != NULL:
                self.shut()
        finally:
            sq_store_free(self.store)

    cdef inline int finish(self, sq_status status, sq_call *call) except -1:
        if end(status, call) != SQ_OK:
            raise error_from(status, call, self.path, None)
        return 0

    cdef int shut(self) except -1:
        cdef sq_call call
        return self.finish(sq_store_close(self.store, begin(&call)), &call)

    def close(self):
        self.shut()

    def check(self):
        """Raises if the store takes no calls."""
        cdef sq_call call
        self.finish(sq_store_check(self.store, begin(&call)), &call)

    def sync(self):
        cdef sq_call call
        self.finish(sq_store_sync(self.store, begin(&call)), &call)

    def confirmed(self):
        cdef sq_call call
        cdef uint64_t highest = 0
        self.finish(sq_store_confirmed(self.store, &highest, begin(&call)), &call)
        return highest

    def wait_confirmed(self, id, timeout):
        cdef sq_call call
        cdef sq_bool confirmed = False
        cdef uint64_t wanted = to_count(id, "id")
        cdef Wait wait = to_wait(timeout)
        while True:
            self.finish(
                sq_store_wait_confirmed(
                    self.store, wanted, next_slice(&wait), &confirmed, begin(&call)
                ),
                &call,
            )
            if confirmed or not keep_waiting(&wait):
                return confirmed

    def sweep(self, limit):
        cdef sq_call call
        cdef sq_bool worked = not self.background
        expired = sweep_in_slices(self, None, to_limit(limit, "limit"))
        while worked:
            self.finish(sq_store_step(self.store, False, &worked, begin(&call)), &call)
            PyErr_CheckSignals()
        return expired

    def compact(self):
        cdef sq_call call
        cdef sq_compaction progress = sq_compaction(0, 0)
        cdef sq_bool done = False
        while not done:
            self.finish(sq_store_compact(self.store, &progress, &done, begin(&call)), &call)
            PyErr_CheckSignals()

    def backup(self, str path not None):
        cdef sq_call call
        cdef sq_disk *target
        cdef sq_backup *backup = NULL
        cdef sq_bool done = False
        cdef bytes encoded = os.fsencode(path)
        cdef const char *directory = encoded
        cdef sq_status status = end(sq_posix_disk_open(directory, &target, begin(&call)), &call)
        if status != SQ_OK:
            raise error_from(status, &call, path, None)
        self.finish(sq_backup_begin(self.store, target, &backup, begin(&call)), &call)
        try:
            while not done:
                PyErr_CheckSignals()
                status = end(sq_backup_step(backup, &done, begin(&call)), &call)
                if status != SQ_OK:
                    where = path if status == SQ_IO or status == SQ_DISK_FULL else self.path
                    raise error_from(status, &call, where, None)
        finally:
            sq_backup_end(backup, begin(&call))
            end(SQ_OK, &call)

    def stats(self):
        cdef sq_call call
        cdef sq_store_stats stats
        self.finish(sq_store_get_stats(self.store, &stats, begin(&call)), &call)
        cdef dict figures = stats
        figures["background_error"] = stats.background_error.decode("utf-8", "replace") or None
        return StoreStats(**figures)

    def fanout(self, queues, body, headers, properties, priority, ttl, persistent):
        cdef sq_call call
        cdef sq_messages messages
        cdef sq_bytes span
        cdef uint64_t first = 0
        cdef list targets = self.distinct_queues(queues)
        cdef size_t count = len(targets), i
        _body = hold_buffer(body, &span, "body")
        _envelope = describe_messages(&messages, headers, properties, priority, ttl, persistent)
        messages.bodies = &span
        messages.count = 1
        cdef sq_queue **handles = <sq_queue **>allocate(count, sizeof(sq_queue *))
        try:
            for i in range(count):
                handles[i] = (<Queue>targets[i]).handle
            self.finish(
                sq_enqueue(self.store, handles, count, &messages, &first, begin(&call)), &call
            )
        finally:
            PyMem_Free(handles)
        return Outcome(first, count)

    cdef list distinct_queues(self, object queues):
        cdef tuple batch = to_batch(queues, "queues")
        for queue in batch:
            if not isinstance(queue, Queue):
                raise TypeError(f"queues must hold Queue objects, not {type_of(queue)}")
            if (<Queue>queue).engine is not self:
                raise ValueError(f"queue {queue.name!r} belongs to another store")
        return list(dict.fromkeys(batch))

    # These change `registry` themselves, so that Ctrl-C cannot come between it and the store.

    def load_queues(self, dict registry not None, decode):
        """`decode` turns a stored definition into the name, options and policy of its queue."""
        cdef sq_call call
        cdef sq_payload *definition = NULL
        cdef sq_queue *previous = NULL
        cdef sq_bytes span
        cdef Queue queue
        while True:
            queue = Queue(MADE_BY_SPILLQ, self)
            self.finish(
                sq_queue_next(self.store, previous, &queue.handle, &definition, begin(&call)),
                &call,
            )
            if queue.handle == NULL:
                return
            span = sq_payload_bytes(definition)
            try:
                stored = (<const char *>span.data)[:span.size]
            finally:
                sq_payload_release(definition)
            name, options, policy = decode(stored)
            if name in registry:
                raise _errors.CorruptionError(f"Store {self.path!r} has two queues {name!r}.")
            queue.register(registry, name, options, policy)
            previous = queue.handle

    def create_queue(
        self, dict registry not None, str name not None, options, policy, bint durable,
        bytes definition not None,
    ):
        cdef sq_call call
        cdef sq_bytes span = sq_bytes(PyBytes_AS_STRING(definition), len(definition))
        cdef Queue queue = Queue(MADE_BY_SPILLQ, self)
        self.finish(sq_queue_create(self.store, durable, span, &queue.handle, begin(&call)), &call)
        queue.register(registry, name, options, policy)
        return queue

    def switch_paging(self, Queue queue not None, paging, options, bytes definition):
        """`paging` is as in a policy, or False to leave it. `definition` may be None likewise."""
        cdef sq_call call
        cdef sq_bytes span
        if paging is not False:
            page_by(queue, paging)
        queue.options = options
        if definition is not None:
            span = sq_bytes(PyBytes_AS_STRING(definition), len(definition))
            queue.finish(sq_queue_redefine(queue.handle, span, begin(&call)), &call)

    def delete_queue(self, dict registry not None, Queue queue not None):
        cdef sq_call call
        cdef uint64_t removed = 0
        queue.finish(sq_queue_delete(queue.handle, &removed, begin(&call)), &call)
        del registry[queue.origin.name]
        return removed


cdef object sweep_in_slices(Engine engine, Queue queue, uint64_t limit):
    cdef sq_call call
    cdef uint64_t total = 0, asked, expired = 0
    while True:
        asked = min(limit - total, SWEEP_SLICE)
        if queue is None:
            engine.finish(sq_store_sweep(engine.store, asked, &expired, begin(&call)), &call)
        else:
            queue.finish(sq_queue_sweep(queue.handle, asked, &expired, begin(&call)), &call)
        total += expired
        if expired < asked or total == limit:
            return total
        PyErr_CheckSignals()
