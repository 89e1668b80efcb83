# Putting messages back as they were.

def pack_envelope(headers, properties, str exchange="", str routing_key="", ttl_micros=None):
    ttl = b"" if ttl_micros is None else ttl_field(ttl_micros)
    return make_envelope(headers, properties) + ttl + route_field(exchange, routing_key)


def unpack_envelope(bytes envelope not None):
    """The arguments of pack_envelope."""
    packed = find_field(envelope, SQ_ENVELOPE_HEADERS)
    headers = None if packed is None else unpack_table(packed)
    exchange, routing_key = find_route(envelope) or ("", "")
    properties = find_field(envelope, SQ_ENVELOPE_PROPERTIES)
    return headers, properties, exchange, routing_key, find_ttl(envelope)


def restore_ids(Engine engine not None, uint64_t next_id):
    cdef sq_call call
    engine.finish(sq_restore_ids(engine.store, next_id, begin(&call)), &call)


cdef int read_digest(bytes key, sq_digest *digest) except -1:
    if <size_t>len(key) != sizeof(digest.bytes):
        raise ValueError("a key's digest has 24 bytes")
    memcpy(digest.bytes, <const char *>key, sizeof(digest.bytes))
    return 0


def restore_find_key(Queue queue not None, bytes key not None):
    """When the message that waits with this digest was enqueued, or None."""
    cdef sq_call call
    cdef sq_digest digest
    cdef int64_t enqueued_at = -1
    cdef Engine engine = queue.engine
    read_digest(key, &digest)
    engine.finish(
        sq_restore_find_key(engine.store, queue.handle, &digest, &enqueued_at, begin(&call)), &call
    )
    return unless_negative(shift(enqueued_at, -sq_clock_skew(&engine.clock)))


def restore_death(Engine engine not None, uint64_t queue, uint64_t outbox_entry):
    cdef sq_call call
    engine.finish(sq_restore_death(engine.store, queue, outbox_entry, begin(&call)), &call)


def restore_message(list queues not None, message, uint64_t id, Queue lender):
    """Puts placement i on `queues[i]`. An id of 0 takes the next.

    Returns the id, and the outbox entry of the first placement that is dying.
    """
    cdef sq_call call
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
        engine.finish(
            sq_restore_message(engine.store, handles, lending, &facts, &done, begin(&call)), &call
        )
    finally:
        PyMem_Free(placements)
        PyMem_Free(handles)
    return done.id, done.first_outbox_entry
