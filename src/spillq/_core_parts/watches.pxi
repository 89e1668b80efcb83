# Having the core write to a descriptor when an event comes.

cdef extern from *:
    const int __ATOMIC_SEQ_CST
    int __atomic_exchange_n(int *, int, int) nogil
    int __atomic_load_n(int *, int) nogil


cdef dict EVENTS = {
    "ready": SQ_HAS_READY,
    "turn": SQ_HAS_TURN,
    "room": SQ_HAS_ROOM,
    "confirmed": SQ_HAS_CONFIRMED,
    "synced": SQ_HAS_SYNCED,
    "notices": SQ_HAS_NOTICES,
}


cdef inline int swap_flag(int *flag, int value) noexcept nogil:
    return __atomic_exchange_n(flag, value, __ATOMIC_SEQ_CST)


cdef class PipeWriter:
    """The side of a WakeUpPipe that the core's threads use."""

    cdef public int write_end
    cdef int has_notified

    def notified_among(self, watches):
        """Those that have been notified. Unless one has since the last call, it does not look."""
        if not swap_flag(&self.has_notified, 0):
            return ()
        return [watch for watch in watches if (<Watch?>watch).is_notified()]


cdef struct Notifier:
    int descriptor
    int *has_notified
    int notified


cdef void write_to_pipe(sq_watch *watch) noexcept nogil:
    cdef Notifier *notifier = <Notifier *>watch.context
    swap_flag(&notifier.notified, 1)
    swap_flag(notifier.has_notified, 1)
    write(notifier.descriptor, b"!", 1)  # if the pipe is full then it has been notified already


@cython.final
@cython.no_gc
cdef class Watch:
    """Writes to a pipe once for each start. It does not keep the store open. Stop it after use."""

    cdef sq_watch watch
    cdef Notifier notifier
    cdef PipeWriter pipe
    cdef Origin origin

    def __cinit__(
        self, PipeWriter pipe not None, str event, Origin origin=None, count=0, uint64_t size=0
    ):
        self.pipe, self.origin = pipe, origin
        self.notifier = Notifier(pipe.write_end, &pipe.has_notified, 0)
        self.watch.notify = write_to_pipe
        self.watch.context = &self.notifier
        self.watch.event = EVENTS[event]
        self.watch.queue = NULL if origin is None else origin.handle
        self.watch.count, self.watch.bytes = to_count(count, "id"), size

    cdef inline bint is_notified(self) noexcept:
        return __atomic_load_n(&self.notifier.notified, __ATOMIC_SEQ_CST)

    def start(self, Engine engine not None, NonBlocking non_blocking=None):
        cdef sq_call call
        swap_flag(&self.notifier.notified, 0)
        engine.watches.add(self)
        engine.finish(
            sq_watch_start(engine.store, &self.watch, begin_in(&call, non_blocking)), &call
        )

    def stop(self, Engine engine not None, NonBlocking non_blocking=None):
        cdef sq_call call
        engine.finish(
            sq_watch_stop(engine.store, &self.watch, begin_in(&call, non_blocking)), &call
        )
        engine.watches.discard(self)
