# The rows of a table. The core keeps them as the messages of a queue that is never fetched from.

cdef bytes encode_row_key(object key, str name):
    return encode_within(key, name, SQ_MAX_TABLE_KEY)


cdef bytes describe_row(sq_messages *messages, sq_digest *digest, key, ttl, if_absent):
    """All but the value. Keep the envelope returned, and `digest`, until the core has the row."""
    cdef bytes encoded = encode_row_key(key, "key")
    describe_plainly(messages, NULL)
    digest_key(encoded, digest)
    messages.key = digest
    messages.key_use = SQ_KEY_IF_ABSENT if to_flag(if_absent, "if_absent") else SQ_KEY_REPLACES
    messages.ttl = to_limit_micros(ttl, "ttl")
    return extend_envelope(messages, None, key_field(encoded, False))


cdef sq_selector select_row(object key, sq_digest *digest) except *:
    digest_key(encode_row_key(key, "key"), digest)
    return sq_selector(0, digest)


def put_row(Queue rows not None, key, value, ttl, if_absent):
    cdef sq_messages messages
    cdef sq_digest digest
    cdef sq_bytes span
    cdef uint64_t id
    _envelope = describe_row(&messages, &digest, key, ttl, if_absent)
    _value = hold_buffer(value, &span, "value")
    messages.bodies = &span
    return offer(rows, &messages, &id) != SQ_KEY_TAKEN


def get_row(Queue rows not None, key):
    cdef sq_digest digest
    found = peek_at(rows, select_row(key, &digest))
    return None if found is None else found.body


def delete_row(Queue rows not None, key):
    cdef sq_digest digest
    return cancel_one(rows, select_row(key, &digest))


def stage_put(Engine engine not None, Queue rows not None, key, value, ttl, if_absent):
    cdef Posting posting = Posting(MADE_BY_SPILLQ)
    posting.route = route_to(engine, (rows,))
    posting.envelope = describe_row(&posting.step.messages, &posting.digest, key, ttl, if_absent)
    posting.carry(value, "value")
    return posting


def stage_delete(Engine engine not None, Queue rows not None, key):
    cdef Posting posting = Posting(MADE_BY_SPILLQ)
    posting.route = route_to(engine, (rows,))
    posting.step.step = SQ_CANCEL_IF_THERE
    posting.step.cancelled = select_row(key, &posting.digest)
    return posting


cdef object id_if_holding(Queue rows, key, expected):
    """Each put gives a row a new id, so cancelling this one fails if the row has changed since."""
    cdef sq_digest digest
    cdef sq_bytes span
    _held = hold_buffer(expected, &span, "if_value")
    wanted = (<const char *>span.data)[:span.size]
    found = peek_at(rows, select_row(key, &digest))
    return found.id if found is not None and found.body == wanted else None


def put_row_if(Queue rows not None, key, value, ttl, expected):
    put = stage_put(rows.engine, rows, key, value, ttl, False)
    while (id := id_if_holding(rows, key, expected)) is not None:
        steps = stage_cancel(rows.engine, rows, id, None), put
        try:
            commit(rows.engine, steps, (), rows.non_blocking)
        except _errors.ConflictError:
            continue
        return True
    return False


def delete_row_if(Queue rows not None, key, expected):
    while (id := id_if_holding(rows, key, expected)) is not None:
        if cancel_one(rows, sq_selector(id, NULL)):
            return True
    return False


@cython.final
@cython.no_gc
cdef class RowKeys:
    """Not a generator, so that it can go on after an error."""

    cdef Queue rows
    cdef bytes next_from  # or None at the end
    cdef size_t prefix_size
    cdef bint as_text

    def __cinit__(self, Queue rows not None, prefix):
        self.rows, self.as_text = rows, isinstance(prefix, str)
        self.next_from = encode_row_key(prefix, "prefix")
        self.prefix_size = len(self.next_from)

    def __iter__(self):
        return self

    def __next__(self):
        if (key := self.advance(self.rows)) is None:
            raise StopIteration
        return key

    @cython.critical_section
    def advance(self, Queue rows not None):
        """The next key, or None. `rows` are its own, or their non-blocking twin."""
        cdef sq_call call
        cdef sq_key_text key
        cdef sq_bool found = False
        if self.next_from is None:
            return None
        key.size = len(self.next_from)
        memcpy(key.bytes, PyBytes_AS_STRING(self.next_from), key.size)
        rows.finish(
            sq_table_seek(rows.handle, &key, self.prefix_size, &found, rows.begin(&call)), &call
        )
        if not found:
            self.next_from = None
            return None
        cdef bytes text = (<const char *>key.bytes)[:key.size]
        self.next_from = text + b"\0"
        try:
            return decode_key(text) if self.as_text else text
        except UnicodeDecodeError:
            return text  # no str names this row
