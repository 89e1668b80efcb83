cdef extern from *:
    """
    #define store_time(place, value) __atomic_store_n(place, value, __ATOMIC_RELAXED)
    """
    void store_time(int64_t *place, int64_t value)


@cython.final
cdef class ManualClock:
    """ManualClock(start=0)\n--\n
    A clock that moves only when told to. A store that uses it runs no expiry timer.
    """

    cdef int64_t micros

    def __cinit__(self, start=0):
        self.move_to(to_micros(start, "start"))

    cdef int move_to(self, int64_t micros) except -1:
        if micros > SQ_MAX_TIME:
            raise ValueError("the clock cannot go that far into the future")
        store_time(&self.micros, micros)
        return 0

    @cython.critical_section
    def advance(self, seconds):
        """Moves the clock forward."""
        cdef int64_t step = to_micros(seconds, "seconds")
        self.move_to(step if step == SQ_NEVER else self.micros + step)

    def now(self):
        """The time in Unix seconds."""
        return self.micros / 1e6

    def __repr__(self):
        return f"ManualClock(start={self.now()!r})"


cdef inline double to_wall_time(const sq_clock *clock, int64_t instant) noexcept:
    """In Unix seconds, as the wall clock now reckons them."""
    return (instant - sq_clock_skew(clock)) / 1e6


cdef int64_t from_wall_time(const sq_clock *clock, object instant, str name) except -1:
    """From Unix seconds, or a datetime."""
    if isinstance(instant, datetime.datetime):
        if instant.utcoffset() is None:
            raise ValueError(f"{name} needs a time zone, as in datetime.now(timezone.utc)")
        instant = instant.timestamp()
    if isinstance(instant, bool) or not isinstance(instant, numbers.Real):
        raise TypeError(f"{name} must be Unix seconds or a datetime, not {type_of(instant)}")
    cdef int64_t micros = to_finite_micros(max(instant, 0), name)
    return min(max(0, micros + sq_clock_skew(clock)), SQ_MAX_TIME)
