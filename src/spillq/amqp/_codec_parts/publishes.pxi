# The messages that a channel has published in a row, on their way into the store.

cdef enum:
    MAX_RUN = 512  # messages
    MAX_RUN_BYTES = 256 * 1024  # which the last of them may pass


@cython.final
@cython.no_gc
cdef class Message:
    """A copy of one, for the rare cases. One that is too large has no body."""

    cdef readonly str exchange, routing_key
    cdef readonly bint mandatory, persistent
    cdef readonly uint64_t size
    cdef readonly object body, ttl
    cdef readonly bytes properties
    cdef readonly int priority
    cdef Place headers_place

    @property
    def headers(self):
        if not self.headers_place.size:
            return None
        cdef sq_span properties = sq_span(self.properties, len(self.properties))
        return table_of(property_at(properties, self.headers_place), 1)


@cython.final
@cython.no_gc
cdef class Stretch:
    """Stored messages that get one answer. One that is refused or returned stands alone."""

    cdef readonly Py_ssize_t count, persistent_count
    cdef readonly uint64_t size  # of their bodies and properties
    cdef readonly uint64_t persistent_size  # of the bodies
    cdef readonly uint64_t awaited_id  # of the last that is persistent, or 0
    cdef readonly bint is_refused
    cdef readonly Message returned


