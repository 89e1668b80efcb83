# A published message, and its properties.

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


cdef uint64_t take_flags(Cursor *cursor) except? 0:
    cdef uint64_t flags = take_number(cursor, 2)
    if flags & 0b11:
        raise malformed("a content header has flags for properties that do not exist")
    return flags


cdef inline Cursor take_property(Cursor *cursor, int index) except *:
    """Its bytes, without any length before them."""
    cdef int width
    if index == DELIVERY_MODE or index == PRIORITY or index == TIMESTAMP:
        width = 8 if index == TIMESTAMP else 1
        return cursor_over(<const char *>take(cursor, width), width)
    return take_sized(cursor, 4 if index == HEADERS else 1)


@cython.final
@cython.no_gc
cdef class Message:
    """A basic.publish with its content. One that is too large comes at once, with no body."""

    cdef readonly int channel
    cdef readonly str exchange, routing_key
    cdef readonly bint mandatory, immediate
    cdef readonly uint64_t size
    cdef readonly object body

    cdef readonly bytes properties
    cdef readonly dict headers
    cdef readonly bint persistent
    cdef readonly int priority
    cdef readonly bytes reply_to, expiration, user_id

    cdef uint64_t missing  # bytes of the body that have yet to come

    cdef int take_header(self, Cursor frame) except -1:
        if take_number(&frame, 2) != CLASS_BASIC:
            raise ConnectionFault(Reply.UNEXPECTED_FRAME, "a content header is not of class basic")
        take(&frame, 2)  # the weight, which is unused
        self.size = self.missing = take_number(&frame, 8)
        self.properties = marked(frame)

        cdef uint64_t flags = take_flags(&frame)
        for index in range(PROPERTY_COUNT):
            if has_property(flags, index):
                self.note_property(index, take_property(&frame, index))
        return check_all_taken(&frame)

    cdef inline int note_property(self, int index, Cursor value) except -1:
        if index == HEADERS:
            self.headers = table_of(value, 1) or None
        elif index == DELIVERY_MODE:
            self.persistent = value.at[0] == PERSISTENT
        elif index == PRIORITY:
            self.priority = value.at[0]
        elif index == REPLY_TO:
            self.reply_to = bytes_of(value)
        elif index == EXPIRATION:
            self.expiration = bytes_of(value)
        elif index == USER_ID:
            self.user_id = bytes_of(value)
        return 0


cdef bytes marked(Cursor properties):
    cdef bytes stored = PyBytes_FromStringAndSize(NULL, len(MARK) + left(&properties))
    memcpy(PyBytes_AS_STRING(stored), PyBytes_AS_STRING(MARK), len(MARK))
    memcpy(PyBytes_AS_STRING(stored) + len(MARK), properties.at, left(&properties))
    return stored


cdef Cursor unmarked(bytes stored) except *:
    cdef Cursor properties = cursor_over(stored, len(stored))
    take(&properties, len(MARK))
    return properties


def split_properties(bytes stored not None):
    """All the bytes of each property in turn, which are none if it is absent."""
    cdef Cursor properties = unmarked(stored)
    cdef uint64_t flags = take_flags(&properties)
    cdef const uint8_t *start
    fields = []
    for index in range(PROPERTY_COUNT):
        start = properties.at
        if has_property(flags, index):
            take_property(&properties, index)
        fields.append(bytes_of(Cursor(start, properties.at)))
    return fields


def is_amqp(bytes stored not None):
    """Whether these are marked and laid out as the server stores them. Tables are not entered."""
    if len(stored) < len(MARK):
        return False
    if memcmp(PyBytes_AS_STRING(stored), PyBytes_AS_STRING(MARK), len(MARK)):
        return False
    cdef Cursor properties = unmarked(stored)
    cdef uint64_t flags
    cdef int index
    try:
        flags = take_flags(&properties)
        for index in range(PROPERTY_COUNT):
            if has_property(flags, index):
                take_property(&properties, index)
    except ConnectionFault:
        return False
    return not left(&properties)
