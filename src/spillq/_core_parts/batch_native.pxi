# include/spillq_batch.h, for the binding that fills its table and the server that calls it.

cdef extern from "spillq_batch.h":
    const unsigned SQ_BATCH_VERSION
    const char *SQ_BATCH_CAPSULE
    const int64_t SQ_BATCH_NO_TTL

    ctypedef struct sq_span:
        const char *data
        size_t size

    ctypedef struct sq_batch_message:
        sq_span exchange, routing_key, body, properties, headers
        int64_t ttl
        int32_t priority
        bint persistent
        uint64_t id
        size_t accepted, rejected

    ctypedef struct sq_batch_receipt:
        uint64_t id, opaque

    ctypedef struct sq_batch_delivery:
        sq_batch_receipt receipt
        sq_span exchange, routing_key, body, properties
        int32_t priority
        bint redelivered, is_dead_letter

    ctypedef enum sq_batch_settlement:
        SQ_BATCH_ACK
        SQ_BATCH_REJECT
        SQ_BATCH_REQUEUE

    ctypedef struct sq_batch_api:
        unsigned version
        int (*publish)(object, sq_batch_message *, size_t, size_t *) except -1
        object (*fetch)(object, size_t, uint64_t, uint64_t)
        int (*read)(object, size_t, sq_batch_delivery *) except -1
        object (*take)(object, size_t)
        int (*settle)(object, sq_batch_settlement, const sq_batch_receipt *, size_t) except -1
        object (*delivery_of)(object, sq_batch_receipt)

    const sq_batch_api *sq_batch_import() except NULL
