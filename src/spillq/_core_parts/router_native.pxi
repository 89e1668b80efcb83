# csrc/include/spillq_routing.h. None of it waits, so none of it drops the GIL.

cdef extern from "spillq_shared.h":
    enum:
        SQ_MAX_NAME
        SQ_MAX_HEADERS_DEPTH

    ctypedef struct sq_router
    ctypedef struct sq_routes
    ctypedef struct sq_binding

    ctypedef struct sq_hash_seed:
        pass

    ctypedef enum sq_exchange_type:
        SQ_EXCHANGE_DIRECT
        SQ_EXCHANGE_FANOUT
        SQ_EXCHANGE_TOPIC
        SQ_EXCHANGE_HEADERS

    ctypedef struct sq_binding_facts:
        sq_bytes source, destination
        bint to_exchange
        sq_bytes key, arguments
        uint64_t number

    ctypedef struct sq_death

    ctypedef struct sq_route_request:
        sq_bytes exchange, key, headers
        const sq_death *first_death
        const sq_death *last_death
        void (*on_match)(void *, const sq_binding *) noexcept
        void *context

    ctypedef struct sq_route:
        void *const *queues
        size_t count

    ctypedef struct sq_dead_letter_route:
        sq_bytes queue, exchange
        const sq_bytes *key
        int64_t wait
        bint all_wait
        sq_routes *routes

    ctypedef enum sq_notice_kind:
        SQ_NOTICE_NONE
        SQ_LOST_WITHOUT_ROUTE
        SQ_LOST_NO_EXCHANGE
        SQ_LOST_UNROUTABLE
        SQ_LOST_IN_CYCLE
        SQ_LOST_TO_FULL_QUEUE
        SQ_LOST_WITH_QUEUE
        SQ_LETTERS_AWAIT_EXCHANGE
        SQ_LETTER_IS_DAMAGED
        SQ_LETTERS_CANNOT_MOVE

    ctypedef struct sq_notice:
        sq_notice_kind kind
        uint64_t queue, target, letter, losses
        sq_removal reason
        char exchange[256]
        char key[256]
        char error[400]

    sq_status sq_routes_new(const sq_hash_seed *, sq_routes **, sq_call *)
    void sq_routes_free(sq_routes *)
    sq_router *sq_routes_router(const sq_routes *)
    void sq_routes_lock(sq_routes *)
    void sq_routes_unlock(sq_routes *)

    sq_status sq_queue_set_dead_letter_route "sq_shared_queue_set_dead_letter_route"(
        sq_queue *, sq_bytes, const sq_dead_letter_route *, sq_call *
    )
    sq_status sq_store_use_routes(sq_store *, sq_routes *, sq_call *)
    sq_status sq_store_routes_changed "sq_shared_store_routes_changed"(sq_store *, sq_call *)
    sq_status sq_declare_deletion "sq_shared_declare_deletion"(
        sq_store *, sq_bytes, uint64_t *, sq_call *
    )
    sq_status sq_next_notice "sq_shared_next_notice"(sq_store *, sq_notice *, sq_call *)

    sq_status sq_router_add_queue(sq_router *, sq_bytes, void *, sq_call *)
    sq_status sq_router_add_exchange(
        sq_router *, sq_bytes, sq_exchange_type, const sq_bytes *, sq_call *
    )
    sq_status sq_router_set_alternate(sq_router *, sq_bytes, const sq_bytes *, sq_call *)
    void sq_router_remove_queue(sq_router *, sq_bytes)
    void sq_router_remove_exchange(sq_router *, sq_bytes)
    size_t sq_router_free_orphans(sq_router *, uint64_t *, size_t)

    sq_status sq_check_headers_arguments(sq_bytes, sq_call *)
    sq_status sq_router_bind(sq_router *, const sq_binding_facts *, sq_call *)
    sq_binding *sq_router_find_binding(sq_router *, const sq_binding_facts *)
    const sq_binding *sq_router_first_binding(const sq_router *, sq_bytes)
    const sq_binding *sq_binding_next(const sq_binding *)
    sq_binding_facts sq_binding_describe(const sq_binding *)
    void sq_binding_remove(sq_binding *)

    sq_status sq_router_route(sq_router *, const sq_route_request *, sq_route *, sq_call *)
