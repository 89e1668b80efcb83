# The envelope holds what a message has beside its body. It is a run of fields, each a tag byte,
# a 32-bit size and that many bytes. A reader steps over tags that it does not know.

cdef enum:
    FIELD_PREFIX = 5
    MAX_ROUTE_FIELD = FIELD_PREFIX + 1 + 2 * SQ_MAX_NAME
    MAX_HEADERS_SIZE = 128 * 1024
    MAX_PROPERTIES_SIZE = 1024 * 1024

cdef object pack = msgspec.msgpack.Encoder().encode
cdef object unpack = msgspec.msgpack.Decoder(dict).decode
cdef object LEAST_INT = -(2**63), GREATEST_INT = 2**64 - 1


cdef object plain_value(object value, int depth, Py_ssize_t *room, str name):
    """A copy in the exact built-in types. `room` stops a huge value long before it is packed."""
    room[0] -= 1 + (len(value) if isinstance(value, (str, bytes)) else 0)
    if room[0] < 0:
        raise ValueError(f"{name} can take at most 128 KiB")
    if value is None or type(value) is bool:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        if not LEAST_INT <= value <= GREATEST_INT:
            raise ValueError(f"an int in {name} must fit in 64 bits")
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bytes):
        return bytes(value)
    if not isinstance(value, (list, dict, Mapping)):
        raise TypeError(
            f"{name} can hold None, bool, int, float, str, bytes, and lists and dicts of them, "
            f"not {type_of(value)}"
        )
    if depth > SQ_MAX_HEADERS_DEPTH:
        raise ValueError(f"{name} can be at most {<int>SQ_MAX_HEADERS_DEPTH} levels deep")
    if isinstance(value, list):
        return [plain_value(item, depth + 1, room, name) for item in value]
    table = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise TypeError(f"the keys of {name} must be str, not {type_of(key)}")
        table[plain_value(key, depth, room, name)] = plain_value(item, depth + 1, room, name)
    return table


cpdef bytes pack_table(object table, str name):
    """Checks and encodes headers, or a mapping like them."""
    cdef Py_ssize_t room = MAX_HEADERS_SIZE
    if not isinstance(table, (dict, Mapping)):
        raise TypeError(f"{name} must be a mapping, not {type_of(table)}")
    try:
        packed = pack(plain_value(table, 1, &room, name))
    except UnicodeEncodeError as error:
        raise ValueError(f"a str in {name} cannot be encoded as UTF-8: {error.reason}") from None
    check_table_size(len(packed), name)
    return packed


cdef int check_table_size(size_t size, str name) except -1:
    if size > MAX_HEADERS_SIZE:
        raise ValueError(f"{name} can take at most 128 KiB")
    return 0


cdef inline int check_properties_size(size_t size) except -1:
    if size > MAX_PROPERTIES_SIZE:
        raise ValueError("properties can take at most 1 MiB")
    return 0


cpdef dict unpack_table(bytes packed):
    try:
        return unpack(packed)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _errors.CorruptionError(f"Stored headers cannot be decoded: {error}") from None


cdef inline void write_field_prefix(char *at, uint8_t tag, uint32_t size) noexcept:
    at[0] = tag
    memcpy(at + 1, &size, sizeof(size))


cdef inline size_t write_field(char *at, uint8_t tag, sq_bytes span) noexcept:
    """Returns its size."""
    write_field_prefix(at, tag, span.size)
    if span.size > 0:
        memmove(at + FIELD_PREFIX, span.data, span.size)
    return FIELD_PREFIX + span.size


cdef bytes envelope_field(uint8_t tag, sq_bytes span):
    cdef bytes field = PyBytes_FromStringAndSize(NULL, FIELD_PREFIX + span.size)
    write_field(PyBytes_AS_STRING(field), tag, span)
    return field


