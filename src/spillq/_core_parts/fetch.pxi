# Taking messages from one queue, and waiting for them.

cdef inline object fetch_one(QueueHandle queue, timeout, lease):
    cdef sq_deliveries taken
    cdef sq_fetch_limits limits = sq_fetch_limits(1, UINT64_MAX, 0, to_lease(lease), 0, NULL)
    take(queue, &taken, &limits, timeout)
    try:
        return wrap_delivery(taken.items, queue.origin, True) if taken.count > 0 else None
    finally:
        sq_deliveries_free(&taken)


cdef list fetch_batch(QueueHandle queue, count, timeout, max_bytes, lease, stream_from):
    cdef sq_deliveries taken
    cdef size_t i
    cdef Origin origin = queue.origin
    cdef sq_fetch_limits limits = sq_fetch_limits(
        min(to_count(count, "count"), SIZE_MAX), to_limit(max_bytes, "max_bytes"), 0,
        to_lease(lease), 0, NULL,
    )
    if stream_from is not None:
        limits.stream_from = to_count(stream_from, "stream_from") or 1
    take(queue, &taken, &limits, timeout)
    try:
        return [wrap_delivery(&taken.items[i], origin, True) for i in range(taken.count)]
    finally:
        sq_deliveries_free(&taken)


cdef inline int take_now(
    QueueHandle queue, sq_deliveries *taken, sq_fetch_limits *limits
) except -1:
    cdef sq_call call
    cdef sq_status status = sq_fetch(queue.handle, limits, taken, queue.begin(&call))
    return follow_up_fetch(queue, status, &call, taken) if needs_follow_up(status, &call) else 0


cdef inline int take(
    QueueHandle queue, sq_deliveries *taken, sq_fetch_limits *limits, timeout
) except -1:
    if timeout is ZERO:
        return take_now(queue, taken, limits)
    return take_within(queue, taken, limits, timeout)


cdef int take_within(
    QueueHandle queue, sq_deliveries *taken, sq_fetch_limits *limits, timeout
) except -1:
    cdef Wait wait = to_wait(timeout)
    take_now(queue, taken, limits)
    if taken.count == 0 and limits.count > 0 and wait.left > 0:
        wait_and_take(queue, taken, limits, &wait)
    return 0


cdef int wait_and_take(
    QueueHandle queue, sq_deliveries *taken, sq_fetch_limits *limits, Wait *wait
) except -1:
    """The demand lasts over all the slices, so that no message can slip in between two."""
    cdef Demand demand = new_demand(queue.engine, &queue.handle, 1, limits.count, None, True)
    limits.demand = demand.handle
    try:
        while True:
            sq_deliveries_free(taken)
            limits.timeout = next_slice(wait)
            take_now(queue, taken, limits)
            if taken.count > 0 or not keep_waiting(wait):
                break
        if taken.count == 0 and queue.engine.is_shared:  # one that is kept for another's turn
            limits.demand, limits.timeout = NULL, 0
            take_now(queue, taken, limits)
        return demand.shut(None)
    except BaseException:
        take_back(queue, taken)
        demand.shut(None)
        raise


cdef void take_back(QueueHandle queue, sq_deliveries *taken) noexcept:
    cdef sq_call call
    cdef size_t i
    for i in reversed(range(taken.count)):
        receipt = &taken.items[i].receipt
        end(sq_settle(queue.handle, SQ_TAKE_BACK, receipt, 1, begin(&call)), &call)
    sq_deliveries_free(taken)


cdef int follow_up_fetch(
    QueueHandle queue, sq_status status, sq_call *call, sq_deliveries *taken
) except -1:
    """If Ctrl-C comes while its dead letters are routed, what it took is ready again."""
    try:
        return queue.engine.follow_up(status, call, queue.origin, queue.non_blocking)
    except BaseException:
        take_back(queue, taken)
        raise
