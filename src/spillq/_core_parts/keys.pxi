# The keys of messages and of rows. The core knows a key's digest, and the envelope its text.

cdef enum:
    MAX_KEY_SIZE = 255


cdef bytes encode_within(object key, str name, size_t most):
    """Every str has an encoding, and no two have the same."""
    if not isinstance(key, (str, bytes)):
        raise TypeError(f"{name} must be str or bytes, not {type_of(key)}")
    encoded = bytes(key) if isinstance(key, bytes) else str.encode(key, "utf-8", "surrogatepass")
    if <size_t>len(encoded) > most:
        raise ValueError(f"{name} can take at most {most:,} bytes")
    return encoded


cdef bytes encode_key(object key, str name):
    return encode_within(key, name, MAX_KEY_SIZE)


cdef str decode_key(bytes encoded):
    return encoded.decode("utf-8", "surrogatepass")


cdef int digest_key(bytes encoded, sq_digest *digest) except -1:
    cdef bytes hashed = blake2b(encoded, digest_size=sizeof(digest.bytes)).digest()
    memcpy(digest.bytes, PyBytes_AS_STRING(hashed), sizeof(digest.bytes))
    return 0


cdef bytes copy_digest(const sq_digest *digest):
    return (<const char *>digest.bytes)[:sizeof(digest.bytes)]


cdef bytes key_field(bytes encoded, bint is_text, bint coalesces=False):
    """An import needs `coalesces`, to know whether the message may replace another."""
    field = envelope_field(SQ_ENVELOPE_TEXT_KEY if is_text else SQ_ENVELOPE_KEY, span_of(encoded))
    return field + envelope_field(SQ_ENVELOPE_COALESCES, sq_bytes(NULL, 0)) if coalesces else field


cdef object find_key(bytes envelope):
    """As it was given, or None."""
    cdef bytes text = find_field(envelope, SQ_ENVELOPE_TEXT_KEY)
    if text is None:
        return find_field(envelope, SQ_ENVELOPE_KEY)
    return decode_key(text)


cdef sq_selector select(object id, object key, sq_digest *digest) except *:
    """It may point at `digest`."""
    if (id is None) == (key is None):
        raise TypeError("name the message by its id or by its key")
    if key is None:
        return sq_selector(to_count(id, "id"), NULL)
    digest_key(encode_key(key, "key"), digest)
    return sq_selector(0, digest)
