# Having the core write to a descriptor when an event comes.

cdef extern from *:
    const int __ATOMIC_SEQ_CST
    int __atomic_exchange_n(int *, int, int) nogil
    int __atomic_load_n(int *, int) nogil


cdef dict EVENTS = {
    "ready": SQ_HAS_READY,
    "room": SQ_HAS_ROOM,
    "confirmed": SQ_HAS_CONFIRMED,
    "synced": SQ_HAS_SYNCED,
    "abandoned": SQ_HAS_ABANDONED,
}


cdef inline int swap_flag(int *flag, int value) noexcept nogil:
    return __atomic_exchange_n(flag, value, __ATOMIC_SEQ_CST)


cdef class Ringable:
    """The side of a Bell that the core's threads use."""

    cdef public int write_end
    cdef int has_news

    def rung_among(self, watches):
        """Those that have rung. Unless one has since the last call, it does not look."""
        if not swap_flag(&self.has_news, 0):
            return ()
        return [watch for watch in watches if (<Watch?>watch).has_rung()]


cdef struct Cord:
    int descriptor
    int *has_news
    int rung


cdef void ring_bell(sq_watch *watch) noexcept nogil:
    cdef Cord *cord = <Cord *>watch.context
    swap_flag(&cord.rung, 1)
    swap_flag(cord.has_news, 1)
    write(cord.descriptor, b"!", 1)  # if the pipe is full then it has been rung already


@cython.final
@cython.no_gc
cdef class Watch:
    """Rings a Bell once for each start. It does not keep the store open, and it must be stopped."""

    cdef sq_watch watch
    cdef Cord cord
    cdef Ringable bell
    cdef Origin origin

    def __cinit__(
        self, Ringable bell not None, str event, Origin origin=None, count=0, uint64_t size=0
    ):
        self.bell, self.origin = bell, origin
        self.cord = Cord(bell.write_end, &bell.has_news, 0)
        self.watch.ring = ring_bell
        self.watch.context = &self.cord
        self.watch.event = EVENTS[event]
        self.watch.queue = NULL if origin is None else origin.handle
        self.watch.count, self.watch.bytes = to_count(count, "id"), size

    cdef inline bint has_rung(self) noexcept:
        return __atomic_load_n(&self.cord.rung, __ATOMIC_SEQ_CST)

    def start(self, Engine engine not None, Hurry hurry=None):
        cdef sq_call call
        swap_flag(&self.cord.rung, 0)
        engine.watches.add(self)
        engine.finish(sq_watch_start(engine.store, &self.watch, begin_in(&call, hurry)), &call)

    def stop(self, Engine engine not None, Hurry hurry=None):
        cdef sq_call call
        engine.finish(sq_watch_stop(engine.store, &self.watch, begin_in(&call, hurry)), &call)
        engine.watches.discard(self)
