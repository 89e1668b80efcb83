#include "log/reader.h"

#include <errno.h>
#include <stdlib.h>

#include "base/crc32c.h"

enum {
    WINDOW_SIZE = 64 * 1024,
    WORTH_READING_AHEAD = 4096, /* across a wider gap, a read for each payload is cheaper */
    LONG_COPY = 256 * 1024,
};

void sq_reader_init(sq_reader *reader, sq_log *log, uint64_t budget)
{
    *reader = (sq_reader){.log = log};
    reader->window_count = (unsigned)sq_min(SQ_MAX_WINDOWS, 1 + budget / 4 / WINDOW_SIZE);
    reader->share = reader->shared.budget = budget - budget / 4;
}

void sq_reader_close(sq_reader *reader)
{
    for (unsigned i = 0; i < SQ_READER_FILES; i++)
        sq_file_close(&reader->files[i].file);
    for (unsigned i = 0; i < reader->window_count; i++)
        free(reader->windows[i].data);
    sq_payloads_free(&reader->shared);
    sq_arena_free(&reader->arena);
}

void sq_reader_drop_segment(sq_reader *reader, uint64_t start)
{
    for (unsigned i = 0; i < SQ_READER_FILES; i++)
        if (reader->files[i].start == start)
            sq_file_close(&reader->files[i].file);
}

static sq_status open_segment(sq_reader *reader, const sq_segment *segment, const sq_file **file,
                              sq_call *call)
{
    unsigned i = 0;
    while (i < SQ_READER_FILES &&
           (reader->files[i].start != segment->start || !sq_file_is_open(&reader->files[i].file)))
        i++;
    if (i == SQ_READER_FILES) {
        sq_name name = sq_segment_name(segment->start);
        SQ_TRY(sq_may_wait(call));
        /* Finding a file can read the disk, unless it has just been opened during a pause. */
        if (sq_defers_io(call) && !sq_is_warm(call->task, name.text, 0, 0))
            return sq_note_miss(call->task, name.text, 0, 0);
        i = reader->next_file++ % SQ_READER_FILES;
        sq_blocking(call);
        sq_file_close(&reader->files[i].file);
        reader->files[i].start = segment->start;
        SQ_TRY(sq_file_open(&reader->files[i].file, reader->log->disk, name.text, SQ_DAMAGE, call));
    }
    *file = &reader->files[i].file;
    return SQ_OK;
}

static sq_status read_segment(sq_reader *reader, const sq_segment *segment, uint64_t position,
                              void *data, size_t size, sq_call *call)
{
    const sq_file *file;
    SQ_TRY(open_segment(reader, segment, &file, call));
    return sq_file_read(file, data, size, position - segment->start, call);
}

static inline sq_status find_segment(sq_reader *reader, sq_extent extent, const sq_segment **found,
                                     sq_call *call)
{
    const sq_segment *segment = *found = sq_segments_find(&reader->log->segments, extent.position);
    if (!segment || extent.size > segment->start + segment->size - extent.position)
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "an entry points outside the log");
    return SQ_OK;
}

sq_status sq_reader_check_present(sq_reader *reader, sq_extent extent, sq_call *call)
{
    const sq_segment *segment;
    const sq_file *file;
    SQ_TRY(find_segment(reader, extent, &segment, call));
    uint64_t size, offset = extent.position - segment->start;
    sq_blocking(call);
    if (extent.position >= reader->log->ring_floor) /* this open appended it */
        return SQ_OK;
    SQ_TRY(open_segment(reader, segment, &file, call));
    SQ_TRY(sq_file_size(file, &size, call));
    if (offset + extent.size > size)
        return SQ_FAIL_DAMAGE(call, file->name.text, offset, "the body is cut short");
    return SQ_OK;
}

static bool covers(const sq_window *window, uint64_t position, size_t size)
{
    return position >= window->start && position + size <= window->end;
}

/* Reads ahead as far as `limit`. On failure the window is left empty, and unless it only missed the
 * cache, the caller's own read decides whether the trouble concerns its payload. */
