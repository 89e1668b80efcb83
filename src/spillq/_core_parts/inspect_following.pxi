# Following the log of a store that is in use.

cdef sq_bool note_event(void *events, const sq_logged *e) except False:
    ttl = None if e.deadline == SQ_NEVER else <object>e.deadline - e.time
    (<list>events).append((e.kind, e.queue, e.id, e.count, e.size, e.priority, e.time, ttl))
    return True


@cython.final
cdef class Follower:
    """Starts at the end of the log."""

    cdef sq_log_place place
    cdef str path

    def __init__(self, str path not None):
        self.path = path
        self.read()

    def read(self):
        """Some of the events since the last call, as tuples in the order of sq_logged."""
        cdef sq_call call
        cdef list events = []
        cdef bytes encoded = os.fsencode(self.path)
        begin(&call).before_blocking = NULL
        status = sq_follow_log(encoded, &self.place, note_event, <void *>events, &call)
        if status == SQ_NOT_FOUND:
            raise FileNotFoundError(f"No store at {self.path!r}: {text_of(call.message)}.")
        if status != SQ_OK:
            raise error_from(status, &call, self.path, None)
        return events

    @property
    def is_behind(self):
        return bool(self.place.is_behind)

    @property
    def lost_bytes(self):
        return self.place.lost_bytes
