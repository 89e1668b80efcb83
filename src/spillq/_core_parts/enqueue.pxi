# Adding messages to one queue, and waiting for room in it.

# In place of an enqueue's timeout: it is first in line, or it will do its own waiting.
cdef object IN_TURN = object()
ON_A_LOOP = object()


cdef inline object enqueue_plainly(QueueHandle queue, body):
    """The fast path: there is nothing to check, to keep alive or to wait for."""
    cdef sq_bytes span
    cdef sq_messages messages
    cdef uint64_t id
    if type(body) is bytes and not queue.origin.blocks:
        span = span_of(<bytes>body)
        describe_plainly(&messages, &span)
        if offer(queue, &messages, &id) <= SQ_DUPLICATE:
            return id
    return enqueue_one(
        queue, body, None, None, ZERO, None, None, None, True, None, None, None, None
    )


cdef object enqueue_one(
    QueueHandle queue, body, headers, properties, priority, ttl, delay, due_at, persistent, key,
    coalesce_key, dedup, timeout,
):
    cdef sq_messages messages
    cdef sq_digest digest
    cdef sq_bytes span
    cdef uint64_t id
    _body = hold_buffer(body, &span, "body")
    envelope = describe_messages(
        &messages, &queue.engine.clock, headers, properties, priority, ttl, delay, due_at,
        persistent,
    )
    _envelope = describe_key(&messages, &digest, envelope, key, coalesce_key, dedup)
    messages.bodies = &span
    cdef int verdict = offer_in_turn(queue, &messages, timeout, &id)
    if verdict <= SQ_COALESCED:
        return id
    if verdict == SQ_DUPLICATE:
        queue.origin.note_duplicate(id)
        return None
    message = dict(
        headers=headers, properties=properties, priority=priority, ttl=ttl, delay=delay,
        due_at=due_at, persistent=persistent, key=key, coalesce_key=coalesce_key, dedup=dedup,
    )
    if dedup is not None and not may_offer(queue, 1, timeout):
        if are_duplicates(queue, (post_item(queue, body, message),)):
            result = enqueue_one(
                queue, body, headers, properties, priority, ttl, delay, due_at, persistent, key,
                coalesce_key, dedup, IN_TURN,
            )
            if type(result) is not _errors.NoRoom:  # which it is if the window has just ended
                return result
    return wait_for_room(queue, "enqueue", body, message, _errors.NoRoom(1, 1, span.size), timeout)


cdef object enqueue_batch(
    QueueHandle queue, tuple batch, headers, properties, priority, ttl, delay, due_at, persistent,
    dedup, timeout,
):
    cdef sq_messages messages
    cdef size_t count = len(batch), i = 0
    cdef list views = []
    cdef uint64_t first, size = 0
    cdef bint is_uniform = dedup is None
    _envelope = describe_messages(
        &messages, &queue.engine.clock, headers, properties, priority, ttl, delay, due_at,
        persistent,
    )
    cdef sq_bytes *spans = <sq_bytes *>allocate(count, sizeof(sq_bytes))
    try:
        for body in batch:
            if type(body) is bytes:
                spans[i] = span_of(<bytes>body)
            elif isinstance(body, tuple):
                is_uniform = False
                break
            else:
                views.append(hold_buffer(body, &spans[i], "each body"))
            size += spans[i].size
            i += 1
        messages.bodies = spans
        messages.count = count
        if is_uniform and offer_in_turn(queue, &messages, timeout, &first) <= SQ_COALESCED:
            return range(first, first + count)
    finally:
        PyMem_Free(spans)
    common = dict(
        headers=headers, properties=properties, priority=priority, ttl=ttl, delay=delay,
        due_at=due_at, persistent=persistent, dedup=dedup,
    )
    if is_uniform:
        lack = _errors.NoRoom(count, count, size)
        return wait_for_room(queue, "enqueue_many", batch, common, lack, timeout)
    return enqueue_postings(queue, batch, common, timeout)


cdef Posting post_item(QueueHandle queue, item, dict common):
    if not isinstance(item, tuple):
        return post_message(Posting(MADE_BY_SPILLQ), queue.engine, item, common)
    if len(item) != 2 or not isinstance(item[1], Mapping):
        raise TypeError("a message with options must be a pair of its body and a dict")
    return post_message(Posting(MADE_BY_SPILLQ), queue.engine, item[0], {**common, **item[1]})


cdef object enqueue_postings(QueueHandle queue, tuple batch, dict common, timeout):
    """The messages of a batch that differ in their options are the steps of a transaction."""
    cdef tuple staged = tuple([post_item(queue, item, common) for item in batch])
    cdef Postings postings = address_to(queue, staged)
    cdef size_t count = len(staged), judged = 0, i
    if may_offer(queue, count, timeout) or are_duplicates(queue, staged):
        if postings.transact(queue.engine, NULL, 0, queue.non_blocking):
            return [
                None if postings.verdicts[i] == SQ_DUPLICATE else postings.items[i].first_id
                for i in range(count)
            ]
        queue.origin.retry_after = postings.retry_after
        if postings.refusing_verdict() == SQ_TOO_SLOW or not queue.origin.blocks:
            # Unless the queue blocks, the core has counted one.
            queue.origin.count_given_up(count - (not queue.origin.blocks))
            raise postings.refusal()
        judged = postings.verdicts.index(postings.refusing_verdict()) + 1
    lack = room_needed(postings, judged)
    return wait_for_room(queue, "enqueue_many", batch, common, lack, timeout)


