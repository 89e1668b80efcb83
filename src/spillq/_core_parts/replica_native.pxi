cdef extern from "spillq_replica.h":
    ctypedef struct sq_replica_state:
        uint64_t disk_id, end, confirmed
        uint32_t epoch
        int64_t now
        bint has_damage

    ctypedef struct sq_log_piece:
        uint64_t segment, capacity, position
        sq_bytes bytes

    ctypedef struct sq_copy_part:
        const char *name
        uint64_t size

    ctypedef struct sq_copy_plan:
        sq_bytes root
        uint64_t position
        const sq_copy_part *parts
        size_t count
        void *memory

    sq_status sq_replica_await(sq_store *, uint64_t, int64_t, sq_replica_state *, sq_call *)
    sq_status sq_replica_read(sq_store *, uint64_t, void *, size_t, sq_log_piece *, sq_call *)
    sq_status sq_replica_keep(sq_store *, uint64_t, sq_call *)
    sq_status sq_replica_begin_copy(sq_store *, sq_copy_plan *, sq_call *)
    void sq_replica_end_copy(sq_store *, sq_call *)
    sq_status sq_replica_finish_copy(const char *, sq_bytes, sq_call *)

    sq_status sq_leader_note(sq_store *, uint64_t, sq_call *)
    void sq_leader_depose(sq_store *, const char *, sq_call *)
    sq_status sq_leader_sync(sq_store *, int64_t, sq_bool *, sq_call *)

    sq_status sq_follower_open(sq_disk *, const sq_config *, uint64_t, sq_store **, sq_call *)
    sq_status sq_follower_cut(sq_store *, uint64_t, sq_call *)
    sq_status sq_follower_write(sq_store *, const sq_log_piece *, sq_call *)
    sq_status sq_follower_sync(sq_store *, sq_call *)
    sq_status sq_follower_apply(sq_store *, uint64_t, int64_t, sq_call *)
    sq_status sq_follower_begin_epoch(sq_store *, uint32_t, sq_call *)
