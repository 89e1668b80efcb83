# Reading within bounds. `take` is the only way to the bytes of a frame.
#
# A `pass_` function steps over a field, and returns where its content starts, for `passed`. Hot
# paths use those, since an error from a function that returns a struct costs a call to look for.

cdef struct Cursor:
    const uint8_t *at
    const uint8_t *end


cdef object malformed(str cause):
    return ConnectionFault(Reply.FRAME_ERROR, cause)


cdef inline Cursor cursor_over(const char *start, Py_ssize_t size) noexcept:
    return Cursor(<const uint8_t *>start, <const uint8_t *>start + size)


cdef inline Py_ssize_t left(const Cursor *cursor) noexcept:
    return cursor.end - cursor.at


cdef const uint8_t *overrun() except NULL:
    raise malformed("a field runs past the end of its frame or table")


cdef inline const uint8_t *take(Cursor *cursor, uint64_t size) except NULL:
    if size > <uint64_t>left(cursor):
        return overrun()
    cursor.at += size
    return cursor.at - size


cdef inline uint64_t take_number(Cursor *cursor, int width) except? -1:
    cdef const uint8_t *digits = take(cursor, width)
    cdef uint64_t number = 0
    cdef int place
    for place in range(width):
        number = number << 8 | digits[place]
    return number


cdef inline Cursor passed(const Cursor *cursor, const uint8_t *start) noexcept:
    return Cursor(start, cursor.at)


cdef inline const uint8_t *pass_sized(Cursor *cursor, int width) except NULL:
    """The bytes that follow a length of this width."""
    return take(cursor, take_number(cursor, width))


cdef inline Cursor take_sized(Cursor *cursor, int width) except *:
    return passed(cursor, pass_sized(cursor, width))


cdef inline bytes bytes_of(Cursor span):
    return PyBytes_FromStringAndSize(<const char *>span.at, left(&span))


cdef inline str text_of(Cursor span, const char *errors):
    return PyUnicode_DecodeUTF8(<char *>span.at, left(&span), <char *>errors)


cdef inline Cursor cursor_in(sq_span span) noexcept:
    return cursor_over(span.data, span.size)


cdef inline sq_span span_of(Cursor span) noexcept:
    return sq_span(<const char *>span.at, left(&span))


cdef inline bint equals(Cursor span, bytes text) noexcept:
    return left(&span) == len(text) and memcmp(span.at, PyBytes_AS_STRING(text), len(text)) == 0


cdef str name_of(Cursor span):
    try:
        return text_of(span, NULL)
    except UnicodeDecodeError:
        raise malformed(f"a name or a key is not UTF-8: {bytes_of(span)!r}") from None


cdef inline Cursor take_name(Cursor *cursor) except *:
    cdef Cursor span = passed(cursor, pass_sized(cursor, 1))
    cdef uint8_t bits = 0
    cdef Py_ssize_t place
    for place in range(left(&span)):
        bits |= span.at[place]
    if bits > 0x7F:
        name_of(span)
    return span


cdef inline int check_all_taken(const Cursor *cursor) except -1:
    if left(cursor):
        raise malformed(f"a frame has {left(cursor)} bytes after its last field")
    return 0


cdef inline char *grow(bytearray array, Py_ssize_t size) except NULL:
    """Returns where the new bytes start."""
    cdef Py_ssize_t used = PyByteArray_GET_SIZE(array)
    PyByteArray_Resize(array, used + size)
    return PyByteArray_AS_STRING(array) + used


cdef inline int extend(bytearray array, const void *start, Py_ssize_t size) except -1:
    memmove(grow(array, size), start, size)
    return 0