cdef Postings address_to(QueueHandle queue, tuple staged):
    cdef Route route = route_of((queue.origin,))
    cdef Postings postings = Postings()
    cdef Posting posting
    for posting in staged:
        posting.route = route
        posting.step.messages.will_retry = queue.origin.blocks
    postings.address(queue.engine, staged)
    return postings


cdef bint are_duplicates(QueueHandle queue, tuple staged) except -1:
    """Those need no room, and so no turn. To have them judged and not stored, it ends their
    transaction with a cancel that must fail: no key has a digest of zeros."""
    cdef Posting posting, veto = Posting(MADE_BY_SPILLQ)
    for posting in staged:
        if posting.step.messages.window == 0:
            return False
    veto.step.step = SQ_CANCEL
    veto.step.cancelled = sq_selector(0, &veto.digest)
    cdef Postings trial = address_to(queue, (*staged, veto))
    trial.transact(queue.engine, NULL, 0, queue.non_blocking)
    return trial.verdicts.count(<int>SQ_DUPLICATE) == len(staged)


cdef object room_needed(Postings postings, size_t judged):
    """The most that the batch holds at any of its steps. A message with a window counts only if
    it is among the first `judged`, and was no duplicate."""
    cdef dict latest = {}  # the size of the ready message that each key finds
    cdef uint64_t count = 0, size = 0, most = 0, most_bytes = 0
    cdef sq_messages *message
    cdef size_t i
    for i in range(<size_t>len(postings.staged)):
        message = &postings.items[i].messages
        if i < judged and postings.verdicts[i] == SQ_DUPLICATE:
            continue
        key = None if message.key == NULL else copy_digest(<sq_digest *>message.key)
        replaced = latest.pop(key, None)
        if replaced is not None and message.key_use == SQ_KEY_REPLACES:
            count, size = count - 1, size - <uint64_t>replaced
        if i >= judged and message.window > 0:
            continue
        most, most_bytes = max(most, count + 1), max(most_bytes, size + message.bodies[0].size)
        if message.delay == 0:
            count, size = count + 1, size + message.bodies[0].size
            if key is not None:
                latest[key] = message.bodies[0].size
    return _errors.NoRoom(len(postings.staged), most, most_bytes)


cdef inline bint may_offer(QueueHandle queue, size_t count, timeout) except -1:
    """False if they have to wait for their turn."""
    if timeout is not None and timeout is not IN_TURN and timeout is not ON_A_LOOP:
        to_micros(timeout, "timeout")
    if not queue.origin.blocks or timeout is IN_TURN or count == 0:
        return True
    return not queue.origin.has_line()


cdef inline int offer_in_turn(
    QueueHandle queue, sq_messages *messages, timeout, uint64_t *first
) except -1:
    """The verdict, which is a lack of room if they have to wait for their turn or for room."""
    messages.will_retry = queue.origin.blocks
    if not may_offer(queue, messages.count, timeout):
        return SQ_TOO_MANY
    return offer(queue, messages, first)


cdef inline int offer(QueueHandle queue, sq_messages *messages, uint64_t *first) except -1:
    """The verdict. A full queue is an error, unless the caller will retry."""
    cdef sq_call call
    cdef uint8_t verdict = SQ_ACCEPTED
    queue.finish(
        sq_enqueue(
            queue.engine.store, &queue.handle, 1, messages, &verdict, first, queue.begin(&call)
        ),
        &call,
    )
    if verdict <= SQ_DUPLICATE or verdict == SQ_KEY_TAKEN:
        return verdict
    queue.origin.retry_after = call.retry_after
    if queue.engine.is_shared:  # another process may have changed its overflow
        queue.engine.refresh()
        messages.will_retry = queue.origin.blocks
    if verdict == SQ_TOO_SLOW or not messages.will_retry:
        raise queue.origin.refusal(verdict, call.retry_after)
    return verdict


cdef object wait_for_room(QueueHandle queue, str method, what, dict message, lack, timeout):
    """An attempt in turn returns its `lack`, a NoRoom."""
    if timeout is IN_TURN:
        return lack
    attempt = operator.methodcaller(method, what, timeout=IN_TURN, **message)
    if queue.non_blocking is not None or timeout is ON_A_LOOP:
        raise _errors.NoRoomError(attempt, lack)
    return queue.engine.policies.enqueue_in_turn(
        queue.engine, queue.origin, partial(attempt, queue), lack, timeout
    )
