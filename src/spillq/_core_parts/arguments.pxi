# Checking arguments, and turning them into the core's units.

cdef str type_of(object value):
    return type(value).__name__


cdef int64_t to_micros(object value, str name) except -1:
    """A duration. One too long to matter is SQ_NEVER."""
    cdef double seconds
    if type(value) is float:
        seconds = value
    elif type(value) is int or (isinstance(value, numbers.Real) and not isinstance(value, bool)):
        seconds = max(-1, min(value, SQ_MAX_TIME))
    elif isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
    else:
        raise TypeError(f"{name} must be seconds or a timedelta, not {type_of(value)}")
    if seconds < 0 or isnan(seconds) or value != value:
        raise ValueError(f"{name} must be zero or more seconds")
    return SQ_NEVER if seconds * 1e6 >= <double>SQ_MAX_TIME else llround(seconds * 1e6)


cdef inline int64_t to_limit_micros(object value, str name) except -1:
    return SQ_NEVER if value is None else to_micros(value, name)


cdef int64_t to_finite_micros(object value, str name) except -1:
    cdef int64_t micros = to_micros(value, name)
    if micros == SQ_NEVER:
        raise ValueError(f"{name} must be less than {SQ_MAX_TIME // 1_000_000:,} seconds")
    return micros


cdef inline int64_t to_delay(object value) except -1:
    return 0 if value is None else to_finite_micros(value, "delay")


cdef inline int64_t to_lease(object value) except -1:
    """0 for none."""
    if value is None:
        return 0
    cdef int64_t micros = to_micros(value, "lease")
    if micros == 0:
        raise ValueError("lease must be more than zero seconds, or None")
    return 0 if micros == SQ_NEVER else micros


cdef object ZERO = 0


cdef inline Wait to_wait(object timeout) except *:
    return Wait(0 if timeout is ZERO else to_limit_micros(timeout, "timeout"), WAIT_SLICE, 0)


cdef inline bint to_flag(object value, str name) except -1:
    if value is not True and value is not False:
        raise TypeError(f"{name} must be True or False, not {type_of(value)}")
    return value is True


cdef object to_int(object value, str name):
    if type(value) is int:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {type_of(value)}")
    return operator.index(value)


cdef uint64_t to_count(object value, str name) except? 0:
    """A count or an id. One too large to matter is UINT64_MAX."""
    number = to_int(value, name)
    if number < 0:
        raise ValueError(f"{name} cannot be negative")
    return min(number, <object>UINT64_MAX)


cdef inline uint64_t to_limit(object value, str name) except? 0:
    return UINT64_MAX if value is None else to_count(value, name)


cdef object hold_buffer(object value, sq_bytes *span, str name):
    """Fills `span`, which is valid for as long as the object returned is kept."""
    cdef Py_buffer *buffer
    if type(value) is bytes:
        span[0] = sq_bytes(PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
        return value
    if isinstance(value, str):
        raise TypeError(f"{name} must be bytes, not str: encode it first, as with .encode()")
    try:
        view = memoryview(value)
    except TypeError:
        raise TypeError(f"{name} must be bytes or another buffer, not {type_of(value)}") from None
    buffer = PyMemoryView_GET_BUFFER(view)
    if not PyBuffer_IsContiguous(buffer, b"A"):
        raise ValueError(f"{name} must be a contiguous buffer: copy it first, as with bytes()")
    span[0] = sq_bytes(buffer.buf, buffer.len)
    return view


cdef tuple to_batch(object values, str name):
    """A snapshot, which no other thread can change while the GIL is dropped."""
    if type(values) is list or type(values) is tuple:
        batch = tuple(values)
    elif isinstance(values, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"{name} must be a list or another iterable, not one {type_of(values)}")
    else:
        try:
            iterator = iter(values)
        except TypeError:
            raise TypeError(f"{name} must be iterable, not {type_of(values)}") from None
        batch = tuple(islice(iterator, SQ_MAX_BATCH + 1))
    if <size_t>len(batch) > SQ_MAX_BATCH:
        raise ValueError(f"{name} can hold at most {SQ_MAX_BATCH} items: split the batch")
    return batch


cdef inline sq_bytes span_of(bytes data) noexcept:
    return sq_bytes(PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef bytes take_bytes(sq_payload *payload):
    """A copy of the payload, which is released."""
    cdef sq_bytes span = sq_payload_bytes(payload)
    try:
        return (<const char *>span.data)[:span.size]
    finally:
        sq_payload_release(payload)


cdef void *allocate(size_t count, size_t size) except NULL:
    cdef void *memory = PyMem_Malloc(count * size)
    if memory == NULL:
        raise MemoryError
    return memory


def duration(value, str name):
    """A duration in whole microseconds, or None for no limit."""
    cdef int64_t micros = to_limit_micros(value, name)
    return None if micros == SQ_NEVER else micros


def batch(values, str name):
    return to_batch(values, name)


def size_of(body):
    cdef sq_bytes span
    _held = hold_buffer(body, &span, "body")
    return span.size


def integer(value, str name):
    return to_int(value, name)
