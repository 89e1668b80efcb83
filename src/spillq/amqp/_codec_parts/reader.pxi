# What a client sends, as commands and whole messages.

cdef dict METHODS = {method.value: (method, method.signature) for method in Method}
cdef object BASIC_PUBLISH = Method.BASIC_PUBLISH
# The types of their arguments are checked. Other tables go to the store, which takes plain values.
cdef frozenset TYPED = frozenset({Method.QUEUE_DECLARE, Method.BASIC_CONSUME})


@cython.final
@cython.no_gc
cdef class Command:
    cdef readonly int channel
    cdef readonly object method
    cdef readonly list arguments


cdef object unexpected(str what, int channel):
    return ConnectionFault(Reply.UNEXPECTED_FRAME, f"{what} on channel {channel}")


cdef inline int width_of(char kind) noexcept:
    if kind == b"o":
        return 1
    if kind == b"h":
        return 2
    return 4 if kind == b"l" else 8


cdef list take_arguments(Cursor *frame, object method, bytes signature):
    cdef list arguments = []
    cdef unsigned bits = 0, mask = 0  # no method has more bits in a row than one byte holds
    cdef char kind
    for kind in signature:
        if kind == b"b":
            if not mask:
                bits, mask = take(frame, 1)[0], 1
            arguments.append(bits & mask != 0)
            mask <<= 1
            continue
        mask = 0
        if kind == b"_":
            take(frame, 2)
        elif kind == b"s":
            arguments.append(take_name(frame))
        elif kind in b"rS":
            arguments.append(bytes_of(take_sized(frame, 1 if kind == b"r" else 4)))
        elif kind == b"t":
            arguments.append(table_of(take_sized(frame, 4), 1, method in TYPED))
        else:
            arguments.append(take_number(frame, width_of(kind)))
    check_all_taken(frame)
    return arguments


cdef int extend(bytearray array, const void *start, Py_ssize_t size) except -1:
    cdef Py_ssize_t used = PyByteArray_GET_SIZE(array)
    PyByteArray_Resize(array, used + size)
    memcpy(PyByteArray_AS_STRING(array) + used, start, size)
    return 0


