# The rest of the C interface, which fetches and settles, and its table.

@cython.final
@cython.no_gc
cdef class FetchedBatch:
    """Deliveries as the core gave them."""

    cdef sq_deliveries taken
    cdef Origin origin
    cdef sq_bytes queue_name

    def __cinit__(self, token=None):
        refuse_outsiders(token, "a batch comes from `fetch` of the C interface")

    def __dealloc__(self):
        if self.origin is not None:
            sq_deliveries_free(&self.taken)

    def __len__(self):
        return self.taken.count

    @cython.critical_section
    def take_all(self):
        return [batch_take(self, index) for index in range(self.taken.count)]


cdef inline Queue as_queue(object given):
    if type(given) is not Queue:
        raise TypeError(f"expected a Queue, not {type_of(given)}")
    return <Queue>given


cdef inline sq_delivery *item_of(object batch, size_t index) except NULL:
    if type(batch) is not FetchedBatch:
        raise TypeError(f"expected a batch, not {type_of(batch)}")
    if index >= (<FetchedBatch>batch).taken.count:
        raise IndexError(f"the batch has no delivery {index}")
    return &(<FetchedBatch>batch).taken.items[index]


cdef inline sq_span span_in(sq_bytes field) noexcept:
    return sq_span(<const char *>field.data, field.size)


cdef inline sq_batch_receipt public_receipt(sq_receipt receipt) noexcept:
    return sq_batch_receipt(receipt.id, <uint64_t>receipt.deliveries << 32 | <uint32_t>receipt.lane)


cdef inline sq_receipt core_receipt(sq_batch_receipt receipt) noexcept:
    return sq_receipt(receipt.id, <uint32_t>(receipt.opaque >> 32), <int32_t>receipt.opaque)


cdef object batch_fetch(object given, size_t count, uint64_t max_bytes, uint64_t stream_from):
    cdef Queue queue = as_queue(given)
    cdef sq_fetch_limits limits = sq_fetch_limits(count, max_bytes, 0, 0, stream_from, NULL)
    cdef FetchedBatch batch = FetchedBatch(MADE_BY_SPILLQ)
    batch.queue_name = utf8_of(queue.origin.name)
    take_now(queue, &batch.taken, &limits)
    batch.origin = queue.origin
    if queue.non_blocking is not None:
        queue.non_blocking.messages += batch.taken.count
    return batch


cdef int batch_read(object batch, size_t index, sq_batch_delivery *delivery) except -1:
    cdef sq_delivery *item = item_of(batch, index)
    cdef sq_bytes field, exchange, key
    if item.payload == NULL and item.body == NULL:
        raise ValueError(f"delivery {index} has been taken from the batch")
    cdef sq_bytes envelope = sq_bytes(NULL, 0)
    if item.payload != NULL:
        envelope = sq_payload_bytes(item.payload)
    delivery.receipt = public_receipt(item.receipt)
    delivery.priority, delivery.redelivered = item.priority, item.receipt.deliveries > 1
    delivery.is_dead_letter = item.history != NULL
    delivery.body = sq_span(NULL, item.body_size)
    if item.body == NULL:
        delivery.body.data = <const char *>envelope.data
        envelope = sq_bytes(delivery.body.data + item.body_size, envelope.size - item.body_size)
    locate_in(envelope, SQ_ENVELOPE_PROPERTIES, &field)
    delivery.properties = span_in(field)
    if delivery.is_dead_letter:
        exchange = key = sq_bytes(NULL, 0)
    elif not locate_route(envelope, &exchange, &key):
        exchange, key = sq_bytes(NOTHING, 0), (<FetchedBatch>batch).queue_name
    delivery.exchange, delivery.routing_key = span_in(exchange), span_in(key)
    return 0


cdef object batch_take(object batch, size_t index):
    cdef sq_delivery *item = item_of(batch, index)
    cdef Origin origin = (<FetchedBatch>batch).origin
    if item.payload == NULL and item.body == NULL:
        return bare_delivery(origin, item.receipt, True)
    delivery = wrap_delivery(item, origin, True)
    release_payloads(item)
    item.payload = item.history = NULL
    return delivery


cdef int batch_settle(
    object given, sq_batch_settlement how, const sq_batch_receipt *receipts, size_t count
) except -1:
    cdef sq_call call
    cdef Queue queue = as_queue(given)
    cdef sq_settlement settlement = SQ_ACK
    cdef size_t i
    if how == SQ_BATCH_REJECT:
        settlement = SQ_REJECT
    elif how == SQ_BATCH_REQUEUE:
        settlement = SQ_REQUEUE
    elif how != SQ_BATCH_ACK:
        raise ValueError(f"there is no settlement {<int>how}")
    cdef sq_receipt *own = <sq_receipt *>allocate(count, sizeof(sq_receipt))
    try:
        for i in range(count):
            own[i] = core_receipt(receipts[i])
        status = sq_settle(queue.handle, settlement, own, count, queue.begin(&call))
        return queue.finish(status, &call)
    finally:
        PyMem_Free(own)


cdef object batch_delivery_of(object given, sq_batch_receipt receipt):
    return bare_delivery(as_queue(given).origin, core_receipt(receipt), True)


cdef sq_batch_api batch_api
batch_api.version = SQ_BATCH_VERSION
batch_api.publish, batch_api.fetch, batch_api.settle = batch_publish, batch_fetch, batch_settle
batch_api.read, batch_api.take, batch_api.delivery_of = batch_read, batch_take, batch_delivery_of
_batch_api = PyCapsule_New(&batch_api, SQ_BATCH_CAPSULE, NULL)