cdef inline size_t write_route_field(
    char *at, sq_bytes exchange, sq_bytes key, bint has_cc
) noexcept:
    """Returns its size. Without `cc` the default exchange has none: its key is the queue's name."""
    if exchange.size == 0 and not has_cc:
        return 0
    cdef size_t size = 1 + exchange.size + key.size
    write_field_prefix(at, SQ_ENVELOPE_ROUTE, size)
    at[FIELD_PREFIX] = <char>exchange.size
    # GCC makes a memcpy of a size that it knows to be small into `rep movs`, which starts slowly.
    memmove(at + FIELD_PREFIX + 1, exchange.data, exchange.size)
    memmove(at + FIELD_PREFIX + 1 + exchange.size, key.data, key.size)
    return FIELD_PREFIX + size


cdef bytes route_field(object exchange, object routing_key, bint has_cc):
    cdef char field[MAX_ROUTE_FIELD]
    cdef sq_bytes name, key
    locate_address(exchange, routing_key, &name, &key)
    return field[:write_route_field(field, name, key, has_cc)]


cdef bint locate_route(sq_bytes envelope, sq_bytes *exchange, sq_bytes *key) except -1:
    """False if it has none."""
    cdef sq_bytes route
    locate_in(envelope, SQ_ENVELOPE_ROUTE, &route)
    if route.size == 0:
        return False
    cdef const uint8_t *at = <const uint8_t *>route.data
    exchange[0] = sq_bytes(at + 1, min(<size_t>at[0], route.size - 1))
    key[0] = sq_bytes(at + 1 + exchange.size, route.size - 1 - exchange.size)
    return True


cdef tuple find_route(bytes envelope):
    """The exchange and the routing key, or None."""
    cdef sq_bytes exchange, key
    if envelope is None or not locate_route(span_of(envelope), &exchange, &key):
        return None
    return (
        (<const char *>exchange.data)[:exchange.size].decode("utf-8", "replace"),
        (<const char *>key.data)[:key.size].decode("utf-8", "replace"),
    )


cdef bytes packed_headers(sq_bytes envelope):
    """As MessagePack, or None."""
    cdef sq_call call
    cdef sq_bytes headers
    cdef sq_status status = sq_envelope_copy_headers(envelope, &headers, &call)
    if status == SQ_NO_MEMORY:
        raise MemoryError
    if status != SQ_OK:
        raise _errors.CorruptionError("Stored headers cannot be decoded.")
    try:
        return None if headers.data == NULL else (<const char *>headers.data)[:headers.size]
    finally:
        free(<void *>headers.data)


cdef dict find_headers(bytes envelope):
    cdef bytes packed = None if envelope is None else packed_headers(span_of(envelope))
    return None if packed is None else unpack_table(packed)


cdef inline bytes ttl_field(int64_t micros):
    return envelope_field(SQ_ENVELOPE_TTL, sq_bytes(&micros, sizeof(micros)))


cdef object find_ttl(bytes envelope):
    """In microseconds, or None."""
    cdef bytes ttl = find_field(envelope, SQ_ENVELOPE_TTL)
    return None if ttl is None else int.from_bytes(ttl, "little")


cdef bytes make_envelope(object headers, object properties):
    cdef sq_bytes span
    cdef bytes envelope = b""
    if headers is not None:
        _held = hold_buffer(pack_table(headers, "headers"), &span, "headers")
        envelope = envelope_field(SQ_ENVELOPE_HEADERS, span)
    if properties is not None:
        _held = hold_buffer(properties, &span, "properties")
        check_properties_size(span.size)
        envelope += envelope_field(SQ_ENVELOPE_PROPERTIES, span)
    return envelope


cdef inline int locate_in(sq_bytes envelope, sq_envelope_tag tag, sq_bytes *field) except -1:
    if not sq_envelope_find(envelope, tag, field):
        raise _errors.CorruptionError("A stored envelope is cut short.")
    return 0


cdef int locate_field(bytes envelope, sq_envelope_tag tag, sq_bytes *field) except -1:
    """Points `field` into the envelope, or at NULL."""
    field[0] = sq_bytes(NULL, 0)
    return 0 if envelope is None else locate_in(span_of(envelope), tag, field)


cdef bytes find_field(bytes envelope, sq_envelope_tag tag):
    cdef sq_bytes field
    locate_field(envelope, tag, &field)
    return None if field.data == NULL else (<const char *>field.data)[:field.size]
