#include "log/log.h"

#include <stdlib.h>

#include "log/staging.h"

#define STILL_ACTIVE UINT64_MAX

void sq_log_init(sq_log *log, sq_disk *disk, uint64_t store_id, uint64_t segment_size)
{
    *log = (sq_log){
        .disk = disk,
        .store_id = store_id,
        .segment_size = segment_size,
        .salt = sq_salt(store_id),
    };
    sq_spares_init(&log->spares, disk, segment_size);
    pthread_mutex_init(&log->sync_lock, NULL);
    pthread_mutex_init(&log->flush_lock, NULL);
}

void sq_log_close(sq_log *log)
{
    for (size_t i = 0; i < log->unsynced_count; i++)
        sq_file_close(&log->unsynced[i].file);
    sq_ring_close(&log->ring);
    sq_segments_free(&log->segments);
    sq_spares_destroy(&log->spares);
    sq_buffer_free(&log->contents);
    sq_buffer_free(&log->past_ring);
    pthread_mutex_destroy(&log->sync_lock);
    pthread_mutex_destroy(&log->flush_lock);
}

static void activate(sq_log *log, const sq_file *file, const sq_segment *segment)
{
    pthread_mutex_lock(&log->flush_lock);
    log->unsynced[log->unsynced_count++] =
        (sq_unsynced_segment){*file, segment->start, STILL_ACTIVE};
    log->directory_unsynced = true;
    pthread_mutex_unlock(&log->flush_lock);
    log->active = true;
    log->limit = segment->start + segment->capacity;
}

/* Goes on in the last segment if that is possible. If not, the next frame starts another. */
static sq_status resume_last_segment(sq_log *log, sq_call *call)
{
    const sq_segment *last = sq_segments_last(&log->segments);
    if (!last || last->start + last->size != sq_log_tail(log) || last->size == last->capacity ||
        last->capacity > SQ_MAX_SEGMENT)
        return SQ_OK;
    sq_file file;
    SQ_TRY(sq_file_open(&file, log->disk, sq_segment_name(last->start).text, SQ_SKIP, call));
    if (!sq_file_is_open(&file))
        return SQ_OK;
    sq_status status = sq_file_allocate(&file, last->capacity, call);
    if (status == SQ_OK)
        activate(log, &file, last);
    else
        sq_file_close(&file);
    return status == SQ_DISK_FULL ? SQ_OK : status;
}

/* Dead segments whose removal was cut short, and segments past a torn tail. */
static sq_status remove_strays(sq_log *log, sq_call *call)
{
    sq_starts found;
    sq_status status = sq_segments_on_disk(log->disk, &found, call);
    for (size_t i = 0; status == SQ_OK && i < found.count; i++) {
        const sq_segment *known = sq_segments_find(&log->segments, found.items[i]);
        if (!known || known->start != found.items[i])
            status = sq_spares_inherit(&log->spares, sq_segment_name(found.items[i]).text, call);
    }
    free(found.items);
    return status;
}

sq_status sq_log_start(sq_log *log, const sq_config *config, uint64_t position, uint32_t epoch,
                       sq_call *call)
{
    uint64_t full = log->segment_size, initial = config->initial_size;
    SQ_TRY(sq_ring_check_size(config->ring_size, call));
    log->sizes = (sq_log_sizes){initial ? sq_min(initial, full) : full, full, config->ring_size};
    log->epoch = epoch;
    log->tail = log->written = log->synced = log->stamped = position;
    log->is_replicated = config->term.epoch != 0;
    log->limit = log->ring_floor = position;
    SQ_TRY(sq_staged_remove_all(log->disk, call));
    SQ_TRY(remove_strays(log, call));
    const sq_segment *last = sq_segments_last(&log->segments);
    SQ_TRY(
        sq_spares_adopt(&log->spares, log->sizes.least_segment, last ? last->capacity : 0, call));
    log->segment_size = log->spares.file_size;
    SQ_TRY(sq_ring_open(&log->ring, log->disk, sq_ring_size_for(&log->sizes, log->segment_size),
                        config->map_ring, log->salt, position, call));
    log->directory_unsynced = true;
    /* Followers may have other ideas of how much room the last segment has. */
    return log->is_replicated ? SQ_OK : resume_last_segment(log, call);
}

/* ---- Writing out ---- */

static void set_written(sq_log *log, uint64_t position)
{
    /* Recovery must learn of it before the appender may reuse that part of the ring. */
    __atomic_store_n(&log->ring.header->written, position, __ATOMIC_RELEASE);
    atomic_store_explicit(&log->written, position, memory_order_release);
}

