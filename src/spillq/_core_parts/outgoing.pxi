# The options of a message that is being enqueued.

cdef enum:
    DIGEST_SIZE = 24
    MAX_KEY_SIZE = 255


cdef inline bytes describe_messages(
    sq_messages *messages, object headers, object properties, object priority, object ttl,
    object delay, object persistent,
):
    """Fills in all but the bodies. Keep the envelope returned until the core has the message."""
    messages.priority = 0 if priority is ZERO else to_priority(priority)
    messages.ttl = to_limit_micros(ttl, "ttl")
    messages.delay = to_delay(delay)
    messages.persistent = to_flag(persistent, "persistent")
    messages.key = NULL
    messages.skip_deleted = messages.will_retry = False
    messages.envelope = sq_bytes(NULL, 0)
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


cdef bytes describe_key(sq_messages *messages, object key):
    """Keep the digest returned, likewise."""
    if not isinstance(key, (str, bytes)):
        raise TypeError(f"coalesce_key must be str or bytes, not {type_of(key)}")
    encoded = key if isinstance(key, bytes) else str.encode(key, "utf-8", "surrogatepass")
    if len(encoded) > MAX_KEY_SIZE:
        raise ValueError(f"coalesce_key can take at most {MAX_KEY_SIZE} bytes")
    cdef bytes digest = blake2b(encoded, digest_size=DIGEST_SIZE).digest()
    messages.key = <const sq_digest *>PyBytes_AS_STRING(digest)
    return digest


cdef int to_priority(object value) except -1:
    priority = to_int(value, "priority")
    if not 0 <= priority <= 255:
        raise ValueError("priority must be from 0 to 255")
    return priority