@cython.final
@cython.no_gc
cdef class Publishes:
    """They leave from the front: each is checked, stored and answered, or else skipped.

    Once the reader has handed it over, nothing in it moves, so a thread may store it.
    """

    cdef readonly int channel
    cdef bytearray message_array, fact_array
    cdef sq_batch_message *messages
    cdef Facts *facts
    cdef size_t count, answered, stored, checked
    cdef uint64_t size  # of all that it holds
    cdef list blocks  # which the messages point into
    cdef char *free_at
    cdef size_t free_size
    cdef dict large_bodies  # by the message's index

    def __cinit__(self):
        self.message_array, self.fact_array, self.blocks = bytearray(), bytearray(), []

    def __len__(self):
        """Of those that have yet to be stored."""
        return self.count - self.stored

    @property
    def held(self):
        """Bytes, until all of it is freed."""
        return self.size

    # ---- For the reader ----

    cdef inline bint is_full(self) noexcept:
        return self.count >= MAX_RUN or self.size >= MAX_RUN_BYTES

    cdef int add(self, Draft draft, Cursor body) except -1:
        """The body is the draft's, if that has one."""
        cdef size_t properties_size = len(draft.properties)
        self.make_room(draft.exchange.size + draft.routing_key.size + properties_size + left(&body))
        cdef sq_batch_message *message = &self.messages[self.count]
        message.exchange = self.keep(draft.exchange.text, draft.exchange.size)
        message.routing_key = self.keep(draft.routing_key.text, draft.routing_key.size)
        message.properties = self.keep(PyByteArray_AS_STRING(draft.properties), properties_size)
        message.body = self.keep(<const char *>body.at, left(&body))
        if draft.body is not None:
            self.large_bodies = self.large_bodies or {}
            self.large_bodies[self.count] = draft.body
            message.body = sq_span(PyByteArray_AS_STRING(draft.body), len(draft.body))
            self.size += message.body.size
        message.headers = span_of(property_at(message.properties, draft.facts.headers))
        message.ttl, message.priority = SQ_BATCH_NO_TTL, draft.facts.priority
        message.persistent = draft.facts.persistent
        self.facts[self.count] = draft.facts
        self.count += 1
        return 0

    cdef inline int make_room(self, size_t size) except -1:
        """For one more message. Everything doubles, since most runs are very short or long."""
        cdef size_t more = self.count + 1
        if self.count * sizeof(Facts) == <size_t>len(self.fact_array):
            grow(self.message_array, more * sizeof(sq_batch_message))
            self.messages = <sq_batch_message *>PyByteArray_AS_STRING(self.message_array)
            grow(self.fact_array, more * sizeof(Facts))
            self.facts = <Facts *>PyByteArray_AS_STRING(self.fact_array)
        if size > self.free_size:
            block = PyByteArray_FromStringAndSize(NULL, size + self.size)
            self.blocks.append(block)
            self.free_at, self.free_size = PyByteArray_AS_STRING(block), size + self.size
        return 0

    cdef inline sq_span keep(self, const char *start, size_t size) noexcept:
        memmove(self.free_at, start, size)
        self.free_at += size
        self.free_size -= size
        self.size += size
        return sq_span(self.free_at - size, size)

    # ---- One at a time ----

    cdef Message copy(self, size_t index):
        cdef const sq_batch_message *source = &self.messages[index]
        cdef const Facts *facts = &self.facts[index]
        cdef Message message = Message.__new__(Message)
        message.exchange = name_of(cursor_in(source.exchange))
        message.routing_key = name_of(cursor_in(source.routing_key))
        message.properties = bytes_of(cursor_in(source.properties))
        message.mandatory, message.persistent = facts.mandatory, facts.persistent
        message.size, message.priority = facts.size, facts.priority
        message.headers_place = facts.headers
        message.ttl = None if source.ttl == SQ_BATCH_NO_TTL else source.ttl / 1e6
        if self.large_bodies and index in self.large_bodies:
            message.body = self.large_bodies[index]
        elif not facts.is_too_large:
            message.body = bytes_of(cursor_in(source.body))
        return message

    cdef inline int check_not_empty(self) except -1:
        if self.stored == self.count:
            raise IndexError("no message is left")
        return 0

    def peek(self):
        """The next to be stored. It has a time to live only once it has been checked."""
        self.check_not_empty()
        return self.copy(self.stored)

    def skip(self):
        self.check_not_empty()
        self.answered = self.stored = self.stored + 1

    # ---- In batches ----

    def check(self, PublishRules rules not None, size_t most):
        """Chooses up to so many for `store`, and stops before one that breaks the rules.

        If that is the first, it raises the fault. It also stops before one that has to be stored by
        itself, and returns False if that is the first.
        """
        cdef set allowed = set()
        cdef sq_span last = sq_span(NULL, SIZE_MAX), name
        cdef bint is_new
        self.checked = self.stored
        try:
            while self.checked < self.count and self.checked - self.stored < most:
                name = self.messages[self.checked].exchange
                is_new = name.size != last.size or memcmp(name.data, last.data, name.size) != 0
                last = name
                if rules.check(
                    &self.messages[self.checked], &self.facts[self.checked],
                    allowed if is_new else None,
                ):
                    return self.checked > self.stored
                self.checked += 1
        except Fault:
            if self.checked == self.stored:
                raise
        return True

    def store(self, namespace):
        """For `run_batch`. Even if it raises, `answer` has the messages before that one."""
        spillq_api.publish(namespace, self.messages, self.checked, &self.stored)

    def answer(self):
        """The next Stretch, or None."""
        if self.answered == self.stored:
            return None
        cdef Stretch stretch = Stretch.__new__(Stretch)
        cdef const sq_batch_message *message
        cdef bint is_returned, is_awaited, stands_alone = False
        while self.answered < self.stored and not stands_alone:
            message = &self.messages[self.answered]
            is_returned = self.facts[self.answered].mandatory and not message.accepted
            is_awaited = message.accepted and message.persistent
            stands_alone = is_returned or message.rejected
            # Those that wait for no disk are not made to.
            if stretch.count and (stands_alone or (is_awaited and not stretch.awaited_id)):
                break
            if message.rejected:
                stretch.is_refused = True
            elif is_returned:
                stretch.returned = self.copy(self.answered)
            if is_awaited:
                stretch.awaited_id = message.id
                stretch.persistent_count += 1
                stretch.persistent_size += message.body.size
            stretch.count += 1
            stretch.size += message.body.size + message.properties.size
            self.answered += 1
        return stretch
