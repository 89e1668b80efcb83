# A message's properties.

# In the order of their flags, from the highest bit down. The rest are short strings.
cdef enum:
    HEADERS = 2
    DELIVERY_MODE = 3
    PRIORITY = 4
    REPLY_TO = 6
    EXPIRATION = 7
    TIMESTAMP = 9
    USER_ID = 11
    PROPERTY_COUNT = 14

cdef enum:
    PERSISTENT = 2

# Stored before the flags, to tell these properties from another program's.
cdef bytes MARK = b"AMQP"
PROPERTIES_MARK = MARK


cdef inline bint has_property(uint64_t flags, int index) noexcept:
    return flags >> (15 - index) & 1


cdef uint64_t take_flags(Cursor *cursor) except? -1:
    cdef uint64_t flags = take_number(cursor, 2)
    if flags & 0b11:
        raise malformed("a content header has flags for properties that do not exist")
    return flags


cdef inline const uint8_t *pass_property(Cursor *cursor, int index) except NULL:
    if index == DELIVERY_MODE or index == PRIORITY or index == TIMESTAMP:
        return take(cursor, 8 if index == TIMESTAMP else 1)
    return pass_sized(cursor, 4) if index == HEADERS else pass_sized(cursor, 1)


cdef inline bint is_marked(Cursor stored) noexcept:
    return left(&stored) >= len(MARK) and memcmp(stored.at, PyBytes_AS_STRING(MARK), len(MARK)) == 0


cdef inline Cursor unmarked(Cursor stored) except *:
    take(&stored, len(MARK))
    return stored


def split_properties(bytes stored not None):
    """All the bytes of each property in turn, which are none if it is absent."""
    cdef Cursor properties = unmarked(cursor_over(stored, len(stored)))
    cdef uint64_t flags = take_flags(&properties)
    cdef const uint8_t *start
    fields = []
    for index in range(PROPERTY_COUNT):
        start = properties.at
        if has_property(flags, index):
            pass_property(&properties, index)
        fields.append(bytes_of(Cursor(start, properties.at)))
    return fields


cdef bint is_well_formed(Cursor stored) except -1:
    if not is_marked(stored):
        return False
    cdef Cursor properties = unmarked(stored)
    cdef uint64_t flags
    cdef int index
    try:
        flags = take_flags(&properties)
        for index in range(PROPERTY_COUNT):
            if has_property(flags, index):
                pass_property(&properties, index)
    except ConnectionFault:
        return False
    return not left(&properties)


def is_amqp(bytes stored not None):
    """Whether these are marked and laid out as the server stores them. Tables are not entered."""
    return is_well_formed(cursor_over(stored, len(stored)))
