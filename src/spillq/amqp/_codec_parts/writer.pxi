# What the server sends, gathered until the socket takes it.

cdef enum:
    SHARE_FROM = 16384  # a longer piece of a body goes to the socket without a copy
    FIRST_CAPACITY = 512
    MIN_FRAME_MAX = 4096
    DELIVER_SIZE = 4 + 8 + 1 + 3  # a basic.deliver, without the text of its three names
    HEADER_SIZE = 2 + 2 + 8  # a content header, without its properties

cdef uint64_t BASIC_DELIVER = Method.BASIC_DELIVER


cdef int overflow(uint64_t number, int width) except -1:
    raise OverflowError(f"{number} does not fit a field of {width} bytes")


cdef inline bint is_sent_as_stored(const sq_batch_delivery *delivery) except -1:
    if delivery.is_dead_letter or delivery.body.data == NULL or delivery.body.size >= SHARE_FROM:
        return False
    return delivery.properties.data != NULL and is_well_formed(cursor_in(delivery.properties))


@cython.final
cdef class Writer:
    """A call that raises has added nothing, unless it ran out of memory."""

    cdef readonly Py_ssize_t size  # of all that `take` would give
    cdef Py_ssize_t max_payload
    cdef list pieces
    cdef bytearray tail
    cdef Py_ssize_t used  # of the tail

    def __cinit__(self):
        self.max_payload = MIN_FRAME_MAX - FRAME_OVERHEAD
        self.pieces = []
        self.tail = bytearray()

    def limit_frames(self, uint32_t frame_max):
        if frame_max < MIN_FRAME_MAX:
            raise ValueError(f"frame_max is at least {<int>MIN_FRAME_MAX}")
        self.max_payload = frame_max - FRAME_OVERHEAD

    def take(self):
        self.close_tail()
        pieces, self.pieces, self.size = self.pieces, [], 0
        return pieces

    def heartbeat(self):
        self.end_frame(self.start_frame(FRAME_HEARTBEAT, 0))

    def method(self, uint16_t channel, method, tuple arguments not None):
        """A table is given as its bytes."""
        cdef Py_ssize_t used = self.used
        try:
            self.put_method(channel, method, arguments)
        except BaseException:
            self.size -= self.used - used
            self.used = used
            raise

    def message(
        self, uint16_t channel, method, tuple arguments not None, bytes stored not None, body
    ):
        """The body must not change until the socket has taken it."""
        cdef Cursor properties = unmarked(cursor_over(stored, len(stored)))
        cdef Py_buffer view
        PyObject_GetBuffer(body, &view, PyBUF_SIMPLE)
        try:
            self.method(channel, method, arguments)
            self.put_header(channel, properties, view.len)
            self.put_body(channel, body, cursor_over(<char *>view.buf, view.len))
        finally:
            PyBuffer_Release(&view)

    def message_head(
        self, uint16_t channel, method, tuple arguments not None, bytes stored not None,
        Py_ssize_t body_size,
    ):
        """For a message whose body follows in pieces."""
        cdef Cursor properties = unmarked(cursor_over(stored, len(stored)))
        self.method(channel, method, arguments)
        self.put_header(channel, properties, body_size)

    def body(self, uint16_t channel, bytes piece not None):
        self.put_body(channel, piece, cursor_over(piece, len(piece)))

    def deliveries(self, uint16_t channel, str consumer not None, uint64_t tag, batch, part):
        """Writes a basic.deliver for each in a range of the batch, with tags from `tag` on.

        It stops before one that has more to it than its stored bytes, or that is better not copied.
        Returns how many it wrote, and the largest size of properties.
        """
        cdef sq_batch_delivery delivery
        cdef Py_ssize_t consumer_size
        cdef const char *consumer_text = PyUnicode_AsUTF8AndSize(consumer, &consumer_size)
        cdef sq_span consumer_tag = sq_span(consumer_text, consumer_size)
        cdef size_t largest = 0, written = 0
        cdef Part chosen = part_of(part)
        while written < chosen.count:
            read_part(batch, chosen, written, &delivery)
            if not is_sent_as_stored(&delivery):
                break
            self.put_deliver(channel, consumer_tag, tag + written, &delivery)
            self.put_header(channel, unmarked(cursor_in(delivery.properties)), delivery.body.size)
            self.put_body(channel, None, cursor_in(delivery.body))
            largest = max(largest, delivery.properties.size)
            written += 1
        return written, largest

    # ---- Frames ----

    cdef int put_method(self, int channel, method, tuple arguments) except -1:
        cdef bytes signature = METHODS[method][1]
        cdef Py_ssize_t frame = self.start_frame(FRAME_METHOD, channel)
        cdef Py_ssize_t index = 0
        cdef unsigned mask = 0
        cdef bint is_set
        cdef char kind
        self.put_number(method, 4)
        for kind in signature:
            if kind == b"_":
                self.put_number(0, 2)
                continue
            value = arguments[index]
            index += 1
            if kind != b"b":
                mask = 0
                self.put_field(kind, value)
                continue
            is_set = value is True or value == 1
            if not mask:
                mask = 1
                self.put_number(0, 1)
            PyByteArray_AS_STRING(self.tail)[self.used - 1] |= mask if is_set else 0
            mask <<= 1
        if index != len(arguments):
            raise TypeError(f"{method} takes {index} arguments")
        return self.end_frame(frame)

    cdef int put_deliver(
        self, int channel, sq_span consumer, uint64_t tag, const sq_batch_delivery *delivery
    ) except -1:
        cdef sq_span exchange = delivery.exchange, key = delivery.routing_key
        if (consumer.size | exchange.size | key.size) > 0xFF:
            return overflow(max(consumer.size, exchange.size, key.size), 1)
        cdef size_t size = DELIVER_SIZE + consumer.size + exchange.size + key.size
        cdef char *at = self.claim_frame(FRAME_METHOD, channel, size)
        at = store_name(store_number(at, BASIC_DELIVER, 4), consumer)
        at = store_number(store_number(at, tag, 8), delivery.redelivered, 1)
        store_name(store_name(at, exchange), key)
        return 0

    cdef int put_header(self, int channel, Cursor properties, Py_ssize_t body_size) except -1:
        cdef char *at = self.claim_frame(FRAME_HEADER, channel, HEADER_SIZE + left(&properties))
        at = store_number(store_number(at, CLASS_BASIC, 2), 0, 2)  # the weight is unused
        memmove(store_number(at, body_size, 8), properties.at, left(&properties))
        return 0

    cdef int put_body(self, int channel, body, Cursor content) except -1:
        """`body` holds the content, and may be None if that is too short to be shared."""
        cdef Py_ssize_t start = 0, size
        while start < left(&content):
            size = min(left(&content) - start, self.max_payload)
            if size < SHARE_FROM:
                memmove(self.claim_frame(FRAME_BODY, channel, size), content.at + start, size)
            else:
                store_frame_head(self.claim(FRAME_HEAD_SIZE), FRAME_BODY, channel, size)
                self.close_tail()
                self.pieces.append(memoryview(body)[start:start + size])
                self.size += size
                self.put_number(FRAME_END, 1)
            start += size
        return 0

    cdef inline char *claim_frame(self, int kind, int channel, Py_ssize_t size) except NULL:
        """For a payload of known size. Returns where that is to go."""
        cdef char *at = store_frame_head(self.claim(FRAME_OVERHEAD + size), kind, channel, size)
        store_number(at + size, FRAME_END, 1)
        return at

    cdef inline Py_ssize_t start_frame(self, int kind, int channel) except -1:
        """Returns where its payload starts, for `end_frame`."""
        store_frame_head(self.claim(FRAME_HEAD_SIZE), kind, channel, 0)
        return self.used

    cdef inline int end_frame(self, Py_ssize_t start) except -1:
        store_number(PyByteArray_AS_STRING(self.tail) + start - 4, self.used - start, 4)
        return self.put_number(FRAME_END, 1)

    # ---- Fields ----

    cdef int put_field(self, char kind, value) except -1:
        cdef const char *text
        cdef Py_ssize_t size
        if kind == b"s":
            text = PyUnicode_AsUTF8AndSize(value, &size)
            return self.put_sized(text, size, 1)
        if kind in b"rSt":
            text, size = <bytes?>value, len(value)
            if kind == b"t":
                return self.put(text, size)
            return self.put_sized(text, size, 1 if kind == b"r" else 4)
        return self.put_number(value, width_of(kind))

    cdef inline int put_sized(self, const char *start, Py_ssize_t size, int width) except -1:
        self.put_number(size, width)
        return self.put(start, size)

    cdef inline int put_number(self, uint64_t number, int width) except -1:
        if width < 8 and number >> 8 * width:
            return overflow(number, width)
        store_number(self.claim(width), number, width)
        return 0

    cdef inline int put(self, const void *start, Py_ssize_t size) except -1:
        memmove(self.claim(size), start, size)
        return 0

    cdef inline char *claim(self, Py_ssize_t size) except NULL:
        cdef Py_ssize_t needed = self.used + size
        if needed > PyByteArray_GET_SIZE(self.tail):
            PyByteArray_Resize(self.tail, max(2 * needed, <Py_ssize_t>FIRST_CAPACITY))
        self.used = needed
        self.size += size
        return PyByteArray_AS_STRING(self.tail) + needed - size

    cdef int close_tail(self) except -1:
        if self.used:
            PyByteArray_Resize(self.tail, self.used)
            self.pieces.append(self.tail)
            self.tail, self.used = bytearray(), 0
        return 0


# Each of these returns the end of what it has stored.

cdef inline char *store_number(char *digits, uint64_t number, int width) noexcept:
    cdef int place
    for place in range(width):
        digits[place] = <char>(number >> 8 * (width - 1 - place))
    return digits + width


cdef inline char *store_name(char *at, sq_span name) noexcept:
    at = store_number(at, name.size, 1)
    memmove(at, name.data, name.size)
    return at + name.size


cdef inline char *store_frame_head(char *at, int kind, int channel, Py_ssize_t size) noexcept:
    return store_number(store_number(store_number(at, kind, 1), channel, 2), size, 4)
