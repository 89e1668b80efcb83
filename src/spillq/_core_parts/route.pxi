# The queues that a message goes to, and what became of it there.

cdef enum:
    INLINE_QUEUES = 8


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Outcome:
    """Outcome(id, accepted, rejected=(), duplicates=())\n--\n
    What became of a message that was offered to several queues.
    """

    cdef readonly uint64_t id
    cdef readonly size_t accepted
    cdef readonly tuple rejected, duplicates

    @cython.critical_section
    def __init__(self, id, accepted, rejected=(), duplicates=()):
        if self.rejected is not None:
            raise TypeError("an Outcome is read-only")
        self.id, self.accepted, self.rejected = id, accepted, tuple(rejected)
        self.duplicates = tuple(duplicates)

    @cython.critical_section
    cdef tuple fields(self):
        return self.id, self.accepted, self.rejected, self.duplicates

    def __eq__(self, other):
        if not isinstance(other, Outcome):
            return NotImplemented
        return self.fields() == (<Outcome>other).fields()

    def __hash__(self):
        return hash(self.fields())

    def __reduce__(self):
        return Outcome, self.fields()

    def __repr__(self):
        rest = f", duplicates={self.duplicates!r}" if self.duplicates else ""
        return f"Outcome(id={self.id}, accepted={self.accepted}, rejected={self.rejected!r}{rest})"


# Each queue once, with a reference to each. So their handles stay good while a call has dropped the
# GIL, even if another thread deletes them. It may point into itself, so it is never copied.
cdef struct Targets:
    size_t count
    sq_queue **handles
    PyObject **origins
    sq_queue *inline_handles[INLINE_QUEUES]
    PyObject *inline_origins[INLINE_QUEUES]


cdef inline int reserve_targets(Targets *targets, size_t room) except -1:
    """Makes it empty, with room for so many. Unless this raises, `release_targets` must follow."""
    targets.count = 0
    if room <= INLINE_QUEUES:
        targets.handles, targets.origins = targets.inline_handles, targets.inline_origins
    else:
        targets.handles = <sq_queue **>allocate(room, sizeof(sq_queue *) + sizeof(PyObject *))
        targets.origins = <PyObject **>(targets.handles + room)
    return 0


cdef inline void add_target(Targets *targets, PyObject *origin) noexcept:
    Py_XINCREF(origin)
    targets.origins[targets.count] = origin
    targets.handles[targets.count] = (<Origin>origin).handle
    targets.count += 1


cdef inline void release_targets(Targets *targets) noexcept:
    cdef size_t i
    for i in range(targets.count):
        Py_XDECREF(targets.origins[i])
    if targets.handles != targets.inline_handles:
        PyMem_Free(targets.handles)


cdef Outcome outcome_of(const Targets *targets, uint64_t id, const uint8_t *verdicts):
    cdef Outcome outcome = Outcome.__new__(Outcome)
    cdef list rejected = None, duplicates = None
    cdef size_t i
    for i in range(targets.count):
        if verdicts[i] <= SQ_SUPERSEDED:
            outcome.accepted += 1
        elif verdicts[i] == SQ_DUPLICATE:
            duplicates = duplicates or []
            duplicates.append((<Origin>targets.origins[i]).name)
        elif verdicts[i] != SQ_SKIPPED:
            rejected = rejected or []
            rejected.append((<Origin>targets.origins[i]).name)
    outcome.id = id
    outcome.rejected = () if rejected is None else tuple(rejected)
    outcome.duplicates = () if duplicates is None else tuple(duplicates)
    return outcome


@cython.final
@cython.no_gc
cdef class Route:
    """Targets that outlive a call."""

    cdef Targets targets

    def __dealloc__(self):
        release_targets(&self.targets)

    def __len__(self):
        return self.targets.count


cdef Route route_of(origins):
    cdef Route route = Route()
    reserve_targets(&route.targets, len(origins))
    for origin in origins:
        add_target(&route.targets, <PyObject *>origin)
    return route
