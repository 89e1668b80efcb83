# Having the core write to a descriptor when an event comes.

cdef dict EVENTS = {
    "ready": SQ_HAS_READY,
    "room": SQ_HAS_ROOM,
    "confirmed": SQ_HAS_CONFIRMED,
    "abandoned": SQ_HAS_ABANDONED,
}


cdef void ring_bell(sq_watch *watch) noexcept nogil:
    # If the pipe is full then it has been rung already.
    write(<int><size_t>watch.context, b"!", 1)


@cython.final
@cython.no_gc
cdef class Watch:
    """Rings a Bell once for each start. It does not keep the store open."""

    cdef sq_watch watch
    cdef object bell  # which owns the descriptor
    cdef Origin origin

    def __cinit__(self, bell, str event, Origin origin=None, uint64_t count=0, uint64_t size=0):
        cdef int descriptor = bell.write_end
        self.bell, self.origin = bell, origin
        self.watch.ring = ring_bell
        self.watch.context = <void *><size_t>descriptor
        self.watch.event = EVENTS[event]
        self.watch.queue = NULL if origin is None else origin.handle
        self.watch.count, self.watch.bytes = count, size

    def start(self, Engine engine not None):
        cdef sq_call call
        engine.watches.add(self)
        engine.finish(sq_watch_start(engine.store, &self.watch, begin(&call)), &call)

    def stop(self, Engine engine not None):
        cdef sq_call call
        sq_watch_stop(engine.store, &self.watch, begin(&call))
        end(SQ_OK, &call)
        engine.watches.discard(self)
