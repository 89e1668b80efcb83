# A published message while its frames come, and what may not be published.

cdef bytes DIRECT_REPLY_TO = limits.DIRECT_REPLY_TO.encode()
cdef int64_t MAX_EXPIRATION = limits.MAX_MILLISECONDS


# Where a property lies within the stored properties. It is absent if that is at 0.
cdef struct Place:
    uint32_t offset, size


cdef struct Facts:
    uint64_t size  # of the body
    Place headers, expiration, user_id
    uint8_t priority
    bint mandatory, immediate, persistent, wants_direct_reply, has_copy_headers, is_too_large


cdef struct Name:
    uint8_t size
    char text[255]


cdef inline void keep_name(Name *name, Cursor span) noexcept:
    name.size = <uint8_t>left(&span)
    memmove(name.text, span.at, left(&span))


cdef inline Cursor property_at(sq_span properties, Place place) noexcept:
    return cursor_over(properties.data + place.offset, place.size)


@cython.final
@cython.no_gc
@cython.internal
cdef class Draft:
    """A basic.publish, and as much of its content as has come. It serves one after another."""

    cdef int channel
    cdef Name exchange, routing_key
    cdef Facts facts
    cdef bint has_header
    cdef uint64_t missing  # bytes of the body that have yet to come
    cdef bytearray properties  # as they are stored
    cdef bytearray body  # if it takes several frames

    def __cinit__(self):
        self.properties = bytearray(MARK)

    cdef int take_method(self, int channel, Cursor frame) except -1:
        take(&frame, 2)
        keep_name(&self.exchange, take_name(&frame))
        keep_name(&self.routing_key, take_name(&frame))
        cdef uint8_t bits = take(&frame, 1)[0]
        memset(&self.facts, 0, sizeof(Facts))
        self.facts.mandatory, self.facts.immediate = bits & 1 != 0, bits & 2 != 0
        self.channel, self.has_header, self.missing, self.body = channel, False, 0, None
        return check_all_taken(&frame)

    cdef int take_header(self, Cursor frame) except -1:
        if take_number(&frame, 2) != CLASS_BASIC:
            raise ConnectionFault(Reply.UNEXPECTED_FRAME, "a content header is not of class basic")
        take(&frame, 2)  # the weight, which is unused
        cdef uint64_t size = take_number(&frame, 8)
        cdef Cursor whole = frame, value
        cdef uint64_t flags = take_flags(&frame)
        cdef int index
        for index in range(PROPERTY_COUNT):
            if has_property(flags, index):
                value = passed(&frame, pass_property(&frame, index))
                self.note(index, value, Place(len(MARK) + (value.at - whole.at), left(&value)))
        check_all_taken(&frame)
        PyByteArray_Resize(self.properties, len(MARK) + left(&whole))
        memmove(PyByteArray_AS_STRING(self.properties) + len(MARK), whole.at, left(&whole))
        self.facts.size = self.missing = size
        self.has_header = True
        return 0

    cdef inline int note(self, int index, Cursor value, Place place) except -1:
        if index == HEADERS:
            self.facts.headers, self.facts.has_copy_headers = place, check_items(value, True, 1)
        elif index == DELIVERY_MODE:
            self.facts.persistent = value.at[0] == PERSISTENT
        elif index == PRIORITY:
            self.facts.priority = value.at[0]
        elif index == REPLY_TO:
            self.facts.wants_direct_reply = equals(value, DIRECT_REPLY_TO)
        elif index == EXPIRATION:
            self.facts.expiration = place
        elif index == USER_ID:
            self.facts.user_id = place
        return 0


cdef int64_t ttl_of(Cursor expiration) except -1:
    cdef int64_t milliseconds = 0 if left(&expiration) else -1
    cdef Py_ssize_t place
    for place in range(left(&expiration)):
        if not b"0" <= expiration.at[place] <= b"9" or milliseconds > MAX_EXPIRATION:
            milliseconds = -1
            break
        milliseconds = 10 * milliseconds + expiration.at[place] - ord("0")
    if not 0 <= milliseconds <= MAX_EXPIRATION:
        raise precondition_failed(
            f"invalid expiration {text_of(expiration, b'replace')!r}: "
            f"it must be from 0 to {MAX_EXPIRATION} milliseconds"
        )
    return 1000 * milliseconds


@cython.final
cdef class PublishRules:
    """What a client may publish.

    `check_exchange` raises a fault for a name that it may not use, and returns whether that
    exchange's messages need more than a batch can do for them.
    """

    cdef bytes user
    cdef object check_exchange
    cdef uint64_t max_message_size

    def __cinit__(self, bytes user not None, uint64_t max_message_size, check_exchange):
        self.user, self.check_exchange = user, check_exchange
        self.max_message_size = max_message_size

    cdef int check(self, sq_batch_message *message, const Facts *facts, set allowed) except -1:
        """Sets its time to live, and returns whether it has to be stored by itself.

        `allowed` is None for an exchange that has just been checked.
        """
        cdef bint is_special = facts.wants_direct_reply or facts.has_copy_headers
        cdef Cursor user_id = property_at(message.properties, facts.user_id)
        if facts.is_too_large:
            raise precondition_failed(
                f"message size {facts.size} is larger than configured max size "
                f"{self.max_message_size}"
            )
        if facts.immediate:  # clients compare the text
            raise ConnectionFault(Reply.NOT_IMPLEMENTED, "immediate=true")
        if allowed is not None and (name := name_of(cursor_in(message.exchange))) not in allowed:
            is_special |= bool(self.check_exchange(name))
            allowed.add(name)
        if facts.user_id.offset and not equals(user_id, self.user):
            raise precondition_failed(
                f"user_id property set to {text_of(user_id, b'replace')!r} "
                f"but authenticated user was {self.user.decode()!r}"
            )
        if facts.expiration.offset:
            message.ttl = ttl_of(property_at(message.properties, facts.expiration))
        return is_special
