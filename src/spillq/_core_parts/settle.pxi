# Acking, requeueing and rejecting what one queue has delivered.

cpdef object to_id(object id):
    """For what was given in place of a Delivery."""
    if isinstance(id, bool) or not hasattr(id, "__index__"):
        raise TypeError(f"expected a Delivery or an id, not {type_of(id)}")
    return to_count(id, "id")


cdef Delivery delivery_by_id(QueueHandle queue, object id, NonBlocking non_blocking):
    """Stands for the message's present delivery, also to the consumer that holds that."""
    cdef sq_call call
    cdef uint64_t wanted = to_id(id)
    cdef Delivery delivery = Delivery.__new__(Delivery)
    queue.finish(
        sq_find_receipt(queue.handle, wanted, &delivery.receipt, begin_in(&call, non_blocking)),
        &call,
    )
    delivery.origin, delivery.taken = queue.origin, True
    if queue.origin.holders is not None:
        delivery.holder = queue.origin.holders_by_key().get(holder_key(delivery))
    return delivery


cdef inline object to_delivery(QueueHandle queue, object given):
    return given if is_delivery(given) else delivery_by_id(queue, given, queue.non_blocking)


cdef inline int read_receipt(QueueHandle queue, object delivery, sq_receipt *receipt) except -1:
    if (<Delivery>delivery).origin is not queue.origin or not (<Delivery>delivery).taken:
        refuse_delivery(queue, delivery)
    receipt[0] = (<Delivery>delivery).receipt
    return 0


cdef int refuse_delivery(QueueHandle queue, Delivery delivery) except -1:
    queue.engine.check()
    source = quoted(delivery.queue_name(), delivery.namespace)
    if source != queue.origin.quoted:
        raise ValueError(
            f"message {delivery.id} came from queue {source}, "
            f"not {queue.origin.quoted}: settle it there"
        )
    cause = (
        "was only looked at"
        if delivery.origin is queue.origin
        else "came from an earlier queue of this name, or from another open of a store"
    )
    raise _errors.StaleDeliveryError(
        f"Queue {queue.origin.quoted}: message {delivery.id} {cause}. Fetch it to settle it."
    )


cdef inline int settle(QueueHandle queue, sq_settlement how, object delivery) except -1:
    if is_delivery(delivery):
        return settle_delivery(queue, how, delivery)
    return settle_delivery(queue, how, delivery_by_id(queue, delivery, queue.non_blocking))


cdef inline int settle_delivery(QueueHandle queue, sq_settlement how, object delivery) except -1:
    cdef sq_call call
    cdef sq_receipt receipt
    read_receipt(queue, delivery, &receipt)
    queue.finish(sq_settle(queue.handle, how, &receipt, 1, queue.begin(&call)), &call)
    return (<Delivery>delivery).settled()


cdef int settle_many(QueueHandle queue, sq_settlement how, deliveries, int64_t delay) except -1:
    cdef sq_call call
    cdef tuple batch = to_batch(deliveries, "deliveries")
    cdef size_t count = len(batch), i
    cdef sq_receipt *receipts = <sq_receipt *>allocate(count, sizeof(sq_receipt))
    try:
        for i in range(count):
            if not is_delivery(batch[i]):
                batch = tuple([to_delivery(queue, each) for each in batch])
            read_receipt(queue, batch[i], &receipts[i])
        if delay > 0:
            status = sq_requeue_later(queue.handle, receipts, count, delay, queue.begin(&call))
        else:
            status = sq_settle(queue.handle, how, receipts, count, queue.begin(&call))
        queue.finish(status, &call)
    finally:
        PyMem_Free(receipts)
    for i in range(count):
        (<Delivery>batch[i]).settled()
    return 0
