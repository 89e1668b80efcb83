cdef uint64_t SWEEP_SLICE = 1 << 16  # messages between checks for signals
cdef dict ROLES = {"member": SQ_AS_MEMBER, "guest": SQ_AS_GUEST, "server": SQ_AS_SERVER}


@cython.final
@cython.no_gc
cdef class Engine:
    """An open store of the core. It closes when its Store and all of its queues are gone."""

    cdef sq_store *store
    cdef sq_clock clock
    cdef ManualClock manual_clock  # which `clock` points into
    cdef readonly str path
    cdef readonly bint background, sync_always
    cdef readonly bint has_timer
    cdef uint64_t returned  # messages that were published to no queue
    cdef double blocked_seconds  # by producers, in all
    cdef readonly uint64_t deletions  # of queues
    cdef dict origins  # by number
    cdef set watches  # that the core may be pointing at
    cdef readonly Router router  # of the default namespace, which must outlive the store
    cdef dict letter_routers  # that the core points at, by the number of the queue
    # What a Queue leaves to Python: see Policies in the stub. It may not lead back here.
    cdef public object policies
    cdef dict strategy_tables  # likewise
    cdef readonly uint32_t term  # in which it leads a cluster, or 0
    cdef readonly bint is_shared
    cdef bint was_shut
    cdef readonly bint is_first  # to open the store, so it has to load the catalog
    cdef const uint64_t *version  # of the catalog; if it is not shared, this is the next field
    cdef public uint64_t seen_version
    cdef object __weakref__

    def __cinit__(
        self, str path not None, *, bint sync_always, bint map_ring, uint64_t memory_budget,
        uint64_t segment_size, uint64_t ring_size, uint64_t disk_limit, uint64_t min_free_disk,
        ManualClock clock, bint background, str role=None, uint32_t term=0,
        uint64_t keep_from=0,
    ):
        cdef sq_call call
        cdef sq_disk *disk
        cdef sq_bool is_first = True
        cdef sq_role part = ROLES[role or "member"]
        cdef sq_config config = sq_config_default()
        cdef bytes encoded = os.fsencode(path)
        cdef const char *directory = encoded
        self.path = path
        self.version = &self.seen_version
        self.manual_clock = clock
        self.strategy_tables = {}
        self.origins = {}
        self.router = Router("")
        self.letter_routers = {}
        self.watches = set()
        self.has_timer = background and clock is None
        config.threads = self.background = background
        config.sync_always = self.sync_always = sync_always
        config.map_ring = map_ring
        config.memory_budget = memory_budget
        config.segment_size = segment_size
        config.ring_size = ring_size
        config.disk_limit = disk_limit
        config.min_free_disk = min_free_disk
        config.store_id = int.from_bytes(os.urandom(8), "little")
        config.term = sq_term(term, keep_from)
        self.term = term
        config.manual_clock = NULL if clock is None else &clock.micros
        if role is None:
            self.finish(sq_posix_disk_open(directory, &disk, begin(&call)), &call)
            self.finish(sq_store_open(disk, &config, &self.store, begin(&call)), &call)
        else:
            self.finish(
                sq_shared_open(directory, &config, part, &self.store, &is_first, begin(&call)),
                &call,
            )
            self.is_shared, self.version = True, sq_shared_catalog_version(self.store)
        self.is_first = is_first
        self.clock = sq_store_clock(self.store)

    def __dealloc__(self):
        try:
            if self.store != NULL:
                self.shut()
        finally:
            sq_store_free(self.store)

    cdef inline int finish(
        self, sq_status status, sq_call *call, NonBlocking non_blocking=None
    ) except -1:
        if needs_follow_up(status, call):
            return self.follow_up(status, call, None, non_blocking)
        return 0

    cdef int follow_up(
        self, sq_status status, sq_call *call, Origin queue, NonBlocking non_blocking
    ) except -1:
        if call.unfinished and non_blocking is not None:
            non_blocking.owes = non_blocking.unfinished = True
        if call.has_notices or status == SQ_NOT_FOUND or status == SQ_STALE:
            self.refresh()
        if call.has_notices:
            self.log_notices(non_blocking)
        if self.term and (status == SQ_FAILED or (status == SQ_CLOSED and not self.is_inherited)):
            raise not_leader(call, self.path)
        if status != SQ_OK:
            raise error_from(status, call, self.path, queue)
        return 0

    cpdef log_notices(self, NonBlocking non_blocking=None):
        """The call that made them has had its effect, so no error here is its caller's."""
        cdef sq_call call
        cdef sq_notice notice
        cdef sq_status status
        while True:
            status = end(sq_next_notice(self.store, &notice, begin_in(&call, non_blocking)), &call)
            if status == SQ_WOULD_BLOCK:
                non_blocking.owes = non_blocking.unfinished = True
            if status != SQ_OK or notice.kind == SQ_NOTICE_NONE:
                return
            log_notice(&notice, self.origins)

    @cython.critical_section
    cdef void count_returned(self) noexcept:
        self.returned += 1

    @cython.critical_section
    def count_blocked(self, double seconds):
        self.blocked_seconds += seconds

    def catch_up(self):
        """Does what non-blocking calls have left unfinished."""
        cdef sq_call call
        self.finish(sq_store_catch_up(self.store, begin(&call)), &call)
        self.log_notices()

    # ---- Sharing ----

    cdef sq_store *shared_store(self) except NULL:
        if not self.is_shared:
            raise ValueError("the store is not shared")
        return self.store

    @property
    def is_outdated(self):
        return load_version(self.version) != self.seen_version

    cpdef inline int refresh(self) except -1:
        """Catches up with what other processes have done to the catalog."""
        if load_version(self.version) != self.seen_version and self.policies is not None:
            self.policies.refresh(self)
        return 0

    def start_sharing(self):
        cdef sq_call call
        self.finish(sq_shared_start(self.shared_store(), begin(&call)), &call)

    def before_fork(self):
        cdef sq_call call
        self.finish(sq_shared_before_fork(self.shared_store(), begin(&call)), &call)

    def after_fork(self, bint in_child):
        sq_shared_after_fork(self.shared_store())
        for origin in self.origins.values() if in_child else ():
            if origin.line:  # of the parent's threads
                origin.line.clear()

    @property
    def is_inherited(self):
        return sq_store_is_inherited(self.store)

    cpdef check_owner(self):
        """Call before taking a lock of Python's, which in a forked child may be held for good."""
        if sq_store_is_inherited(self.store):
            self.check()

    # ---- The store ----

    cdef int shut(self) except -1:
        cdef sq_call call
        self.was_shut = True
        return self.finish(sq_store_close(self.store, begin(&call)), &call)

    def close(self):
        self.shut()

    def check(self, NonBlocking non_blocking=None):
        """Raises if the store takes no calls."""
        cdef sq_call call
        self.finish(sq_store_check(self.store, begin_in(&call, non_blocking)), &call)

    def check_cheaply(self):
        """For a call that another will follow. It makes no round trip to a shared store's owner."""
        if self.was_shut or not self.is_shared:
            self.check()

    def now(self):
        """On the store's clock, which is for durations."""
        return sq_clock_now(&self.clock) / 1e6

    def wall_time(self):
        return to_wall_time(&self.clock, sq_clock_now(&self.clock))

    def sync(self):
        cdef sq_call call
        cdef sq_bool done = False
        if not self.term:
            self.finish(sq_store_sync(self.store, begin(&call)), &call)
        while self.term and not done:  # which without a majority may be for long
            self.finish(sq_leader_sync(self.store, QUIET_SLICE, &done, begin(&call)), &call)
            PyErr_CheckSignals()

    def confirmed(self, NonBlocking non_blocking=None):
        cdef sq_call call
        cdef uint64_t highest = 0
        self.finish(sq_store_confirmed(self.store, &highest, begin_in(&call, non_blocking)), &call)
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
        cdef uint64_t most = to_limit(limit, "limit")
        expired = sweep_in_slices(self, None, most)
        while worked:
            status = sq_store_step(self.store, False, &worked, begin(&call))
            worked = worked and status != SQ_DISK_FULL  # compaction has to wait for room
            self.finish(SQ_OK if status == SQ_DISK_FULL else status, &call)
            PyErr_CheckSignals()
        return expired

    def compact(self):
        cdef sq_call call
        cdef sq_compaction progress = sq_compaction(0, 0)
        cdef sq_bool done = False
        while not done:
            self.finish(sq_store_compact(self.store, &progress, &done, begin(&call)), &call)
            PyErr_CheckSignals()

    cdef sq_backup *begin_backup(self, str path) except NULL:
        cdef sq_call call
        cdef sq_disk *target
        cdef sq_backup *backup = NULL
        cdef bytes encoded = os.fsencode(path)
        cdef const char *directory = encoded
        cdef sq_status status = end(sq_posix_disk_open(directory, &target, begin(&call)), &call)
        if status != SQ_OK:
            raise error_from(status, &call, path, None)
        self.finish(sq_backup_begin(self.store, target, &backup, begin(&call)), &call)
        return backup

    cdef int finish_copying(self, sq_status status, sq_call *call, str path) except -1:
        if end(status, call) != SQ_OK:
            where = path if status == SQ_IO or status == SQ_DISK_FULL else self.path
            raise error_from(status, call, where, None)
        return 0

    def backup(self, str path not None, on_progress=None):
        """`on_progress` takes the bytes that have been copied, and all that are to be."""
        cdef uint64_t copied = 0, total = 0
        cdef sq_call call
        cdef sq_bool done = False
        cdef sq_backup *backup = self.begin_backup(path)
        try:
            while not done:
                PyErr_CheckSignals()
                self.finish_copying(sq_backup_step(backup, &done, begin(&call)), &call, path)
                if on_progress is not None:
                    sq_backup_progress(backup, &copied, &total)
                    on_progress(copied, total)
        finally:
            sq_backup_end(backup, begin(&call))
            end(SQ_OK, &call)

    def view(self, str path not None, read):
        """Calls `read` while the empty directory `path` shows the store as it is now."""
        cdef sq_call call
        cdef sq_bool done = False
        cdef const char *left_out
        cdef sq_backup *backup = self.begin_backup(path)
        try:
            os.unlink(f"{path}/spillq.lock")  # which the backup holds, and a reader would need
            while (left_out := sq_backup_leave_out(backup)) != NULL:
                name = left_out.decode()
                os.symlink(os.path.abspath(f"{self.path}/{name}"), f"{path}/{name}")
            self.finish_copying(sq_backup_complete_pinned(backup, begin(&call)), &call, path)
            try:
                read()
            finally:  # if the owner has changed, that is the cause of any other error
                self.finish_copying(sq_backup_step(backup, &done, begin(&call)), &call, path)
        finally:
            sq_backup_end(backup, begin(&call))
            end(SQ_OK, &call)

    def traffic(self):
        cdef sq_call call
        cdef sq_store_stats s
        self.finish(sq_store_get_stats(self.store, &s, begin(&call)), &call)
        return s.page_ins, s.page_outs, s.fsyncs, s.bytes_written, s.bytes_read, s.seeks

    def stats(self):
        cdef sq_call call
        cdef sq_store_stats stats
        self.finish(sq_store_get_stats(self.store, &stats, begin(&call)), &call)
        cdef dict figures = stats
        figures["background_error"] = stats.background_error.decode("utf-8", "replace") or None
        return StoreStats(
            returned=self.returned, blocked_seconds=self.blocked_seconds, alarms=(), **figures
        )


cdef object sweep_in_slices(Engine engine, Origin queue, uint64_t limit):
    cdef sq_call call
    cdef uint64_t total = 0, asked, expired = 0
    while True:
        asked = min(limit - total, SWEEP_SLICE)
        if queue is None:
            engine.finish(sq_store_sweep(engine.store, asked, &expired, begin(&call)), &call)
        else:
            status = sq_queue_sweep(queue.handle, asked, &expired, begin(&call))
            if needs_follow_up(status, &call):
                engine.follow_up(status, &call, queue, None)
        total += expired
        # A dead letter may be due at once where it has gone.
        if (expired < asked and not call.moved_letters) or total == limit:
            return total
        PyErr_CheckSignals()
