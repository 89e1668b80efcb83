@cython.no_gc
@cython.internal
cdef class QueueHandle:
    """What a call on a queue of the core needs. The verbs take this, and Queue calls the verbs."""

    cdef sq_queue *handle  # the origin's
    cdef Engine engine
    cdef Origin origin
    cdef NonBlocking non_blocking

    @cython.final
    cdef inline sq_call *begin(self, sq_call *call) noexcept:
        return begin_in(call, self.non_blocking)

    @cython.final
    cdef inline int finish(self, sq_status status, sq_call *call) except -1:
        if needs_follow_up(status, call):
            return self.engine.follow_up(status, call, self.origin, self.non_blocking)
        return 0
