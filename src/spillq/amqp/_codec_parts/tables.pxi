# Field tables, read as the plain values that the store takes. That loses their widths, so a table
# that must go out again is kept as bytes, and changed through `split_table`.
#
# The letters are those that RabbitMQ and its clients use, which are not all the specification's.

cdef enum:
    MAX_DEPTH = 32


cdef inline int check_depth(int depth) except -1:
    if depth > MAX_DEPTH:
        raise malformed(f"a table is nested more than {<int>MAX_DEPTH} deep")
    return 0


cdef dict table_of(Cursor span, int depth, bint marks_timestamps=False):
    check_depth(depth)
    cdef dict table = {}
    while left(&span):
        name = text_of(take_sized(&span, 1), "backslashreplace")
        if marks_timestamps and left(&span) and span.at[0] == b"T":
            table[name] = Timestamp(take_value(&span, depth))
        else:
            table[name] = take_value(&span, depth)
    return table


cdef list array_of(Cursor span, int depth):
    check_depth(depth)
    cdef list array = []
    while left(&span):
        array.append(take_value(&span, depth))
    return array


cdef object string_of(Cursor span):
    try:
        return text_of(span, NULL)
    except UnicodeDecodeError:
        return bytes_of(span)


cdef object take_float(Cursor *cursor):
    cdef uint32_t bits = <uint32_t>take_number(cursor, 4)
    cdef float number = 0
    memcpy(&number, &bits, 4)
    return number


cdef object take_double(Cursor *cursor):
    cdef uint64_t bits = take_number(cursor, 8)
    cdef double number = 0
    memcpy(&number, &bits, 8)
    return number


cdef object take_decimal(Cursor *cursor):
    cdef double places = <double>take_number(cursor, 1)
    return <int32_t>take_number(cursor, 4) / 10.0 ** places


cdef const uint8_t *unknown_kind(uint8_t kind) except NULL:
    raise malformed(f"a table has a field of the unknown type {bytes([kind])!r}")


cdef inline const uint8_t *pass_content(Cursor *cursor, uint8_t kind) except NULL:
    """The bytes of a value of this kind, without any length before them."""
    cdef int width
    if kind in b"SxFA":
        return pass_sized(cursor, 4)
    if kind == b"V":
        width = 0
    elif kind in b"tbB":
        width = 1
    elif kind in b"sUu":
        width = 2
    elif kind in b"Iif":
        width = 4
    elif kind == b"D":
        width = 5
    elif kind in b"lLTd":
        width = 8
    else:
        return unknown_kind(kind)
    return take(cursor, width)


cdef bint check_items(Cursor span, bint are_named, int depth) except -1:
    """Checks all of them, as `take_value` would. Says whether one is a list called CC or BCC."""
    cdef Cursor name = Cursor(span.at, span.at)
    cdef bint names_copies = False
    check_depth(depth)
    while left(&span):
        if are_named:
            name = passed(&span, pass_sized(&span, 1))
        if skip_value(&span, depth) == b"A":
            names_copies |= equals(name, b"CC") or equals(name, b"BCC")
    return names_copies


cdef inline int skip_value(Cursor *cursor, int depth) except -1:
    """Checks all of it, and returns its kind."""
    cdef uint8_t kind = take(cursor, 1)[0]
    cdef const uint8_t *start = pass_content(cursor, kind)
    if kind in b"FA":
        check_items(passed(cursor, start), kind == b"F", depth + 1)
    return kind


cdef object take_value(Cursor *cursor, int depth):
    cdef uint8_t kind = take(cursor, 1)[0]
    cdef Cursor content = passed(cursor, pass_content(cursor, kind))
    if kind == b"S":
        return string_of(content)
    if kind == b"x":
        return bytes_of(content)
    if kind == b"F":
        return table_of(content, depth + 1)
    if kind == b"A":
        return array_of(content, depth + 1)
    if kind == b"V":
        return None
    if kind == b"f":
        return take_float(&content)
    if kind == b"d":
        return take_double(&content)
    if kind == b"D":
        return take_decimal(&content)
    cdef uint64_t number = take_number(&content, <int>left(&content))
    if kind == b"t":
        return number != 0
    if kind == b"b":
        return <int8_t>number
    if kind in b"sU":
        return <int16_t>number
    if kind == b"I":
        return <int32_t>number
    if kind in b"lL":
        return <int64_t>number
    return number


def decode_table(bytes fields not None):
    """From a table's fields, without the length before them."""
    return table_of(cursor_over(fields, len(fields)), 1)


def split_table(bytes table not None):
    """Each field's name, and all of its bytes."""
    cdef Cursor whole = cursor_over(table, len(table))
    cdef Cursor span = take_sized(&whole, 4)
    cdef const uint8_t *start
    fields = []
    while left(&span):
        start = span.at
        name = bytes_of(take_sized(&span, 1))
        skip_value(&span, 1)
        fields.append((name, bytes_of(Cursor(start, span.at))))
    return fields
