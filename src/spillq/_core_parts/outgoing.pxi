# The options of a message that is being enqueued.

cdef inline void describe_plainly(sq_messages *messages, const sq_bytes *body) noexcept:
    messages[0] = sq_messages(
        bodies=body, count=1, envelope=sq_bytes(NULL, 0), ttl=SQ_NEVER, delay=0, due_at=0, window=0,
        key=NULL, key_use=SQ_KEY_REPLACES, priority=0, persistent=True, skip_deleted=False,
        will_retry=False,
    )


cdef inline bytes describe_messages(
    sq_messages *messages, const sq_clock *clock, headers, properties, priority, ttl, delay, due_at,
    persistent,
):
    """Fills in all but the bodies and the key. Keep the envelope returned until the core has them.
    """
    describe_plainly(messages, NULL)
    messages.priority = 0 if priority is ZERO else to_priority(priority)
    messages.ttl = to_limit_micros(ttl, "ttl")
    messages.delay = to_delay(delay)
    if due_at is not None:
        describe_due_time(messages, clock, due_at, delay)
    messages.persistent = to_flag(persistent, "persistent")
    cdef bytes envelope = None
    if headers is not None or properties is not None:
        envelope = extend_envelope(messages, None, make_envelope(headers, properties))
    if messages.ttl != SQ_NEVER:  # for the `original_ttl` of a death
        envelope = extend_envelope(messages, envelope, ttl_field(messages.ttl))
    return envelope


cdef inline bytes extend_envelope(sq_messages *messages, bytes envelope, bytes fields):
    envelope = fields if envelope is None else envelope + fields
    messages.envelope = span_of(envelope)
    return envelope


cdef int describe_due_time(sq_messages *messages, const sq_clock *clock, due_at, delay) except -1:
    if delay is not None:
        raise ValueError("a message takes delay or due_at, but not both")
    cdef int64_t instant = from_wall_time(clock, due_at, "due_at")
    if instant > sq_clock_now(clock):
        messages.delay, messages.due_at = 1, instant
    return 0


cdef inline bytes describe_key(
    sq_messages *messages, sq_digest *digest, bytes envelope, key, coalesce_key, dedup
):
    """Returns the envelope with the key added. Keep `digest` for as long as that."""
    if key is None and coalesce_key is None and dedup is None:
        return envelope
    return extend_envelope(messages, envelope, use_key(messages, digest, key, coalesce_key, dedup))


cdef bytes use_key(sq_messages *messages, sq_digest *digest, key, coalesce_key, dedup):
    if key is not None and coalesce_key is not None:
        raise ValueError("a message takes key or coalesce_key, but not both")
    if key is None and coalesce_key is None:
        raise ValueError("dedup needs a key")
    if dedup is not None:
        messages.window = to_finite_micros(dedup, "dedup")
        if messages.window == 0:
            raise ValueError("dedup must be more than zero seconds, or None")
    name, given = ("coalesce_key", coalesce_key) if key is None else ("key", key)
    cdef bytes encoded = encode_key(given, name)
    digest_key(encoded, digest)
    messages.key = digest
    messages.key_use = SQ_KEY_REPLACES if key is None else SQ_KEY_NAMES
    return key_field(encoded, isinstance(given, str), key is None)


cdef int32_t to_priority(object value) except? -1:
    priority = to_int(value, "priority")
    if not INT32_MIN <= priority <= INT32_MAX:
        raise ValueError(
            "priority must be from 0 to 255, or fit in a signed 32-bit integer if the queue has "
            "max_priority=None"
        )
    return priority
