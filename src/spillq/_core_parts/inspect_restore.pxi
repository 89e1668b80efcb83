# Putting messages back as they were.

def pack_envelope(envelope):
    """With its fields in the order that an enqueue gives them."""
    cdef bytes packed = make_envelope(envelope.headers, envelope.properties)
    if envelope.ttl is not None:
        packed += ttl_field(envelope.ttl)
    if envelope.key is not None:
        encoded = encode_within(envelope.key, "a key", SQ_MAX_TABLE_KEY)
        packed += key_field(encoded, isinstance(envelope.key, str), envelope.coalesces)
    return packed + route_field(envelope.exchange, envelope.routing_key, bool(envelope.routing_key))


def unpack_envelope(bytes envelope not None):
    exchange, routing_key = find_route(envelope) or ("", "")
    return _facts.Envelope(
        find_headers(envelope),
        find_field(envelope, SQ_ENVELOPE_PROPERTIES), exchange, routing_key, find_ttl(envelope),
        find_key(envelope), find_field(envelope, SQ_ENVELOPE_COALESCES) is not None,
    )


def digest_of(key, bint of_row=False):
    """It refuses a key that a message, or else a row, could not have."""
    cdef sq_digest digest
    digest_key(encode_row_key(key, "a key") if of_row else encode_key(key, "a key"), &digest)
    return copy_digest(&digest)


def restore_ids(Engine engine not None, uint64_t next_id):
    cdef sq_call call
    engine.finish(sq_restore_ids(engine.store, next_id, begin(&call)), &call)


cdef int read_digest(bytes key, sq_digest *digest) except -1:
    if <size_t>len(key) != sizeof(digest.bytes):
        raise ValueError("a key's digest has 24 bytes")
    memcpy(digest.bytes, <const char *>key, sizeof(digest.bytes))
    return 0


def restore_find_key(Queue queue not None, bytes key not None):
    """The id, enqueue time, deliveries and envelope of the message with this digest, or None."""
    cdef sq_digest digest
    read_digest(key, &digest)
    cdef Delivery found = peek_at(queue, sq_selector(0, &digest))
    if found is None:
        return None
    enqueued_at = shift(found.enqueued, -sq_clock_skew(&queue.engine.clock))
    return found.receipt.id, enqueued_at, found.receipt.deliveries, found.envelope or b""


def restore_window(Queue queue not None, bytes key not None, int64_t until):
    cdef sq_call call
    cdef sq_digest digest
    cdef Engine engine = queue.engine
    read_digest(key, &digest)
    until = min(shift(until, sq_clock_skew(&engine.clock)), 2 * SQ_MAX_TIME)
    engine.finish(
        sq_restore_window(engine.store, queue.handle, &digest, until, begin(&call)), &call
    )


def restore_death(Engine engine not None, uint64_t queue, uint64_t outbox_entry):
    cdef sq_call call
    engine.finish(sq_restore_death(engine.store, queue, outbox_entry, begin(&call)), &call)


def restore_message(list queues not None, message, uint64_t id, Queue lender):
    """Puts placement i on `queues[i]`. An id of 0 takes the next.

    Returns the id, and the outbox entry of the first placement that is dying.
    """
    cdef sq_call call
    cdef sq_status status
    cdef sq_restored done
    cdef sq_message_facts facts
    cdef size_t count = len(queues), i
    cdef Engine engine = (<Queue?>queues[0]).engine
    cdef int64_t skew = sq_clock_skew(&engine.clock)
    cdef sq_queue **handles = NULL
    cdef sq_queue *lending = NULL if lender is None else lender.handle
    cdef sq_placement *placements = <sq_placement *>allocate(count, sizeof(sq_placement))
    try:
        handles = <sq_queue **>allocate(count, sizeof(sq_queue *))
        for i in range(count):
            placement = message.placements[i]
            handles[i] = (<Queue?>queues[i]).handle
            deadline = SQ_NEVER if placement.deadline is None else placement.deadline
            placements[i].deadline = shift(deadline, skew)
            placements[i].deliveries = placement.deliveries
            placements[i].lane = placement.lane
            placements[i].due = shift(placement.due or 0, skew)
            placements[i].reason = <sq_removal><int>(placement.dying or 0)
            placements[i].keyed = placement.key is not None
            placements[i].replaces = placement.replaces
            if placements[i].keyed:
                read_digest(placement.key, &placements[i].key)
        _payload = hold_buffer(message.payload, &facts.payload, "payload")
        _letter = hold_buffer(message.history, &facts.history, "history")
        facts.id = id
        facts.twin = message.twin
        facts.body_size = message.body_size
        facts.priority = message.priority
        facts.enqueued_at = shift(message.enqueued_at, skew)
        facts.placements = placements
        facts.placement_count = count
        status = sq_restore_message(engine.store, handles, lending, &facts, &done, begin(&call))
        engine.finish(SQ_OK if status == SQ_REFUSED else status, &call)
        if status == SQ_REFUSED:
            names = " or ".join([origin_of(queue).definition.quoted for queue in queues])
            raise _errors.QueueFullError(f"Queue {names} is full.")
    finally:
        PyMem_Free(placements)
        PyMem_Free(handles)
    return done.id, done.first_outbox_entry
