# csrc/include/spillq_inspect.h, which only the command line uses.

cdef extern from "spillq_inspect.h":
    ctypedef struct sq_store_facts:
        uint64_t version, next_id, segment_size
        int64_t skew
        bint closed, has_ring

    ctypedef struct sq_queue_facts:
        uint64_t id, messages, body_bytes, delayed, dying
        sq_bytes definition
        int64_t oldest, revived
        bint unchecked, outdated, is_wide, has_rows

    ctypedef struct sq_declaration_facts:
        uint64_t number
        sq_bytes text
        bint doubtful, unchecked

    ctypedef struct sq_window_facts:
        uint64_t queue
        sq_digest key
        int64_t until

    ctypedef struct sq_segment_facts:
        const char *file
        uint64_t size, capacity, live_payloads, live_bytes

    ctypedef struct sq_frame_facts:
        const char *file
        uint64_t offset, position, size, synced, payloads
        uint32_t epoch

    enum:
        SQ_RECORD_FIELDS

    ctypedef struct sq_record_facts:
        unsigned type
        uint64_t object
        int64_t fields[SQ_RECORD_FIELDS]
        sq_bytes text
        const int64_t *list
        size_t list_size

    ctypedef struct sq_placement:
        uint64_t queue, death_order
        sq_digest key
        int64_t deadline, due
        uint32_t deliveries
        sq_removal reason
        int32_t lane
        bint keyed, key_unsure, replaces, order_lost, rebuilt, doubtful, undercounted

    ctypedef struct sq_message_facts:
        uint64_t id, twin
        sq_bytes payload, history
        uint32_t body_size
        int32_t priority
        int64_t enqueued_at
        const sq_placement *placements
        size_t placement_count
        int details
        bint has_later_twin, from_ring, history_lost

    ctypedef struct sq_finding:
        int harm
        const char *file
        const char *what
        uint64_t offset, size, queue, count, first_id, last_id
        sq_bytes key

    ctypedef struct sq_inspector:
        const char *path
        const char *scratch
        void *context
        sq_bool (*progress)(void *, const char *, uint64_t, uint64_t) except False
        sq_bool (*store)(void *, const sq_store_facts *) except False
        sq_bool (*queue)(void *, const sq_queue_facts *) except False
        sq_bool (*declaration)(void *, const sq_declaration_facts *) except False
        sq_bool (*window)(void *, const sq_window_facts *) except False
        sq_bool (*segment)(void *, const sq_segment_facts *) except False
        sq_bool (*frame)(void *, const sq_frame_facts *) except False
        sq_bool (*record)(void *, const sq_record_facts *) except False
        sq_bool (*message)(void *, const sq_message_facts *) except False
        sq_bool (*finding)(void *, const sq_finding *) except False

    # A callback that raises makes the core stop, with SQ_CLOSED and the exception still set.
    sq_status sq_inspect_contents(const sq_inspector *, uint64_t, sq_call *) except? SQ_CLOSED
    sq_status sq_inspect_frames(const sq_inspector *, sq_call *) except? SQ_CLOSED
    sq_status sq_inspect_verify(const sq_inspector *, sq_call *) except? SQ_CLOSED
    sq_status sq_inspect_salvage(const sq_inspector *, sq_call *) except? SQ_CLOSED

    ctypedef struct sq_logged:
        unsigned kind
        uint64_t queue, id, count
        uint32_t size
        int32_t priority
        int64_t time, deadline

    ctypedef struct sq_log_place:
        uint64_t lost_bytes
        sq_bool is_behind

    sq_status sq_follow_log(const char *, sq_log_place *,
                            sq_bool (*)(void *, const sq_logged *) except False, void *,
                            sq_call *) except? SQ_CLOSED

    ctypedef struct sq_restored:
        uint64_t id, first_outbox_entry

    sq_status sq_restore_window "sq_shared_restore_window"(
        sq_store *, sq_queue *, const sq_digest *, int64_t, sq_call *
    )
    sq_status sq_restore_death(sq_store *, uint64_t, uint64_t, sq_call *)
    sq_status sq_restore_ids(sq_store *, uint64_t, sq_call *)
    sq_status sq_restore_message "sq_shared_restore_message"(
        sq_store *, sq_queue **, sq_queue *, const sq_message_facts *, sq_restored *, sq_call *
    )