static sq_status fill_window(sq_reader *reader, sq_stream *stream, const sq_segment *segment,
                             uint64_t position, uint64_t limit, sq_call *call)
{
    sq_window *window = &reader->windows[stream->window];
    if (!covers(window, stream->last_end, 0)) { /* another stream has taken it over */
        stream->window = reader->next_window++ % reader->window_count;
        window = &reader->windows[stream->window];
    }
    size_t size = sq_min(WINDOW_SIZE, limit - position);
    if (!window->data) {
        window->data = malloc(WINDOW_SIZE);
        reader->window_bytes += window->data ? WINDOW_SIZE : 0;
    }
    sq_status status = window->data
                           ? read_segment(reader, segment, position, window->data, size, call)
                           : SQ_NO_MEMORY;
    window->start = position;
    window->end = status == SQ_OK ? position + size : 0;
    return status == SQ_WOULD_BLOCK ? status : SQ_OK;
}

SQ_OUTLINED static sq_status read_written(sq_reader *reader, sq_stream *stream,
                                          const sq_segment *segment, sq_extent part, uint64_t limit,
                                          void *data, sq_call *call)
{
    bool streaming = part.position - stream->last_end < WORTH_READING_AHEAD;
    if (streaming && part.size <= WINDOW_SIZE / 4 &&
        !covers(&reader->windows[stream->window], part.position, part.size))
        SQ_TRY(fill_window(reader, stream, segment, part.position, limit, call));
    const sq_window *window = &reader->windows[stream->window];
    sq_status status = SQ_OK;
    if (covers(window, part.position, part.size))
        memcpy(data, window->data + (part.position - window->start), part.size);
    else
        status = read_segment(reader, segment, part.position, data, part.size, call);
    if (status != SQ_WOULD_BLOCK) /* or else it will be asked for again */
        stream->last_end = part.position + part.size;
    return status;
}

/* Where the part of the log that the ring still holds begins. */
static inline uint64_t ring_start(const sq_log *log)
{
    uint64_t tail = sq_log_tail(log);
    return sq_max(log->ring_floor, tail - sq_min(tail, log->ring.size));
}

/* How much of it lies before that. */
static inline uint32_t size_before(sq_extent extent, uint64_t position)
{
    return (uint32_t)sq_min(extent.size, position - sq_min(position, extent.position));
}

/* A bad sector must not block the messages behind it. */
static inline sq_status as_damage(sq_status status, uint64_t start, uint64_t position,
                                  sq_call *call)
{
    if (status != SQ_IO || call->os_error != EIO)
        return status;
    return SQ_FAIL_DAMAGE(call, sq_segment_name(start).text, position - start,
                          "the disk cannot read the body");
}

static sq_status read_range(sq_reader *reader, sq_stream *stream, const sq_segment *segment,
                            sq_extent extent, uint8_t *data, sq_call *call)
{
    const sq_log *log = reader->log;
    uint64_t in_ring = ring_start(log);
    sq_extent part = extent;
    part.size = size_before(extent, in_ring);
    if (part.size > 0) {
        uint64_t limit = sq_min(in_ring, segment->start + segment->size);
        sq_status status = read_written(reader, stream, segment, part, limit, data, call);
        SQ_TRY(as_damage(status, segment->start, extent.position, call));
    }
    if (part.size < extent.size)
        sq_ring_read(&log->ring, extent.position + part.size, data + part.size,
                     extent.size - part.size);
    return SQ_OK;
}

sq_status sq_reader_read(sq_reader *reader, uint64_t position, void *data, size_t size,
                         sq_call *call)
{
    sq_extent part = {position, .size = (uint32_t)size};
    const sq_segment *segment;
    SQ_TRY(find_segment(reader, part, &segment, call));
    return read_range(reader, &(sq_stream){.last_end = UINT64_MAX / 2}, segment, part, data, call);
}

sq_status sq_reader_fail_checksum(sq_reader *reader, uint64_t position, sq_call *call)
{
    uint64_t start = sq_segments_find(&reader->log->segments, position)->start;
    return SQ_FAIL_DAMAGE(call, sq_segment_name(start).text, position - start,
                          "the body fails its checksum");
}

/* Needs no lock, since it has a handle of its own. */
static sq_status read_in_pause(sq_disk *disk, uint64_t start, sq_extent part, uint8_t *data,
                               uint32_t *checksum, sq_call *call)
{
    sq_file file;
    SQ_TRY(sq_file_open(&file, disk, sq_segment_name(start).text, SQ_DAMAGE, call));
    sq_status status = SQ_OK;
    for (size_t done = 0, size; status == SQ_OK && done < part.size; done += size) {
        size = sq_min(LONG_COPY, part.size - done);
        status = sq_file_read(&file, data + done, size, part.position - start + done, call);
        if (status == SQ_OK)
            *checksum = sq_crc32c(*checksum, data + done, size);
    }
    sq_file_close(&file);
    return status;
}

