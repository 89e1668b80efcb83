# What a client sends, as commands and runs of whole messages.

cdef dict METHODS = {method.value: (method, method.signature) for method in Method}
cdef uint64_t BASIC_PUBLISH = Method.BASIC_PUBLISH, BASIC_ACK = Method.BASIC_ACK
# The types of their arguments are checked. Other tables go to the store, which takes plain values.
cdef frozenset TYPED = frozenset({Method.QUEUE_DECLARE, Method.BASIC_CONSUME})


cdef enum:
    MAX_ACKS = 4096  # in one command


@cython.final
@cython.no_gc
cdef class Command:
    """Acks in a row make one, whose only argument has the bytes of all of theirs."""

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
            arguments.append(name_of(take_sized(frame, 1)))
        elif kind in b"rS":
            arguments.append(bytes_of(take_sized(frame, 1 if kind == b"r" else 4)))
        elif kind == b"t":
            arguments.append(table_of(take_sized(frame, 4), 1, method in TYPED))
        else:
            arguments.append(take_number(frame, width_of(kind)))
    check_all_taken(frame)
    return arguments


@cython.final
cdef class Reader:
    """It holds only bytes that have come: no length that a client states is allocated."""

    cdef public uint32_t frame_max
    cdef public uint64_t max_message_size
    cdef public int max_channels
    cdef readonly bint is_derailed  # where the next frame starts is not known, so all is ignored

    cdef bytearray inbox
    cdef Py_ssize_t taken
    cdef Draft latest  # the unfinished message that began last
    cdef dict unfinished  # the others, by channel
    cdef uint64_t unfinished_bytes
    cdef object fault  # that came behind what `next` has returned
    # While `next` runs:
    cdef Publishes publishes
    cdef Command command
    cdef bytearray acks  # of the command
    cdef Draft spare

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
        """A Command, Publishes, or None until more has come. Heartbeats are passed over."""
        if (fault := self.fault) is not None:
            self.fault = None
            raise fault
        try:
            self.take_frames()
        except ConnectionFault as met:
            if self.command is None and self.publishes is None:
                raise
            self.fault = met
        whole = self.publishes if self.command is None else self.command
        self.publishes = self.command = self.acks = self.spare = None
        return whole

    cdef int take_frames(self) except -1:
        cdef Cursor rest, frame
        cdef uint64_t size
        cdef int kind, channel
        while not self.is_derailed and (self.command is None or self.acks is not None):
            rest = cursor_over(PyByteArray_AS_STRING(self.inbox), len(self.inbox))
            take(&rest, self.taken)
            if left(&rest) < FRAME_HEAD_SIZE:
                return self.forget_taken()
            kind = <int>take_number(&rest, 1)
            channel = <int>take_number(&rest, 2)
            size = take_number(&rest, 4)
            # Some clients leave the overhead out of their count, and RabbitMQ lets them.
            if size > self.frame_max:
                raise self.derail(f"a frame of {size} bytes passes frame_max, {self.frame_max}")
            if <uint64_t>left(&rest) <= size:
                return self.forget_taken()
            frame = cursor_over(<const char *>take(&rest, size), size)
            if take(&rest, 1)[0] != FRAME_END:
                raise self.derail("a frame does not end where its length says")
            if self.ends_run(kind, channel, frame):
                return 0
            self.taken += size + FRAME_OVERHEAD
            self.take_frame(kind, channel, frame)
        return self.forget_taken() if self.is_derailed else 0

    cdef inline bint ends_run(self, int kind, int channel, Cursor frame) except -1:
        """Whether the frame is no part of the publishes or the acks that have been gathered."""
        cdef uint64_t method = 0
        if kind == FRAME_METHOD and left(&frame) >= 4:
            method = take_number(&frame, 4)
        if self.acks is not None:
            if len(self.acks) == MAX_ACKS * ACK_SIZE:
                return True
            return channel != self.command.channel or method != BASIC_ACK
        if self.publishes is None:
            return False
        if channel != self.publishes.channel or self.publishes.is_full():
            return True
        return kind == FRAME_METHOD and method != BASIC_PUBLISH

    cdef int forget_taken(self) except -1:
        if self.taken:
            del self.inbox[:self.taken]
            self.taken = 0
        return 0

    cdef object derail(self, str cause):
        self.is_derailed = True
        self.taken = len(self.inbox)
        return malformed(cause)

    cdef inline Draft draft_on(self, int channel):
        if self.latest is not None and self.latest.channel == channel:
            return self.latest
        return self.unfinished.get(channel) if self.unfinished else None

    cdef int take_frame(self, int kind, int channel, Cursor frame) except -1:
        cdef Draft draft = self.draft_on(channel)
        if kind == FRAME_METHOD:
            if draft is not None:
                self.finish(draft)
                if not draft.facts.is_too_large:
                    raise unexpected("a method came before the end of a message", channel)
            return self.take_method(channel, frame)
        if kind == FRAME_HEADER:
            if draft is None or draft.has_header:
                raise unexpected("a content header follows no basic.publish", channel)
            return self.take_header(draft, frame)
        if kind == FRAME_BODY:
            if draft is None or not draft.has_header:
                raise unexpected("a body follows no content header", channel)
            return self.take_body(draft, frame)
        if kind != FRAME_HEARTBEAT:
            raise malformed(f"a frame is of the unknown type {kind}")
        if channel:
            raise unexpected("a heartbeat", channel)
        return check_all_taken(&frame)

    cdef int take_method(self, int channel, Cursor frame) except -1:
        cdef uint64_t number = take_number(&frame, 4)
        if number == BASIC_PUBLISH:
            return self.start_message(channel, frame)
        if number == BASIC_ACK:
            return self.take_ack(channel, frame)
        cdef tuple known = METHODS.get(number)
        if known is None:
            raise unsupported(f"method {number & 0xFFFF} of class {number >> 16}")
        method, signature = known
        return self.make_command(channel, method, take_arguments(&frame, method, signature))

    cdef int make_command(self, int channel, object method, list arguments) except -1:
        cdef Command command = Command.__new__(Command)
        command.channel, command.method, command.arguments = channel, method, arguments
        self.command = command
        return 0

    cdef int take_ack(self, int channel, Cursor frame) except -1:
        cdef const uint8_t *arguments = take(&frame, ACK_SIZE)
        check_all_taken(&frame)
        if self.acks is None:
            acks = bytearray()
            self.make_command(channel, METHODS[BASIC_ACK][0], [acks])
            self.acks = acks
        return extend(self.acks, arguments, ACK_SIZE)

    cdef int start_message(self, int channel, Cursor frame) except -1:
        cdef Draft draft = Draft.__new__(Draft) if self.spare is None else self.spare
        self.spare = None
        draft.take_method(channel, frame)
        if not channel or len(self.unfinished) + (self.latest is not None) >= self.max_channels:
            raise ConnectionFault(Reply.CHANNEL_ERROR, f"channel {channel} is not open")
        if self.latest is not None:
            self.unfinished[self.latest.channel] = self.latest
        self.latest = draft
        return 0

    cdef int take_header(self, Draft draft, Cursor frame) except -1:
        """One that is too large is handed on at once, and its body is thrown away as it comes."""
        cdef Cursor no_body = Cursor(frame.at, frame.at)
        draft.take_header(frame)
        if draft.facts.size > self.max_message_size:
            draft.facts.is_too_large = True
            self.hand_on(draft, no_body)
            return PyByteArray_Resize(draft.properties, len(MARK))
        if draft.missing:
            return self.hold(len(draft.properties))
        self.hand_on(draft, no_body)
        return self.finish(draft)

    cdef int take_body(self, Draft draft, Cursor frame) except -1:
        cdef uint64_t size = left(&frame)
        if size > draft.missing:
            raise unexpected("a body is longer than its header says", draft.channel)
        if draft.facts.is_too_large:
            draft.missing -= size
            return 0 if draft.missing else self.finish(draft)
        self.hold(size)
        if size != draft.facts.size:
            if draft.body is None:
                draft.body = bytearray()
            extend(draft.body, frame.at, size)
            frame.at = frame.end
        draft.missing -= size
        if draft.missing:
            return 0
        self.hand_on(draft, frame)
        return self.finish(draft)

    cdef inline int hand_on(self, Draft draft, Cursor body) except -1:
        cdef Publishes publishes = self.publishes
        if publishes is None:
            publishes = Publishes.__new__(Publishes)
            publishes.channel = draft.channel
        publishes.add(draft, body)
        self.publishes = publishes
        return 0

    cdef int hold(self, uint64_t size) except -1:
        """One message on each of thousands of channels would otherwise have no useful bound."""
        self.unfinished_bytes += size
        cdef uint64_t limit = 2 * (self.max_message_size + self.frame_max)
        if self.unfinished_bytes > limit:
            raise ConnectionFault(
                Reply.RESOURCE_ERROR, f"the half-sent messages of a connection pass {limit} bytes"
            )
        return 0

    cdef int finish(self, Draft draft) except -1:
        if draft is self.latest:
            self.latest = None
        else:
            del self.unfinished[draft.channel]
        if draft.facts.size and not draft.facts.is_too_large:
            self.unfinished_bytes -= len(draft.properties) + draft.facts.size - draft.missing
        draft.body = None
        self.spare = draft
        return 0
