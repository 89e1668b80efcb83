# Calling the core: the GIL, waits that Ctrl-C can end, and errors.
#
# Every call reads `end(sq_function(..., begin(&call)), &call)`, with only C values as arguments.
# The core drops the GIL through the hook if it has to wait, and `end` takes it back once the
# core's own lock is free, so the two locks cannot deadlock.
#
# Where there is no GIL, a field that changes after its object has been handed out is used only in a
# critical section on that object, as Cython does for `public` and `readonly` fields. Whether it is
# None may be asked outside. The hook suspends a critical section just as it drops the GIL.

cdef extern from "Python.h":
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *)

cdef int64_t WAIT_SLICE = 50_000  # microseconds between checks for signals
cdef int64_t QUIET_SLICE = 1_000_000  # for the threads that signal handlers never run in


cdef void drop_gil(sq_call *call) noexcept:
    call.context = PyEval_SaveThread()


cdef inline sq_call *begin(sq_call *call) noexcept:
    call.before_blocking = drop_gil
    call.context = NULL
    call.task = NULL
    call.non_blocking = call.unfinished = call.has_notices = call.moved_letters = False
    call.insists = call.has_caller = False
    return call


cdef inline sq_status end(sq_status status, sq_call *call) noexcept:
    if call.context != NULL:
        PyEval_RestoreThread(<PyThreadState *>call.context)
    return status


cdef struct Wait:
    int64_t left, slice
    double deadline  # on the monotonic clock; 0 until a slice has gone by


cdef inline int64_t next_slice(Wait *wait) noexcept:
    return min(wait.left, wait.slice)


cdef bint keep_waiting(Wait *wait) except -1:
    """Call after a slice that ended with nothing."""
    if wait.left <= wait.slice:
        return False
    PyErr_CheckSignals()
    if wait.left != SQ_NEVER:
        if wait.deadline == 0:
            wait.deadline = monotonic() + (wait.left - wait.slice) / 1e6
        wait.left = max(0, llround((wait.deadline - monotonic()) * 1e6))
    if threading.get_ident() != threading.main_thread().ident:
        wait.slice = QUIET_SLICE
    return True


cdef dict ERRORS = {
    SQ_IO: (_errors.SpillqError, "Mend the cause and try again."),
    SQ_DISK_FULL: (_errors.DiskFullError, "Make room, or consume messages."),
    SQ_CORRUPT: (_errors.CorruptionError, "Salvage it with `spillq repair`, or use a backup."),
    SQ_NEWER_FORMAT: (_errors.SpillqError, "Upgrade spillq."),
    SQ_LOCKED: (
        _errors.StoreLockedError,
        "Close it there first, or have every process open it with shared=True.",
    ),
    SQ_CLOSED: (_errors.StoreClosedError, "Open it again to use it."),
    SQ_FAILED: (_errors.StoreFailedError, "Close the store and reopen it."),
    SQ_NOT_FOUND: (_errors.NotFoundError, "Declare it again."),
    SQ_STALE: (_errors.StaleDeliveryError, "Settle each delivery once, within any lease."),
}


cdef object error_from(sq_status status, sq_call *call, str path, object queue):
    """`queue` is an Origin, or None."""
    if status == SQ_WOULD_BLOCK:
        return _errors.WouldBlockError()
    cause = call.message.decode("utf-8", "replace")
    if status == SQ_NO_MEMORY:
        return MemoryError(cause)
    if status == SQ_INVALID:
        return ValueError(cause)
    kind, remedy = ERRORS[status]
    is_table = queue is not None and queue.definition.table
    where = f"Store {path!r}"
    if queue is not None:
        where = ("Table" if is_table else "Queue") + f" {queue.quoted} in store {path!r}"
    if is_table and status == SQ_NOT_FOUND:
        cause, remedy = "the table has been deleted", "Ask for it again."
    elif is_table and status == SQ_CORRUPT and call.message_id != 0:
        remedy = "The other keys can still be read; put or delete this one to discard its value."
    elif status == SQ_CORRUPT and call.message_id != 0:
        where += f", message {call.message_id}"
        remedy = "The other messages can still be fetched; cancel this one to discard it."
    error = kind(f"{where}: {cause}. {remedy}")
    if status == SQ_CORRUPT:
        error.file = call.file.decode("ascii")
        error.offset = call.offset
        if queue is not None:
            error.queue, error.namespace = queue.name, queue.namespace
        error.message_id = call.message_id or None
    if call.os_error != 0:
        error.__cause__ = OSError(call.os_error, os.strerror(call.os_error))
    return error


cdef object not_leader(sq_call *call, str path):
    """A leader that fails or closes has been deposed by that."""
    cause = call.message.decode("utf-8", "replace")
    return _errors.NotLeaderError(f"Store {path!r}: {cause}. Use the new leader.")


cdef object MADE_BY_SPILLQ = object()


cdef inline int refuse_outsiders(object token, str how) except -1:
    """Guards a constructor, since an object without its handle would crash the interpreter."""
    if token is not MADE_BY_SPILLQ:
        raise TypeError(how)
    return 0
