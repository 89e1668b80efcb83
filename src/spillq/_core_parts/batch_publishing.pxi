# `publish` of the C interface. Each message is a call on the core, so each is refused by itself.

cdef enum:
    SMALL_ENVELOPE = 4096
    # Beside the properties: the prefixes of three fields, the headers' place, a TTL and a route.
    ENVELOPE_OVERHEAD = 3 * FIELD_PREFIX + 16 + MAX_ROUTE_FIELD
    # A table no larger than this is within the limit on headers, however much it grows when packed.
    SMALL_TABLE = MAX_HEADERS_SIZE >> 3

# Not MessagePack, so that a routing fails if it comes to read the headers.
cdef bytes UNREAD_HEADERS = b"\xc1"
cdef const char *NOTHING = b""


cdef inline sq_bytes bytes_in(sq_span span) noexcept:
    return sq_bytes(NOTHING, 0) if span.data == NULL else sq_bytes(span.data, span.size)


cdef int check_message(const sq_batch_message *message) except -1:
    cdef sq_span headers = message.headers, properties = message.properties
    cdef size_t offset = <size_t>headers.data - <size_t>properties.data
    if message.exchange.size > SQ_MAX_NAME or message.routing_key.size > SQ_MAX_NAME:
        raise ValueError(f"an exchange's name or a routing key is at most {<int>SQ_MAX_NAME} bytes")
    check_properties_size(properties.size)
    if headers.size > 0 and (offset > properties.size or headers.size > properties.size - offset):
        raise ValueError("a message's headers must lie within its properties")
    return 0


cdef sq_bytes write_envelope(char *start, const sq_batch_message *message) noexcept:
    cdef char *at = start
    cdef uint32_t place[2]
    if message.properties.data != NULL:
        at += write_field(at, SQ_ENVELOPE_PROPERTIES, bytes_in(message.properties))
    if message.headers.size > 0:
        place[0], place[1] = message.headers.data - message.properties.data, message.headers.size
        at += write_field(at, SQ_ENVELOPE_FIELD_TABLE, sq_bytes(&place[0], sizeof(place)))
    if message.ttl != SQ_NEVER:
        at += write_field(at, SQ_ENVELOPE_TTL, sq_bytes(&message.ttl, sizeof(message.ttl)))
    at += write_route_field(at, bytes_in(message.exchange), bytes_in(message.routing_key), False)
    return sq_bytes(start, at - start)


cdef int route_message(
    Publisher store, const sq_batch_message *message, sq_bytes envelope, Targets *targets
) except -1:
    """As `find_targets`. The headers are decoded only if a headers exchange is on the way."""
    cdef sq_route_request request
    cdef bytes packed
    request.exchange, request.key = bytes_in(message.exchange), bytes_in(message.routing_key)
    request.first_death = request.last_death = NULL
    request.on_match = NULL
    request.headers = span_of(UNREAD_HEADERS)
    if message.headers.size <= SMALL_TABLE and not store._router.deleted:
        if store._router.route(&request, targets) == SQ_OK:
            return 0
    packed = packed_headers(envelope) or b""
    check_table_size(len(packed), "headers")
    request.headers = span_of(packed)
    return find_targets(store._engine, store._router, &request, targets)


cdef int store_message(
    Publisher store, sq_batch_message *message, sq_bytes envelope, Targets *targets, size_t *done
) except -1:
    cdef sq_call call
    cdef sq_messages messages
    cdef sq_bytes body = bytes_in(message.body)
    cdef uint8_t few[FEW_QUEUES]
    cdef uint8_t *verdicts = few
    cdef size_t i
    describe_plainly(&messages, &body)
    messages.envelope, messages.ttl, messages.priority = envelope, message.ttl, message.priority
    messages.persistent, messages.skip_deleted = message.persistent, True
    if targets.count > FEW_QUEUES:
        verdicts = <uint8_t *>allocate(targets.count, 1)
    cdef sq_status status = sq_enqueue(
        store._engine.store, targets.handles, targets.count, &messages, verdicts, &message.id,
        begin_in(&call, store.non_blocking),
    )
    cdef bint has_more = needs_follow_up(status, &call)
    if status == SQ_OK:
        message.accepted = message.rejected = 0
        for i in range(targets.count):
            message.accepted += verdicts[i] <= SQ_SUPERSEDED
            message.rejected += verdicts[i] > SQ_SKIPPED
        if message.accepted + message.rejected == 0:
            store._engine.count_returned()
        done[0] += 1
    if verdicts != few:
        PyMem_Free(verdicts)
    return store._engine.follow_up(status, &call, None, store.non_blocking) if has_more else 0


cdef int publish_message(Publisher store, sq_batch_message *message, size_t *done) except -1:
    cdef char small[SMALL_ENVELOPE]
    cdef char *room = small
    cdef Targets targets
    check_message(message)
    if message.properties.size + ENVELOPE_OVERHEAD > SMALL_ENVELOPE:
        _large = PyBytes_FromStringAndSize(NULL, message.properties.size + ENVELOPE_OVERHEAD)
        room = PyBytes_AS_STRING(_large)
    cdef sq_bytes envelope = write_envelope(room, message)
    route_message(store, message, envelope, &targets)
    try:
        return store_message(store, message, envelope, &targets, done)
    finally:
        release_targets(&targets)


cdef int batch_publish(
    object given, sq_batch_message *messages, size_t count, size_t *done
) except -1:
    if not isinstance(given, Publisher):
        raise TypeError(f"expected a Store or a Namespace, not {type_of(given)}")
    cdef Publisher store = <Publisher>given
    cdef NonBlocking non_blocking = store.non_blocking
    store.engine().refresh()
    while done[0] < count:
        publish_message(store, &messages[done[0]], done)
        if non_blocking is not None:
            non_blocking.messages += 1
            if non_blocking.unfinished:  # such as a trim, which the next message must not overtake
                break
    return 0