static sq_status write_out(sq_log *log, uint64_t until, sq_call *call)
{
    for (size_t i = 0; i < log->unsynced_count; i++) {
        const sq_unsynced_segment *segment = &log->unsynced[i];
        uint64_t from = log->written, to = sq_min(until, segment->end);
        if (from >= to)
            continue;
        SQ_TRY(sq_ring_write_out(&log->ring, from, to, &segment->file, segment->start, call));
        set_written(log, to);
    }
    return SQ_OK;
}

static sq_status flush_to(sq_log *log, uint64_t position, sq_call *call)
{
    sq_blocking(call);
    pthread_mutex_lock(&log->flush_lock);
    sq_status status = write_out(log, position, call);
    pthread_mutex_unlock(&log->flush_lock);
    return status;
}

sq_status sq_log_flush(sq_log *log, sq_call *call)
{
    return flush_to(log, sq_log_tail(log), call);
}

sq_status sq_log_flush_for_room(sq_log *log, uint64_t size, sq_call *call)
{
    sq_status status = SQ_OK;
    sq_blocking(call);
    pthread_mutex_lock(&log->flush_lock);
    if (log->cursor + size - log->written > log->ring.size) /* unless another thread made it */
        status = write_out(log, log->cursor, call);
    pthread_mutex_unlock(&log->flush_lock);
    return status;
}

sq_status sq_log_write_through(sq_log *log, uint64_t size, const sq_draft *draft, void *rows,
                               sq_call *call)
{
    pthread_mutex_lock(&log->flush_lock);
    const sq_unsynced_segment *active = &log->unsynced[log->unsynced_count - 1];
    sq_status status = draft ? sq_draft_write_payloads(draft, &log->past_ring, &active->file,
                                                       log->cursor - active->start, rows, call)
                             : SQ_OK;
    if (status == SQ_OK) {
        log->cursor += size;
        set_written(log, log->cursor);
    }
    pthread_mutex_unlock(&log->flush_lock);
    return status;
}

void sq_log_abandon_frame(sq_log *log)
{
    uint64_t tail = sq_log_tail(log);
    if (log->cursor > log->ring.size)
        log->ring_floor = sq_max(log->ring_floor, sq_min(tail, log->cursor - log->ring.size));
    pthread_mutex_lock(&log->flush_lock);
    if (log->written > tail)
        set_written(log, tail);
    pthread_mutex_unlock(&log->flush_lock);
}

/* ---- Changing size ---- */

static sq_status resize_ring(sq_log *log, uint64_t size, sq_call *call)
{
    uint64_t tail = sq_log_tail(log);
    sq_blocking(call);
    pthread_mutex_lock(&log->flush_lock);
    sq_status status = write_out(log, tail, call);
    if (status == SQ_OK) {
        log->ring_floor = log->fast_limit = tail;
        status = sq_ring_resize(&log->ring, size, call);
    }
    pthread_mutex_unlock(&log->flush_lock);
    return status;
}

sq_status sq_log_resize(sq_log *log, uint64_t segment_size, sq_call *call)
{
    uint64_t ring_size = sq_ring_size_for(&log->sizes, segment_size);
    if (ring_size != log->ring.size)
        SQ_TRY(resize_ring(log, ring_size, call));
    sq_status status = sq_spares_resize(&log->spares, segment_size, call);
    log->segment_size = log->spares.file_size;
    return status;
}

/* ---- Syncing ---- */

static sq_status sync_to_tail(sq_log *log, sq_call *call)
{
    sq_file files[SQ_MAX_UNSYNCED_SEGMENTS];
    size_t count = 0;
    uint64_t end = sq_log_tail(log);
    SQ_TRY(flush_to(log, end, call));

    pthread_mutex_lock(&log->flush_lock);
    for (size_t i = 0; i < log->unsynced_count && end > log->synced; i++)
        if (log->unsynced[i].start < end && log->unsynced[i].end > log->synced)
            files[count++] = log->unsynced[i].file;
    bool directory_unsynced = log->directory_unsynced;
    log->directory_unsynced = false;
    pthread_mutex_unlock(&log->flush_lock);

    for (size_t i = 0; i < count; i++) {
        SQ_TRY(sq_file_sync(&files[i], call));
        SQ_TRY(sq_file_verify_name(&files[i], call));
    }
    if (directory_unsynced)
        SQ_TRY(sq_disk_sync(log->disk, call));
    for (size_t i = 0; i < SQ_LEFT_UNSYNCED && !log->has_synced; i++)
        if (log->left_unsynced[i])
            SQ_TRY(sq_file_sync(log->left_unsynced[i], call));
    log->has_synced = true;
    pthread_mutex_lock(&log->flush_lock); /* under which the ring may move */
    sq_ring_stamp(&log->ring, end, call);
    pthread_mutex_unlock(&log->flush_lock);
    log->synced = end;
    if (!log->is_replicated)
        log->stamped = end;
    return SQ_OK;
}

