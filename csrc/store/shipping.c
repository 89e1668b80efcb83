/* Giving a store's log and its copies to followers. A follower does so too, between its election
 * and its opening as the leader. */
#include "queue/perform.h"
#include "store/backup.h"
#include "store/store.h"

static sq_replica_state describe(const sq_store *store)
{
    const sq_log *log = &store->state.log;
    const sq_replicas *replicas = &store->checkpoints.replicas;
    return (sq_replica_state){
        .disk_id = replicas->disk_id,
        .epoch = log->epoch,
        .end = replicas->leads ? replicas->wanted : store->receiver.end,
        .confirmed = replicas->leads ? store->commits.done : sq_log_tail(log),
        .now = sq_now(&store->engine),
        .has_damage = store->lock.has_met_damage,
    };
}

sq_status sq_replica_await(sq_store *store, uint64_t position, int64_t timeout,
                           sq_replica_state *state, sq_call *call)
{
    sq_lock *lock = &store->lock;
    sq_status status = SQ_OK;
    SQ_TRY(sq_enter(lock, call));
    int64_t deadline = sq_steady_time() + (int64_t)sq_min((uint64_t)timeout, SQ_MAX_TIME);
    while (status == SQ_OK && describe(store).end <= position && sq_steady_time() < deadline) {
        sq_wait(lock, &store->checkpoints.replicas.more_wanted, deadline, call);
        status = sq_check_open(lock, call);
    }
    *state = describe(store);
    return sq_leave(lock, status, call);
}

/* ---- The log ---- */

static sq_status read_file(sq_disk *disk, const sq_log_piece *piece, sq_call *call)
{
    sq_file file;
    SQ_TRY(sq_file_open(&file, disk, sq_segment_name(piece->segment).text, SQ_DAMAGE, call));
    sq_status status = sq_file_read(&file, (void *)piece->bytes.data, piece->bytes.size,
                                    piece->position - piece->segment, call);
    sq_file_close(&file);
    return status;
}

static sq_status read_piece(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_store *store = (sq_store *)engine;
    sq_log_piece *piece = arguments;
    const sq_segment *segment = sq_segments_find(&store->receiver.segments, piece->position);
    if (!segment)
        segment = sq_segments_find(&store->state.log.segments, piece->position);
    if (!segment) {
        piece->bytes.size = 0;
        return SQ_OK;
    }
    piece->segment = segment->start;
    piece->capacity = segment->capacity;
    piece->bytes.size = sq_min(piece->bytes.size, segment->start + segment->size - piece->position);
    return store->receiver.log ? read_file(store->disk, piece, call)
                               : sq_reader_read(&store->state.reader, piece->position,
                                                (void *)piece->bytes.data, piece->bytes.size, call);
}

/* It follows nothing up, since that could wait for a checkpoint, and so for this very piece. */
sq_status sq_replica_read(sq_store *store, uint64_t position, void *buffer, size_t size,
                          sq_log_piece *piece, sq_call *call)
{
    sq_journal_task task;
    sq_status status;
    *piece = (sq_log_piece){.position = position, .bytes = {buffer, size}};
    SQ_TRY(sq_enter(&store->lock, call));
    sq_task_begin(&store->journal, &task, call);
    SQ_WITH_IO(status, call, read_piece(&store->engine, piece, call));
    call->task = NULL;
    return sq_leave(&store->lock, status, call);
}

sq_status sq_replica_keep(sq_store *store, uint64_t position, sq_call *call)
{
    SQ_TRY(sq_enter(&store->lock, call));
    store->checkpoints.replicas.keep_from = position;
    return sq_leave(&store->lock, SQ_OK, call);
}

/* ---- Copies ---- */

sq_status sq_replica_begin_copy(sq_store *store, sq_copy_plan *plan, sq_call *call)
{
    sq_buffer pinned = {0};
    sq_root root;
    sq_status status = sq_store_pin_latest(store, &pinned, call);
    if (status != SQ_OK) {
        if (pinned.size > 0)
            sq_store_unpin(store, call);
        sq_buffer_free(&pinned);
        return status;
    }
    memcpy(&root, pinned.data, sizeof root);
    *plan = (sq_copy_plan){{pinned.data, sizeof root},
                           root.position,
                           (const sq_copy_part *)(pinned.data + sizeof root),
                           (pinned.size - sizeof root) / sizeof(sq_copy_part),
                           pinned.data};
    return SQ_OK;
}

void sq_replica_end_copy(sq_store *store, sq_call *call)
{
    sq_store_unpin(store, call);
}

sq_status sq_replica_finish_copy(const char *path, sq_bytes root, sq_call *call)
{
    sq_root_file roots;
    sq_root copy;
    sq_disk *disk;
    if (root.size != sizeof copy)
        return SQ_FAIL(call, SQ_INVALID, "a copy's root has %zu bytes", root.size);
    memcpy(&copy, root.data, sizeof copy);
    SQ_TRY(sq_posix_disk_open(path, &disk, call));
    sq_status status = sq_disk_sync(disk, call);
    if (status == SQ_OK) {
        status = sq_root_create(&roots, disk, &copy, call);
        sq_file_close(&roots.file);
    }
    disk->release(disk);
    return status;
}

/* ---- A leader ---- */

sq_status sq_leader_note(sq_store *store, uint64_t position, sq_call *call)
{
    sq_replicas *replicas = &store->checkpoints.replicas;
    SQ_TRY(sq_enter(&store->lock, call));
    if (position > replicas->synced) {
        replicas->synced = position;
        sq_broadcast(&store->lock, &replicas->more_synced);
    }
    return sq_leave(&store->lock, SQ_OK, call);
}

void sq_leader_depose(sq_store *store, const char *reason, sq_call *call)
{
    if (sq_enter(&store->lock, call) == SQ_OK)
        (void)sq_leave(&store->lock, SQ_FAIL(call, SQ_FAILED, "%s", reason), call);
}

sq_status sq_leader_sync(sq_store *store, int64_t timeout, bool *done, sq_call *call)
{
    sq_commits *commits = &store->commits;
    SQ_TRY(sq_enter(&store->lock, call));
    uint64_t wanted = commits->wanted;
    sq_status status = sq_await_commit(commits, wanted, timeout, call);
    *done = commits->done >= wanted;
    return sq_leave(&store->lock, status, call);
}
