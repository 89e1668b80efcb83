@cython.final
@cython.no_gc
cdef class Demand:
    """A consumer that waits with room for so many messages. From `Queue.demand`."""

    cdef sq_demand *handle  # NULL once it is closed
    cdef Engine engine
    cdef uint64_t wanted
    # In a shared store, setting the room may drop the GIL. A close is then left to that thread.
    cdef unsigned setting
    cdef bint is_closing

    def __cinit__(self, token=None):
        refuse_outsiders(token, "a Demand comes from Queue.demand()")

    def __dealloc__(self):
        self.shut(None)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.shut(None)

    @property
    def room(self):
        """How many messages it could be sent now. Setting it waits for no disk."""
        return self.wanted

    @room.setter
    def room(self, room):
        self.set_room(to_count(room, "room"))

    @cython.critical_section
    cdef int set_room(self, uint64_t room) except -1:
        cdef sq_call call
        self.wanted = room
        if self.handle == NULL:
            return 0
        self.setting += 1
        end(sq_demand_set_room(self.handle, room, begin(&call)), &call)
        self.setting -= 1
        return self.shut(None) if self.is_closing else 0

    def close(self):
        """With a queue's last demand, its reserved messages are ready again."""
        self.shut(None)

    @cython.critical_section
    cdef int shut(self, NonBlocking non_blocking) except -1:
        cdef sq_call call
        cdef sq_demand *handle = self.handle
        self.is_closing = self.setting > 0
        if handle == NULL or self.is_closing:
            return 0
        self.handle = NULL  # before the core can drop the GIL
        cdef sq_status status = sq_demand_close(handle, begin_in(&call, non_blocking))
        if end(status, &call) != SQ_OK:
            self.handle = handle
        self.wanted = 0
        return self.engine.follow_up(status, &call, None, non_blocking)


cdef Demand new_demand(
    Engine engine, sq_queue **queues, size_t count, uint64_t room, NonBlocking non_blocking,
    bint is_for_fetch=False,
):
    cdef sq_call call
    cdef Demand demand = Demand(MADE_BY_SPILLQ)
    demand.engine, demand.wanted = engine, room
    engine.finish(
        sq_demand_open(
            engine.store, queues, count, room, is_for_fetch, &demand.handle,
            begin_in(&call, non_blocking),
        ),
        &call,
    )
    return demand


def open_demand(
    Engine engine not None, tuple origins not None, room=0, NonBlocking non_blocking=None
):
    """One demand, whose room is for each of the queues."""
    cdef size_t count = len(origins), i
    cdef sq_queue **queues = <sq_queue **>allocate(count, sizeof(sq_queue *))
    try:
        for i in range(count):
            if type(origins[i]) is not Origin:
                raise TypeError("a Demand is for the origins of queues")
            queues[i] = (<Origin>origins[i]).handle
        return new_demand(engine, queues, count, to_count(room, "room"), non_blocking)
    finally:
        PyMem_Free(queues)


def close_demand(Demand demand not None, NonBlocking non_blocking):
    demand.shut(non_blocking)