/* What only the segment has is read in one pause, and the rest is copied in turns. The segment is
 * kept meanwhile. */
SQ_OUTLINED static sq_status read_large(sq_reader *reader, sq_extent extent, uint8_t *data,
                                        uint32_t *checksum, sq_call *call)
{
    sq_status status = SQ_OK;
    sq_segment *segment = sq_segments_find(&reader->log->segments, extent.position);
    uint64_t start = segment->start;
    sq_extent part = {extent.position, .size = size_before(extent, ring_start(reader->log))};
    size_t done = 0;
    segment->readers++;
    if (part.size > 0 && sq_defers_io(call)) {
        bool paused = sq_pause(call);
        status = read_in_pause(reader->log->disk, start, part, data, checksum, call);
        sq_resume(call, paused);
        status = as_damage(status, start, extent.position, call);
        done = part.size;
    }
    for (size_t size; status == SQ_OK && done < extent.size; done += size) {
        size = sq_min(LONG_COPY, extent.size - done);
        SQ_WITH_IO(status, call,
                   sq_reader_read(reader, extent.position + done, data + done, size, call));
        if (status == SQ_OK)
            *checksum = sq_crc32c(*checksum, data + done, size);
        sq_count_work(call, SQ_TURN);
    }
    sq_segments_find(&reader->log->segments, extent.position)->readers--;
    return status;
}

static inline sq_status read_checked(sq_reader *reader, sq_stream *stream,
                                     const sq_segment *segment, sq_extent extent, uint8_t *data,
                                     sq_call *call)
{
    uint32_t checksum = 0;
    if (extent.size > LONG_COPY) {
        SQ_TRY(read_large(reader, extent, data, &checksum, call));
        sq_payloads_forget(&reader->shared,
                           extent.position); /* another call may have read it too */
    } else {
        SQ_TRY(read_range(reader, stream, segment, extent, data, call));
        checksum = sq_crc32c(0, data, extent.size);
    }
    return checksum == extent.checksum ? SQ_OK
                                       : sq_reader_fail_checksum(reader, extent.position, call);
}

static inline sq_status load(sq_reader *reader, sq_stream *stream, sq_extent extent, bool shared,
                             bool briefly, sq_payload **payload, sq_call *call)
{
    const sq_segment *segment;
    SQ_TRY(find_segment(reader, extent, &segment, call));
    if (shared) {
        *payload = sq_payloads_get(&reader->shared, extent.position);
        if (*payload && (*payload)->size == extent.size)
            return SQ_OK;
        sq_payload_release(*payload);
        *payload = NULL;
        if (extent.size > LONG_COPY)
            SQ_TRY(sq_reader_check_present(reader, extent, call));
        sq_payloads_forget(&reader->shared, extent.position);
    }
    sq_payload *made = shared    ? sq_payloads_make(&reader->shared, extent.size)
                       : briefly ? sq_payload_carve(&reader->arena, extent.size)
                                 : sq_payload_new(extent.size);
    if (!made)
        return SQ_FAIL_MEMORY(call);
    sq_status status = read_checked(reader, stream, segment, extent, made->bytes, call);
    if (status == SQ_OK && shared)
        status = sq_payloads_add(&reader->shared, extent.position, made, call);
    if (status != SQ_OK) {
        sq_payload_release(made);
        made = NULL;
    }
    *payload = made;
    return status;
}

sq_status sq_reader_load(sq_reader *reader, sq_stream *stream, sq_extent extent,
                         sq_payload **payload, sq_call *call)
{
    return load(reader, stream, extent, extent.size >= SQ_SHARE_FROM, true, payload, call);
}

sq_status sq_reader_keep(sq_reader *reader, sq_stream *stream, sq_extent extent, bool shared,
                         sq_payload **payload, sq_call *call)
{
    shared |= extent.size >= SQ_SHARE_FROM;
    return load(reader, stream, extent, shared, false, payload, call);
}

void sq_reader_offer(sq_reader *reader, uint64_t position, sq_payload *payload)
{
    sq_call unheard = {0}; /* without it there will only be a second copy */
    /* A memory-only entry may have outlived all that were written with its payload. */
    if (payload->listed || payload->retired)
        return;
    sq_payloads_forget(&reader->shared, position);
    (void)sq_payloads_add(&reader->shared, position, payload, &unheard);
}
