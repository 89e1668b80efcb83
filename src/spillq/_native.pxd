# The parts of csrc/include/spillq.h that the binding uses. Where spillq_shared.h has a twin of a
# function, which works on a shared store too, that is the one that is called.
# None is declared nogil: each is entered with the GIL, and drops it only if it must wait.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t


cdef extern from "spillq_shared.h":
    const int64_t SQ_NEVER, SQ_MAX_TIME
    const size_t SQ_MAX_BATCH, SQ_MAX_BODY, SQ_SHARE_FROM, SQ_MAX_WAITING_LETTERS
    const size_t SQ_MAX_TABLE_KEY

    ctypedef enum sq_status:
        SQ_OK
        SQ_INVALID
        SQ_NO_MEMORY
        SQ_IO
        SQ_DISK_FULL
        SQ_CORRUPT
        SQ_NEWER_FORMAT
        SQ_LOCKED
        SQ_CLOSED
        SQ_FAILED
        SQ_NOT_FOUND
        SQ_WOULD_BLOCK
        SQ_REFUSED
        SQ_STALE

    ctypedef struct sq_call:
        void (*before_blocking)(sq_call *) noexcept
        void *context
        void *task
        bint non_blocking, unfinished, has_notices, moved_letters, insists, has_caller
        double retry_after
        int os_error
        uint64_t message_id
        uint64_t offset
        char file[32]
        char message[400]

    ctypedef struct sq_bytes:
        const void *data
        size_t size

    ctypedef struct sq_clock:
        pass

    ctypedef struct sq_disk
    ctypedef struct sq_store
    ctypedef struct sq_backup
    ctypedef struct sq_queue
    ctypedef struct sq_payload
    ctypedef struct sq_body_reader
    ctypedef struct sq_demand

    ctypedef struct sq_term:
        uint32_t epoch
        uint64_t keep_from

    ctypedef struct sq_config:
        sq_term term
        uint64_t segment_size, memory_budget, ring_size, disk_limit, min_free_disk, store_id
        const int64_t *manual_clock
        bint sync_always, map_ring, threads

    ctypedef struct sq_store_stats:
        uint64_t queues, ready, unacked, unconfirmed, segments
        uint64_t live_bytes, log_bytes, index_bytes, disk_bytes, cache_bytes, ring_bytes
        uint64_t commits, checkpoints, replayed_frames
        uint64_t appended_bytes, repacked_bytes, pages_read, pages_written
        uint64_t page_ins, page_outs, fsyncs, bytes_written, bytes_read, seeks
        char background_error[400]

    ctypedef struct sq_compaction:
        uint64_t next_id, position

    ctypedef enum sq_removal:
        SQ_REMOVED_BY_ACK
        SQ_REMOVED_BY_REJECT
        SQ_REMOVED_BY_EXPIRY
        SQ_REMOVED_BY_CANCEL
        SQ_REMOVED_BY_OVERFLOW
        SQ_REMOVED_BY_DELIVERY_LIMIT
        SQ_REMOVED_BY_COALESCING

    ctypedef enum sq_overflow:
        SQ_UNBOUNDED
        SQ_DROP_HEAD
        SQ_DROP_LOWEST
        SQ_REFUSE
        SQ_REFUSE_AND_DEAD_LETTER
        SQ_BLOCK

    ctypedef struct sq_policy:
        int64_t message_ttl
        bint expire_at_head_only, newest_first, is_table, dead_letters, keeps_letters
        uint8_t max_priority
        sq_overflow overflow
        uint64_t max_length, max_bytes
        uint32_t max_deliveries
        int64_t max_wait

    const int64_t sq_wait_bounds[12]

    ctypedef struct sq_waits:
        uint64_t counts[13]
        double seconds

    ctypedef struct sq_queue_stats:
        uint64_t ready, ready_bytes, unacked, delayed, damaged, dying
        int64_t oldest_age
        uint64_t enqueued, refused, duplicates, delivered, dead_lettered, unroutable
        uint64_t removed[7]
        uint64_t purged
        double enqueue_rate, completion_rate
        sq_waits waits
        uint64_t page_ins, page_outs, resident_bytes, ram_target
        uint64_t misses, kept_in_ram, loaded_bytes, from_ram_bytes
        bint staged
        uint64_t stages[8]
        char paging_error[200]

    enum:
        SQ_STAGE_DISK
        SQ_STAGE_ARRIVED
        SQ_STAGE_REQUEUED
        SQ_STAGE_Q1
        SQ_STAGE_Q2
        SQ_STAGE_Q3
        SQ_STAGE_Q4

    ctypedef struct sq_strategy:
        pass

    ctypedef struct sq_v1_settings:
        uint32_t segment_entries, embed_below
        bint lazy

    const sq_strategy sq_strategy_v1, sq_strategy_v2, sq_strategy_trickle

    ctypedef struct sq_digest:
        uint8_t bytes[24]

    ctypedef enum sq_key_use:
        SQ_KEY_REPLACES
        SQ_KEY_NAMES
        SQ_KEY_IF_ABSENT

    ctypedef struct sq_messages:
        const sq_bytes *bodies
        size_t count
        sq_bytes envelope
        int64_t ttl, delay, due_at, window
        const sq_digest *key
        sq_key_use key_use
        int32_t priority
        bint persistent, skip_deleted, will_retry

    ctypedef struct sq_selector:
        uint64_t id
        const sq_digest *key

    ctypedef struct sq_key_text:
        size_t size
        uint8_t bytes[1025]

    enum:
        SQ_DURABLE
        SQ_WIDE

    enum:
        SQ_ACCEPTED
        SQ_COALESCED
        SQ_SUPERSEDED
        SQ_DUPLICATE
        SQ_SKIPPED
        SQ_TOO_MANY
        SQ_TOO_MANY_BYTES
        SQ_TOO_SLOW
        SQ_TOO_MANY_LETTERS
        SQ_KEY_TAKEN
        SQ_MISSING

    ctypedef enum sq_envelope_tag:
        SQ_ENVELOPE_HEADERS
        SQ_ENVELOPE_PROPERTIES
        SQ_ENVELOPE_ROUTE
        SQ_ENVELOPE_TTL
        SQ_ENVELOPE_KEY
        SQ_ENVELOPE_TEXT_KEY
        SQ_ENVELOPE_COALESCES
        SQ_ENVELOPE_FIELD_TABLE

    ctypedef struct sq_receipt:
        uint64_t id
        uint32_t deliveries
        int32_t lane

    ctypedef struct sq_delivery:
        sq_receipt receipt
        sq_payload *payload
        sq_payload *history
        sq_body_reader *body
        int64_t enqueued_at, expires_at, due_at
        uint32_t body_size
        int32_t priority
        bint is_delayed

    ctypedef struct sq_deliveries:
        sq_delivery *items
        size_t count

    ctypedef struct sq_fetch_limits:
        size_t count
        uint64_t body_bytes
        int64_t timeout, lease
        uint64_t stream_from
        sq_demand *demand

    ctypedef enum sq_settlement:
        SQ_ACK
        SQ_REJECT
        SQ_REQUEUE
        SQ_TAKE_BACK

    ctypedef struct sq_bookmark:
        uint64_t next_id, end_id
        int32_t lane
        bint of_delayed

    ctypedef enum sq_step:
        SQ_POST
        SQ_CANCEL
        SQ_CANCEL_IF_THERE

    ctypedef struct sq_posting:
        sq_queue **queues
        size_t queue_count
        sq_messages messages
        uint8_t *verdicts
        uint64_t first_id
        sq_step step
        sq_selector cancelled

    ctypedef struct sq_ack:
        sq_queue *queue
        sq_receipt receipt

    ctypedef enum sq_event:
        SQ_HAS_READY
        SQ_HAS_TURN
        SQ_HAS_ROOM
        SQ_HAS_CONFIRMED
        SQ_HAS_SYNCED
        SQ_HAS_NOTICES

    ctypedef struct sq_watch:
        void (*notify)(sq_watch *) noexcept nogil
        void *context
        sq_event event
        sq_queue *queue
        uint64_t count, bytes

    ctypedef bint sq_bool "bool"

    sq_status sq_posix_disk_open(const char *, sq_disk **, sq_call *)

    int64_t sq_clock_now(const sq_clock *)
    int64_t sq_clock_skew(const sq_clock *)

    sq_config sq_config_default()
    sq_status sq_store_open(sq_disk *, const sq_config *, sq_store **, sq_call *)
    sq_status sq_store_close "sq_shared_store_close"(sq_store *, sq_call *)
    void sq_store_free "sq_shared_store_free"(sq_store *)
    sq_status sq_store_check "sq_shared_store_check"(sq_store *, sq_call *)
    bint sq_store_is_inherited "sq_shared_store_is_inherited"(const sq_store *)
    sq_clock sq_store_clock(const sq_store *)
    sq_status sq_store_sync "sq_shared_store_sync"(sq_store *, sq_call *)
    sq_status sq_store_confirmed "sq_shared_store_confirmed"(sq_store *, uint64_t *, sq_call *)
    sq_status sq_store_wait_confirmed "sq_shared_store_wait_confirmed"(
        sq_store *, uint64_t, int64_t, sq_bool *, sq_call *
    )
    sq_status sq_store_sweep "sq_shared_store_sweep"(sq_store *, uint64_t, uint64_t *, sq_call *)
    sq_status sq_store_catch_up "sq_shared_store_catch_up"(sq_store *, sq_call *)
    sq_status sq_store_step(sq_store *, bint, sq_bool *, sq_call *)
    sq_status sq_store_compact "sq_shared_store_compact"(
        sq_store *, sq_compaction *, sq_bool *, sq_call *
    )
    sq_status sq_store_get_stats "sq_shared_store_get_stats"(
        sq_store *, sq_store_stats *, sq_call *
    )

    sq_status sq_backup_begin "sq_shared_backup_begin"(
        sq_store *, sq_disk *, sq_backup **, sq_call *
    )
    sq_status sq_backup_step(sq_backup *, sq_bool *, sq_call *)
    void sq_backup_progress(const sq_backup *, uint64_t *, uint64_t *)
    const char *sq_backup_leave_out(sq_backup *)
    sq_status sq_backup_complete_pinned(sq_backup *, sq_call *)
    void sq_backup_end(sq_backup *, sq_call *)

    sq_bytes sq_payload_bytes(const sq_payload *)
    void sq_payload_release(sq_payload *)
    sq_status sq_read_body(sq_store *, const sq_body_reader *, uint64_t, void *, size_t, sq_call *)
    void sq_body_reader_release(sq_body_reader *)

    sq_status sq_demand_open "sq_shared_demand_open"(
        sq_store *, sq_queue **, size_t, uint64_t, bint, sq_demand **, sq_call *
    )
    sq_status sq_demand_set_room "sq_shared_demand_set_room"(sq_demand *, uint64_t, sq_call *)
    sq_status sq_demand_close "sq_shared_demand_close"(sq_demand *, sq_call *)

    sq_status sq_queue_create "sq_shared_queue_create"(
        sq_store *, unsigned, sq_bytes, sq_queue **, sq_call *
    )
    sq_status sq_queue_redefine "sq_shared_queue_redefine"(sq_queue *, sq_bytes, sq_call *)
    sq_status sq_queue_next(sq_store *, const sq_queue *, sq_queue **, sq_payload **, sq_call *)
    sq_status sq_queue_set_policy "sq_shared_queue_set_policy"(sq_queue *, sq_policy, sq_call *)
    sq_status sq_queue_purge "sq_shared_queue_purge"(sq_queue *, uint64_t *, sq_call *)
    sq_status sq_queue_purge_delayed "sq_shared_queue_purge_delayed"(
        sq_queue *, uint64_t *, sq_call *
    )
    sq_status sq_queue_delete "sq_shared_queue_delete"(sq_queue *, uint64_t *, sq_call *)
    sq_status sq_queue_delete_if_empty "sq_shared_queue_delete_if_empty"(
        sq_queue *, uint64_t *, sq_call *
    )
    sq_status sq_queue_sweep "sq_shared_queue_sweep"(sq_queue *, uint64_t, uint64_t *, sq_call *)
    sq_status sq_queue_length "sq_shared_queue_length"(
        sq_queue *, uint64_t *, uint64_t *, sq_call *
    )
    sq_status sq_queue_get_stats "sq_shared_queue_get_stats"(
        sq_queue *, sq_queue_stats *, sq_call *
    )
    uint64_t sq_queue_id(const sq_queue *)
    void sq_queue_set_context(sq_queue *, void *)
    void *sq_queue_context(const sq_queue *)
    void sq_queue_release(sq_queue *)

    sq_status sq_declare "sq_shared_declare"(sq_store *, sq_bytes, uint64_t *, sq_call *)
    sq_status sq_undeclare "sq_shared_undeclare"(sq_store *, const uint64_t *, size_t, sq_call *)
    sq_status sq_declaration_next(sq_store *, uint64_t *, sq_payload **, sq_call *)

    sq_status sq_queue_page_by "sq_shared_queue_page_by"(
        sq_queue *, const sq_strategy *, const void *, sq_call *
    )
    sq_status sq_queue_pin_ram_target "sq_shared_queue_pin_ram_target"(
        sq_queue *, uint64_t, sq_call *
    )
    sq_status sq_queue_page_out "sq_shared_queue_page_out"(sq_queue *, sq_call *)

    sq_status sq_enqueue "sq_shared_enqueue"(
        sq_store *, sq_queue **, size_t, const sq_messages *, uint8_t *, uint64_t *, sq_call *
    )
    sq_status sq_fetch "sq_shared_fetch"(
        sq_queue *, const sq_fetch_limits *, sq_deliveries *, sq_call *
    )
    void sq_deliveries_free(sq_deliveries *)
    sq_status sq_settle "sq_shared_settle"(
        sq_queue *, sq_settlement, sq_receipt *, size_t, sq_call *
    )
    sq_status sq_requeue_later "sq_shared_requeue_later"(
        sq_queue *, sq_receipt *, size_t, int64_t, sq_call *
    )
    sq_status sq_extend_lease "sq_shared_extend_lease"(sq_queue *, sq_receipt, int64_t, sq_call *)
    sq_status sq_browse "sq_shared_browse"(sq_queue *, sq_bookmark *, sq_delivery *, sq_call *)
    sq_status sq_peek "sq_shared_peek"(sq_queue *, sq_selector, sq_delivery *, sq_call *)
    sq_status sq_cancel "sq_shared_cancel"(sq_queue *, sq_selector, sq_bool *, sq_call *)
    sq_status sq_find_receipt "sq_shared_find_receipt"(
        sq_queue *, uint64_t, sq_receipt *, sq_call *
    )
    sq_status sq_table_seek "sq_shared_table_seek"(
        sq_queue *, sq_key_text *, size_t, sq_bool *, sq_call *
    )

    sq_status sq_transact "sq_shared_transact"(
        sq_store *, sq_posting *, size_t, sq_ack *, size_t, sq_call *
    )

    bint sq_envelope_find(sq_bytes, sq_envelope_tag, sq_bytes *)
    sq_status sq_envelope_copy_headers(sq_bytes, sq_bytes *, sq_call *)

    sq_status sq_watch_start "sq_shared_watch_start"(sq_store *, sq_watch *, sq_call *)
    sq_status sq_watch_stop "sq_shared_watch_stop"(sq_store *, sq_watch *, sq_call *)
