# A store as its cluster sees it. spillq_replica.h describes each call.
#
# No field changes after __cinit__, and a store is freed only with its last reference. All else is
# under the store's own lock, so nothing here needs the GIL or a critical section.

cdef size_t LARGEST_PIECE = 256 << 10  # of the log, which is copied under the store's lock


@cython.no_gc
cdef class Replica:
    """What a leader and a follower have in common."""

    cdef sq_store *store
    cdef readonly str path

    cdef sq_store *handle(self) except NULL:
        if self.store == NULL:
            raise TypeError("a Replica is a LeaderReplica or a FollowerReplica")
        return self.store

    cdef int finish(self, sq_status status, sq_call *call) except -1:
        if end(status, call) == SQ_REFUSED:
            raise _errors.DamagedSourceError(call.message.decode("utf-8", "replace"))
        if status == SQ_NOT_FOUND:
            raise _errors.NotFoundError(call.message.decode("utf-8", "replace"))
        if status != SQ_OK:
            raise error_from(status, call, self.path, None)
        return 0

    def state(self, uint64_t past=0, double timeout=0):
        cdef sq_call call
        cdef sq_replica_state s
        cdef sq_store *store = self.handle()
        self.finish(sq_replica_await(store, past, llround(timeout * 1e6), &s, begin(&call)), &call)
        return _facts.ReplicaState(s.disk_id, s.epoch, s.end, s.confirmed, s.now, s.has_damage)

    def read(self, uint64_t position, uint64_t until):
        """The segment's start and capacity, and some of the bytes."""
        cdef sq_call call
        cdef sq_log_piece piece
        cdef sq_store *store = self.handle()
        cdef size_t size = min(until - position, LARGEST_PIECE)
        cdef bytes data = PyBytes_FromStringAndSize(NULL, size)
        cdef char *buffer = PyBytes_AS_STRING(data)
        self.finish(sq_replica_read(store, position, buffer, size, &piece, begin(&call)), &call)
        return piece.segment, piece.capacity, data[:piece.bytes.size]

    def keep(self, uint64_t position):
        cdef sq_call call
        cdef sq_store *store = self.handle()
        self.finish(sq_replica_keep(store, position, begin(&call)), &call)

    def begin_copy(self):
        """The root, the position at which the log goes on, and the size of each file."""
        cdef sq_call call
        cdef sq_copy_plan plan
        cdef sq_store *store = self.handle()
        self.finish(sq_replica_begin_copy(store, &plan, begin(&call)), &call)
        try:
            sizes = {}
            for i in range(plan.count):
                sizes[plan.parts[i].name.decode("ascii")] = plan.parts[i].size
            root = PyBytes_FromStringAndSize(<const char *>plan.root.data, plan.root.size)
            return root, plan.position, sizes
        finally:
            free(plan.memory)

    def end_copy(self):
        cdef sq_call call
        cdef sq_store *store = self.handle()
        sq_replica_end_copy(store, begin(&call))
        end(SQ_OK, &call)


@cython.final
@cython.no_gc
cdef class LeaderReplica(Replica):
    cdef Engine engine

    def __cinit__(self, Engine engine not None):
        if not engine.term:
            raise ValueError("the store was not opened as a leader")
        self.engine, self.store, self.path = engine, engine.store, engine.path

    def note(self, uint64_t position):
        cdef sq_call call
        self.finish(sq_leader_note(self.store, position, begin(&call)), &call)

    def sync(self, double timeout):
        """Returns whether all that has been done is confirmed."""
        cdef sq_call call
        cdef sq_bool done = False
        self.finish(sq_leader_sync(self.store, llround(timeout * 1e6), &done, begin(&call)), &call)
        return done

    def depose(self, str reason not None):
        cdef sq_call call
        cdef bytes encoded = reason.encode()
        cdef const char *text = encoded
        sq_leader_depose(self.store, text, begin(&call))
        end(SQ_OK, &call)


@cython.final
@cython.no_gc
cdef class FollowerReplica(Replica):
    def __cinit__(
        self, str path not None, uint64_t memory_budget, uint64_t segment_size,
        uint64_t new_disk_id=0,
    ):
        cdef sq_call call
        cdef sq_disk *disk
        cdef sq_config config = sq_config_default()
        cdef bytes encoded = os.fsencode(path)
        cdef const char *directory = encoded
        self.path = path
        config.memory_budget, config.segment_size = memory_budget, segment_size
        self.finish(sq_posix_disk_open(directory, &disk, begin(&call)), &call)
        self.finish(sq_follower_open(disk, &config, new_disk_id, &self.store, begin(&call)), &call)

    def __dealloc__(self):
        cdef sq_call call
        if self.store != NULL:
            end(sq_store_close(self.store, begin(&call)), &call)
            sq_store_free(self.store)

    def close(self):
        cdef sq_call call
        self.finish(sq_store_close(self.store, begin(&call)), &call)

    def cut(self, uint64_t position):
        cdef sq_call call
        self.finish(sq_follower_cut(self.store, position, begin(&call)), &call)

    def write(self, uint64_t segment, uint64_t capacity, uint64_t position, bytes data not None):
        cdef sq_call call
        cdef sq_log_piece piece = sq_log_piece(
            segment=segment, capacity=capacity, position=position,
            bytes=sq_bytes(PyBytes_AS_STRING(data), len(data)),
        )
        self.finish(sq_follower_write(self.store, &piece, begin(&call)), &call)

    def sync(self):
        cdef sq_call call
        self.finish(sq_follower_sync(self.store, begin(&call)), &call)

    def apply(self, uint64_t confirmed, int64_t now):
        cdef sq_call call
        self.finish(sq_follower_apply(self.store, confirmed, now, begin(&call)), &call)

    def begin_epoch(self, uint32_t epoch):
        cdef sq_call call
        self.finish(sq_follower_begin_epoch(self.store, epoch, begin(&call)), &call)


def finish_copy(str path not None, bytes root not None):
    cdef sq_call call
    cdef bytes encoded = os.fsencode(path)
    cdef const char *directory = encoded
    cdef sq_bytes span = sq_bytes(PyBytes_AS_STRING(root), len(root))
    cdef sq_status status = end(sq_replica_finish_copy(directory, span, begin(&call)), &call)
    if status != SQ_OK:
        raise error_from(status, &call, path, None)