static void close_synced_segments(sq_log *log)
{
    size_t done = 0;
    pthread_mutex_lock(&log->flush_lock);
    while (done < log->unsynced_count && log->unsynced[done].end <= log->synced)
        sq_file_close(&log->unsynced[done++].file);
    log->unsynced_count -= done;
    memmove(log->unsynced, log->unsynced + done, log->unsynced_count * sizeof *log->unsynced);
    pthread_mutex_unlock(&log->flush_lock);
}

sq_status sq_log_sync(sq_log *log, uint64_t position, sq_call *call)
{
    sq_status status = SQ_OK;
    sq_blocking(call);
    pthread_mutex_lock(&log->sync_lock);
    if (log->sync_failed)
        status = SQ_FAIL(call, SQ_FAILED, "an earlier sync of the log failed");
    else if (log->synced < position || !log->has_synced)
        status = sync_to_tail(log, call);
    log->sync_failed = status == SQ_FAILED;
    close_synced_segments(log);
    pthread_mutex_unlock(&log->sync_lock);
    return status;
}

/* ---- Changing segments ---- */

void sq_log_seal(sq_log *log, sq_call *call)
{
    if (!log->active)
        return;
    sq_call aside = sq_aside(call);
    sq_segment *segment = sq_segments_last(&log->segments);
    log->active = false;
    log->limit = sq_log_tail(log);
    pthread_mutex_lock(&log->flush_lock);
    sq_unsynced_segment *open = &log->unsynced[log->unsynced_count - 1];
    open->end = log->limit;
    /* A dead one keeps its size, so that it can serve as a spare on a full disk. */
    bool wasteful = segment->live_payloads > 0 && sq_is_worth_trimming(segment);
    if (wasteful && sq_file_truncate(&open->file, segment->size, &aside) == SQ_OK)
        sq_segments_resize(&log->segments, segment, segment->size);
    pthread_mutex_unlock(&log->flush_lock);
}

bool sq_log_is_flushing(sq_log *log)
{
    if (pthread_mutex_trylock(&log->flush_lock) != 0)
        return true;
    pthread_mutex_unlock(&log->flush_lock);
    return false;
}

void sq_log_await_flush(sq_log *log)
{
    pthread_mutex_lock(&log->flush_lock);
    pthread_mutex_unlock(&log->flush_lock);
}

size_t sq_log_segments_until_sync(sq_log *log)
{
    pthread_mutex_lock(&log->flush_lock);
    size_t left = SQ_MAX_UNSYNCED_SEGMENTS - log->unsynced_count;
    pthread_mutex_unlock(&log->flush_lock);
    return left;
}

static sq_status adopt_staged(sq_file *staged, sq_name name, sq_file *file, sq_call *call)
{
    SQ_TRY(sq_disk_rename(staged->disk, staged->name.text, name.text, call));
    *file = *staged;
    file->name = name;
    *staged = (sq_file){0};
    return SQ_OK;
}

sq_status sq_log_add_segment(sq_log *log, uint64_t capacity, bool may_take_reserve, sq_file *staged,
                             sq_call *call)
{
    sq_file file;
    uint64_t start = sq_log_tail(log);
    sq_name name = sq_segment_name(start);
    sq_blocking(call);
    if (sq_log_segments_until_sync(log) == 0)
        SQ_TRY(sq_log_sync(log, start, call));
    SQ_TRY(sq_segments_reserve(&log->segments, call));
    SQ_TRY(staged
               ? adopt_staged(staged, name, &file, call)
               : sq_spares_take(&log->spares, name.text, capacity, may_take_reserve, &file, call));
    sq_log_seal(log, call);
    sq_segment segment = {.start = start, .capacity = capacity, .unsaved = true};
    activate(log, &file, sq_segments_add(&log->segments, segment));
    return SQ_OK;
}
