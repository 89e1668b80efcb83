# Adding messages to one queue, and waiting for room in it.

# In place of an enqueue's timeout: it is first in line, or it will do its own waiting.
cdef object IN_TURN = object()
ON_A_LOOP = object()


cdef inline object enqueue_one(
    QueueHandle queue, body, headers, properties, priority, ttl, delay, persistent, coalesce_key,
    timeout,
):
    cdef sq_bytes span
    cdef sq_messages messages
    # The fast path: there is nothing to check, to keep alive or to wait for.
    if (
        type(body) is bytes and headers is None and properties is None and priority is ZERO
        and ttl is None and delay is None and persistent is True and coalesce_key is None
        and timeout is None and not queue.origin.blocks
    ):
        span = span_of(<bytes>body)
        messages = sq_messages(
            bodies=&span, count=1, envelope=sq_bytes(NULL, 0), ttl=SQ_NEVER, delay=0, key=NULL,
            priority=0, persistent=True, skip_deleted=False, will_retry=False,
        )
        return put(queue, &messages)
    return check_and_enqueue(
        queue, body, headers, properties, priority, ttl, delay, persistent, coalesce_key, timeout
    )


cdef object check_and_enqueue(
    QueueHandle queue, body, headers, properties, priority, ttl, delay, persistent, coalesce_key,
    timeout,
):
    cdef sq_messages messages
    cdef sq_bytes span
    _body = hold_buffer(body, &span, "body")
    _envelope = describe_messages(&messages, headers, properties, priority, ttl, delay, persistent)
    _digest = None if coalesce_key is None else describe_key(&messages, coalesce_key)
    messages.bodies = &span
    messages.count = 1
    cdef uint64_t id = put_in_turn(queue, &messages, timeout)
    if id != 0:
        return id
    message = dict(
        headers=headers, properties=properties, priority=priority, ttl=ttl, delay=delay,
        persistent=persistent, coalesce_key=coalesce_key,
    )
    return wait_for_room(queue, "enqueue", body, message, 1, span.size, timeout)


cdef object enqueue_batch(
    QueueHandle queue, tuple batch, headers, properties, priority, ttl, delay, persistent, timeout
):
    cdef sq_messages messages
    cdef size_t count = len(batch), i = 0
    cdef list views = []
    cdef uint64_t first, size = 0
    _envelope = describe_messages(&messages, headers, properties, priority, ttl, delay, persistent)
    cdef sq_bytes *spans = <sq_bytes *>allocate(count, sizeof(sq_bytes))
    try:
        for body in batch:
            if type(body) is bytes:
                spans[i] = span_of(<bytes>body)
            else:
                views.append(hold_buffer(body, &spans[i], "each body"))
            size += spans[i].size
            i += 1
        messages.bodies = spans
        messages.count = count
        first = put_in_turn(queue, &messages, timeout)
    finally:
        PyMem_Free(spans)
    if first != 0:
        return range(first, first + count)
    message = dict(
        headers=headers, properties=properties, priority=priority, ttl=ttl, delay=delay,
        persistent=persistent,
    )
    return wait_for_room(queue, "enqueue_many", batch, message, count, size, timeout)


cdef inline uint64_t put_in_turn(QueueHandle queue, sq_messages *messages, timeout) except? 0:
    """The first id, or 0 if they have to wait for their turn or for room."""
    if timeout is not None and timeout is not IN_TURN and timeout is not ON_A_LOOP:
        to_micros(timeout, "timeout")
    if queue.origin.blocks:
        if queue.origin.line and timeout is not IN_TURN and messages.count > 0:
            return 0
        messages.will_retry = True
    return put(queue, messages)


cdef inline uint64_t put(QueueHandle queue, sq_messages *messages) except? 0:
    """The first id, or 0 if there is no room and the caller will retry."""
    cdef sq_call call
    cdef uint64_t first = 0
    cdef uint8_t verdict = SQ_ACCEPTED
    queue.finish(
        sq_enqueue(
            queue.engine.store, &queue.handle, 1, messages, &verdict, &first, queue.begin(&call)
        ),
        &call,
    )
    if verdict <= SQ_COALESCED:
        return first
    queue.origin.retry_after = call.retry_after
    if verdict == SQ_TOO_SLOW or not messages.will_retry:
        raise queue.origin.refusal(verdict, call.retry_after)
    return 0


cdef object wait_for_room(QueueHandle queue, str method, what, dict message, count, size, timeout):
    """An attempt gives None if there is still no room."""
    if timeout is IN_TURN:
        return None
    attempt = operator.methodcaller(method, what, timeout=IN_TURN, **message)
    if queue.non_blocking is not None or timeout is ON_A_LOOP:
        raise _errors.NoRoomError(attempt, count, size)
    return queue.engine.policies.enqueue_in_turn(
        queue.engine, queue.origin, partial(attempt, queue), count, size, timeout
    )
