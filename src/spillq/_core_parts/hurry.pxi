# Calls from an event loop. An object that has a Hurry makes its calls impatiently: it raises
# WouldBlockError, having done nothing, where it would have waited for the disk.

@cython.final
@cython.no_gc
cdef class Hurry:
    """What such calls have left undone, for the loop to see to before it answers."""

    cdef public bint owes
    cdef public uint64_t doomed
    cdef public bint trim


cdef inline sq_call *begin_in(sq_call *call, Hurry hurry) noexcept:
    begin(call).impatient = hurry is not None
    return call


cdef inline bint needs_follow_up(sq_status status, sq_call *call) noexcept:
    return (end(status, call) != SQ_OK) | (call.doomed != 0) | call.unfinished