@cython.final
cdef class Reader:
    """It holds only bytes that have come: no length that a client states is allocated."""

    cdef public uint32_t frame_max
    cdef public uint64_t max_message_size
    cdef public int max_channels
    cdef readonly bint is_derailed  # where the next frame starts is not known, so all is ignored

    cdef bytearray inbox
    cdef Py_ssize_t taken
    cdef dict unfinished  # messages, by channel
    cdef uint64_t unfinished_bytes

    def __cinit__(self, uint32_t frame_max):
        self.frame_max = frame_max
        self.inbox = bytearray()
        self.unfinished = {}

    @property
    def buffered(self):
        return len(self.inbox) - self.taken

    def feed(self, bytes received not None):
        if not self.is_derailed:
            self.forget_taken()
            extend(self.inbox, <const char *>received, len(received))

    def greeting(self):
        """The bytes that open a connection, or None if they have not all come."""
        if self.buffered < len(GREETING):
            return None
        self.taken += len(GREETING)
        return bytes(self.inbox[self.taken - len(GREETING):self.taken])

    def next(self):
        """A Command, a Message, or None until more has come. Heartbeats are passed over."""
        cdef Cursor rest, frame
        cdef uint64_t size
        cdef int kind, channel
        while not self.is_derailed:
            rest = cursor_over(PyByteArray_AS_STRING(self.inbox), len(self.inbox))
            take(&rest, self.taken)
            if left(&rest) < FRAME_HEAD_SIZE:
                break
            kind = <int>take_number(&rest, 1)
            channel = <int>take_number(&rest, 2)
            size = take_number(&rest, 4)
            # Some clients leave the overhead out of their count, and RabbitMQ lets them.
            if size > self.frame_max:
                raise self.derail(f"a frame of {size} bytes passes frame_max, {self.frame_max}")
            if <uint64_t>left(&rest) <= size:
                break
            frame = cursor_over(<const char *>take(&rest, size), size)
            if take(&rest, 1)[0] != FRAME_END:
                raise self.derail("a frame does not end where its length says")
            self.taken += size + FRAME_OVERHEAD
            whole = self.take_frame(kind, channel, frame)
            if whole is not None:
                return whole
        self.forget_taken()
        return None

    cdef int forget_taken(self) except -1:
        if self.taken:
            del self.inbox[:self.taken]
            self.taken = 0
        return 0

    cdef object derail(self, str cause):
        self.is_derailed = True
        self.taken = len(self.inbox)
        return malformed(cause)

    cdef object take_frame(self, int kind, int channel, Cursor frame):
        cdef Message message = self.unfinished.get(channel) if self.unfinished else None
        if kind == FRAME_METHOD:
            if message is not None:
                self.finish(message)
                if not self.is_too_large(message):
                    raise unexpected("a method came before the end of a message", channel)
            return self.take_method(channel, frame)
        if kind == FRAME_HEADER:
            if message is None or message.properties is not None:
                raise unexpected("a content header follows no basic.publish", channel)
            return self.take_header(message, frame)
        if kind == FRAME_BODY:
            if message is None or message.properties is None:
                raise unexpected("a body follows no content header", channel)
            return self.take_body(message, frame)
        if kind != FRAME_HEARTBEAT:
            raise malformed(f"a frame is of the unknown type {kind}")
        if channel:
            raise unexpected("a heartbeat", channel)
        check_all_taken(&frame)
        return None

    cdef object take_method(self, int channel, Cursor frame):
        cdef uint64_t number = take_number(&frame, 4)
        cdef tuple known = METHODS.get(number)
        if known is None:
            raise unsupported(f"method {number & 0xFFFF} of class {number >> 16}")
        method, signature = known
        cdef list arguments = take_arguments(&frame, method, signature)
        if method is BASIC_PUBLISH:
            return self.start_message(channel, arguments)
        cdef Command command = Command.__new__(Command)
        command.channel, command.method, command.arguments = channel, method, arguments
        return command

    cdef object start_message(self, int channel, list arguments):
        if not channel or len(self.unfinished) >= self.max_channels:
            raise ConnectionFault(Reply.CHANNEL_ERROR, f"channel {channel} is not open")
        cdef Message message = Message.__new__(Message)
        message.channel = channel
        message.exchange, message.routing_key, message.mandatory, message.immediate = arguments
        self.unfinished[channel] = message
        return None

    cdef inline bint is_too_large(self, Message message) noexcept:
        return message.size > self.max_message_size

    cdef object take_header(self, Message message, Cursor frame):
        message.take_header(frame)
        if self.is_too_large(message):
            return self.refuse(message)
        if not message.size:
            message.body = b""
            return self.finish(message)
        self.hold(len(message.properties))
        return None

    cdef Message refuse(self, Message message):
        """Its stand-in counts the body's frames as they are thrown away."""
        cdef Message stand_in = Message.__new__(Message)
        stand_in.channel, stand_in.properties = message.channel, b""
        stand_in.size = stand_in.missing = message.size
        self.unfinished[message.channel] = stand_in
        return message

    cdef object take_body(self, Message message, Cursor frame):
        cdef uint64_t size = left(&frame)
        if size > message.missing:
            raise unexpected("a body is longer than its header says", message.channel)
        message.missing -= size
        if self.is_too_large(message):
            if not message.missing:
                self.finish(message)
            return None
        if size == message.size:
            message.body = bytes_of(frame)
        else:
            if message.body is None:
                message.body = bytearray()
            extend(message.body, frame.at, size)
        self.hold(size)
        return None if message.missing else self.finish(message)

    cdef int hold(self, uint64_t size) except -1:
        """One message on each of thousands of channels would otherwise have no useful bound."""
        self.unfinished_bytes += size
        cdef uint64_t limit = 2 * (self.max_message_size + self.frame_max)
        if self.unfinished_bytes > limit:
            raise ConnectionFault(
                Reply.RESOURCE_ERROR, f"the half-sent messages of a connection pass {limit} bytes"
            )
        return 0

    cdef Message finish(self, Message message):
        del self.unfinished[message.channel]
        if message.size and not self.is_too_large(message):
            self.unfinished_bytes -= len(message.properties) + message.size - message.missing
        return message
