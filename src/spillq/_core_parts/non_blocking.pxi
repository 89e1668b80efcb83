# Calls from an event loop. An object that has a NonBlocking raises WouldBlockError, having done
# nothing, where it would have waited for the disk.

cdef enum:
    # So that a task which is never kept waiting cannot starve the others.
    MESSAGES_BETWEEN_YIELDS = 1024


@cython.final
@cython.no_gc
cdef class NonBlocking:
    """What such calls have left undone, for the loop to see to before it answers."""

    cdef public bint owes
    cdef public bint unfinished  # the core has work for `catch_up`
    cdef public uint64_t messages  # that calls have handled since one gave way

    cpdef bint should_give_way(self, uint64_t messages) noexcept:
        """Call before a call on so many messages."""
        cdef bint overdue = self.messages >= MESSAGES_BETWEEN_YIELDS
        self.messages = messages if overdue else self.messages + messages
        return overdue


cdef inline sq_call *begin_in(sq_call *call, NonBlocking non_blocking) noexcept:
    begin(call).non_blocking = non_blocking is not None
    return call


cdef inline bint needs_follow_up(sq_status status, sq_call *call) noexcept:
    return (end(status, call) != SQ_OK) | call.has_notices | call.unfinished
