#include "log/reader.h"

#include <errno.h>
#include <stdlib.h>

#include "base/crc32c.h"
#include "os/process.h"

enum {
    LARGEST_WINDOW = 64 * 1024,
    WINDOW_BUDGET = 4 * 1024 * 1024, /* for all of them */
    USUAL_WINDOW = 4096,             /* there are places for as many of these as the budget holds */
    WORTH_READING_AHEAD = 4096,      /* across a wider gap, a read for each payload is cheaper */
    REGION = 1024 * 1024,            /* of the log, for each common stream */
    USUAL_FILES = 12,
    IDLE_AFTER = 4, /* turns of all the open files */
    LONG_COPY = 256 * 1024,
};

void sq_reader_init(sq_reader *reader, sq_log *log, uint64_t budget)
{
    *reader = (sq_reader){.log = log};
    reader->most_files =
        (unsigned)sq_max(USUAL_FILES, sq_min(SQ_READER_FILES, sq_most_descriptors() / 8));
    reader->window_budget = sq_max(LARGEST_WINDOW, sq_min(WINDOW_BUDGET, budget / 4));
    reader->share = reader->cache_limit = reader->shared.budget = budget - budget / 4;
}

void sq_reader_close(sq_reader *reader)
{
    for (unsigned i = 0; i < reader->file_count; i++)
        sq_file_close(&reader->files[i].file);
    for (unsigned i = 0; i < reader->window_count; i++)
        free(reader->windows[i].data);
    free(reader->windows);
    sq_sieve_free(&reader->sieve);
    sq_payloads_free(&reader->shared);
    sq_arena_free(&reader->arena);
}

void sq_reader_limit_cache(sq_reader *reader, uint64_t limit)
{
    reader->cache_limit = sq_min(reader->share, limit);
    if (reader->sieve.size > reader->cache_limit)
        sq_sieve_free(&reader->sieve);
    reader->shared.budget = reader->cache_limit - reader->sieve.size;
    if (reader->shared.bytes > reader->shared.budget)
        sq_payloads_trim(&reader->shared, 0, 8);
}

/* Large payloads keep what they have, and some room in any case. */
bool sq_reader_start_sieve(sq_reader *reader, sq_stream *stream, uint64_t size)
{
    uint64_t limit = reader->cache_limit, kept = sq_max(reader->shared.bytes, limit / 8);
    bool started = sq_sieve_start(&reader->sieve, size, limit - sq_min(limit, kept));
    stream->list = started ? reader->sieve.serial : 0;
    stream->strays = started;
    sq_reader_limit_cache(reader, limit);
    return started;
}

/* ---- Open segments ---- */

void sq_reader_drop_segment(sq_reader *reader, uint64_t start)
{
    for (unsigned i = 0; i < reader->file_count; i++) {
        if (reader->files[i].start == start) {
            sq_file_close(&reader->files[i].file);
            reader->files[i] = reader->files[--reader->file_count];
            return;
        }
    }
}

void sq_reader_trim(sq_reader *reader)
{
    if (reader->sieve.list && !reader->sieve.was_used) {
        sq_sieve_free(&reader->sieve);
        sq_reader_limit_cache(reader, reader->cache_limit);
    }
    reader->sieve.was_used = false;
    for (unsigned i = reader->file_count; i-- > 0 && reader->file_count > USUAL_FILES;)
        if (reader->files[i].used_at <= reader->uses_at_trim)
            sq_reader_drop_segment(reader, reader->files[i].start);
    reader->uses_at_trim = reader->file_uses;
}

/* Closes the one that has been idle longest, unless even that is in use. At the limit it then
 * closes the latest, since readers that take turns need that last. */
static void make_room_for_file(sq_reader *reader)
{
    const sq_open_segment *idlest = reader->files, *latest = reader->files;
    if (reader->file_count < USUAL_FILES)
        return;
    for (unsigned i = 1; i < reader->file_count; i++) {
        idlest = reader->files[i].used_at < idlest->used_at ? &reader->files[i] : idlest;
        latest = reader->files[i].used_at > latest->used_at ? &reader->files[i] : latest;
    }
    if (reader->file_uses - idlest->used_at > IDLE_AFTER * (uint64_t)reader->file_count)
        sq_reader_drop_segment(reader, idlest->start);
    else if (reader->file_count == reader->most_files)
        sq_reader_drop_segment(reader, latest->start);
}

SQ_OUTLINED static sq_status add_file(sq_reader *reader, uint64_t start, sq_call *call)
{
    sq_name name = sq_segment_name(start);
    SQ_TRY(sq_may_wait(call));
    /* Finding a file can read the disk, unless it has just been opened during a pause. */
    if (sq_defers_io(call) && !sq_is_warm(call->task, name.text, 0, 0))
        return sq_note_miss(call->task, name.text, 0, 0);
    sq_blocking(call);
    make_room_for_file(reader);
    sq_open_segment *added = &reader->files[reader->file_count];
    SQ_TRY(sq_file_open(&added->file, reader->log->disk, name.text, SQ_DAMAGE, call));
    added->start = start;
    reader->file_count++;
    return SQ_OK;
}

static sq_status open_segment(sq_reader *reader, const sq_segment *segment, const sq_file **file,
                              sq_call *call)
{
    unsigned i = 0;
    while (i < reader->file_count && reader->files[i].start != segment->start)
        i++;
    if (i == reader->file_count) {
        SQ_TRY(add_file(reader, segment->start, call));
        i = reader->file_count - 1;
    }
    reader->files[i].used_at = ++reader->file_uses;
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

/* ---- Reading ahead ---- */

/* The stream's window, if that has these bytes. Another stream may have taken it over. */
static sq_window *window_with(const sq_reader *reader, const sq_stream *stream, uint64_t position,
                              size_t size)
{
    if (stream->window >= reader->window_count)
        return NULL;
    sq_window *window = &reader->windows[stream->window];
    return position >= window->start && position + size <= window->end ? window : NULL;
}

static void free_window(sq_reader *reader, sq_window *window)
{
    reader->window_bytes -= window->capacity;
    free(window->data);
    *window = (sq_window){0};
}

static sq_window *next_window(sq_reader *reader)
{
    reader->hand = (reader->hand + 1) % reader->window_count;
    return &reader->windows[reader->hand];
}

/* Takes the windows of other streams in turn, as far as the budget needs. False without memory. */
static bool widen(sq_reader *reader, sq_window *window, uint32_t size)
{
    free_window(reader, window);
    while (reader->window_bytes + size > reader->window_budget)
        free_window(reader, next_window(reader));
    window->data = malloc(size);
    window->capacity = window->data ? size : 0;
    reader->window_bytes += window->capacity;
    return window->data != NULL;
}

static bool are_scarce(const sq_reader *reader)
{
    return reader->window_bytes > reader->window_budget / 2 ||
           reader->windows[(reader->hand + 1) % reader->window_count].capacity > 0;
}

/* A stream that has used its window up gets one twice the size, or only a little larger if that
 * takes from others. One that has lost its window gets half, and in the end none. So most of what
 * is read ahead is used, however many streams there are. NULL if there is to be no window. */
static sq_window *choose_window(sq_reader *reader, sq_stream *stream, uint32_t payload_size)
{
    sq_window *window = window_with(reader, stream, stream->last_end, 0);
    uint32_t least = 2 * payload_size + SQ_FRAME_OVERHEAD;
    uint32_t size =
        window ? stream->ahead + stream->ahead / (are_scarce(reader) ? 16 : 1) : stream->ahead / 2;
    if (stream->ahead > 0 && size < least && !window) {
        stream->ahead = 0;
        return NULL;
    }
    if (!reader->windows) {
        reader->windows = calloc(reader->window_budget / USUAL_WINDOW, sizeof(sq_window));
        reader->window_count =
            reader->windows ? (unsigned)(reader->window_budget / USUAL_WINDOW) : 0;
    }
    if (!window && reader->window_count > 0) {
        window = next_window(reader);
        stream->window = reader->hand;
    }
    stream->ahead = (uint32_t)sq_min(LARGEST_WINDOW, sq_max(size, least));
    return window && (window->capacity == stream->ahead || widen(reader, window, stream->ahead))
               ? window
               : NULL;
}

/* Reads ahead as far as `limit`. On failure the window is left empty, and unless it only missed the
 * cache, the caller's own read decides whether the trouble concerns its payload. */
static sq_status fill_window(sq_reader *reader, sq_stream *stream, const sq_segment *segment,
                             sq_extent part, uint64_t limit, sq_call *call)
{
    const sq_stream before = *stream;
    sq_window *window = choose_window(reader, stream, part.size);
    if (!window)
        return SQ_OK;
    size_t size = sq_min(window->capacity, limit - part.position);
    sq_status status = read_segment(reader, segment, part.position, window->data, size, call);
    window->start = part.position;
    window->end = status == SQ_OK ? part.position + size : 0;
    if (status != SQ_WOULD_BLOCK)
        return SQ_OK;
    /* An empty window where the stream is, so that the next try asks for the same bytes. */
    window->start = window->end = before.last_end;
    stream->ahead = before.ahead;
    return status;
}

static inline bool follows_on(const sq_stream *stream, sq_extent part)
{
    return part.position - stream->last_end < WORTH_READING_AHEAD;
}

static inline sq_stream *common_stream(sq_reader *reader, sq_extent part)
{
    return &reader->common[part.position / REGION % SQ_COMMON_STREAMS];
}

/* Where it lies in the stream's window, or NULL. */
static inline const uint8_t *take_from_window(const sq_reader *reader, sq_stream *stream,
                                              sq_extent part)
{
    const sq_window *window = window_with(reader, stream, part.position, part.size);
    if (!window || !window->data)
        return NULL;
    stream->last_end = part.position + part.size;
    return window->data + (part.position - window->start);
}

static sq_status read_by_window(sq_reader *reader, sq_stream *stream, const sq_segment *segment,
                                sq_extent part, uint64_t limit, void *data, sq_call *call)
{
    sq_stream *leader = stream;
    if (!follows_on(stream, part) && !window_with(reader, stream, part.position, part.size))
        leader = common_stream(reader, part);
    if (follows_on(leader, part) && part.size <= LARGEST_WINDOW / 4 &&
        !window_with(reader, leader, part.position, part.size))
        SQ_TRY(fill_window(reader, leader, segment, part, limit, call));
    const uint8_t *at = take_from_window(reader, leader, part);
    sq_status status = SQ_OK;
    if (at)
        memcpy(data, at, part.size);
    else
        status = read_segment(reader, segment, part.position, data, part.size, call);
    if (status == SQ_WOULD_BLOCK) /* so it will be asked for again */
        return status;
    stream->last_end = leader->last_end = part.position + part.size;
    stream->strays += !at && sq_can_be_sieved(part.size);
    return status;
}

/* If its span cannot be read, its own read decides whether the trouble concerns this payload. */
static sq_status read_by_sieve(sq_reader *reader, const sq_listed *listed,
                               const sq_segment *segment, uint64_t limit, void *data, sq_call *call)
{
    sq_sieve *sieve = &reader->sieve;
    sq_status status = SQ_OK;
    sq_extent range =
        listed->is_read ? (sq_extent){0} : sq_sieve_range(sieve, listed, segment->start, limit);
    if (range.size > 0) {
        status = read_segment(reader, segment, range.position, sieve->buffer, range.size, call);
        if (status == SQ_OK)
            sq_sieve_keep(sieve, listed, range);
        else if (status == SQ_WOULD_BLOCK)
            return status;
        else
            sq_sieve_give_up(sieve, listed);
    }
    if (!listed->is_read)
        status = read_segment(reader, segment, listed->position, data, listed->size, call);
    const uint8_t *at = status == SQ_WOULD_BLOCK ? NULL : sq_sieve_take(sieve, listed);
    if (at)
        memcpy(data, at, listed->size);
    return status;
}

/* With no stream, it reads nothing ahead. */
SQ_OUTLINED static sq_status read_written(sq_reader *reader, sq_stream *stream,
                                          const sq_segment *segment, sq_extent part, uint64_t limit,
                                          void *data, sq_call *call)
{
    if (!stream)
        return read_segment(reader, segment, part.position, data, part.size, call);
    const sq_listed *listed =
        sq_has_sieve(reader, stream) ? sq_sieve_find(&reader->sieve, part) : NULL;
    return listed ? read_by_sieve(reader, listed, segment, limit, data, call)
                  : read_by_window(reader, stream, segment, part, limit, data, call);
}

/* Where it lies in the sieve, if it is the next there, or in a common window; or NULL. */
SQ_OUTLINED static const uint8_t *take_scattered(sq_reader *reader, sq_stream *stream,
                                                 uint64_t position, uint32_t size)
{
    const sq_extent extent = {position, .size = size};
    const sq_listed *next =
        sq_has_sieve(reader, stream) ? sq_sieve_next(&reader->sieve, extent) : NULL;
    if (next)
        return next->is_read ? sq_sieve_take(&reader->sieve, next) : NULL;
    const uint8_t *at = take_from_window(reader, common_stream(reader, extent), extent);
    if (at)
        stream->last_end = position + size;
    return at;
}

/* Where the part of the log that the ring still holds begins. */
static inline uint64_t ring_start(const sq_log *log)
{
    uint64_t tail = sq_log_tail(log);
    return sq_max(log->ring_floor, tail - sq_min(tail, log->ring.size));
}

/* Where it lies in one piece, in the ring or in what has been read ahead; or NULL. */
static inline const uint8_t *find_at_hand(sq_reader *reader, sq_stream *stream, sq_extent extent)
{
    const sq_log *log = reader->log;
    if (extent.position >= ring_start(log)) {
        sq_bytes run = sq_ring_run(&log->ring, extent.position, extent.size);
        return run.size == extent.size && extent.position < sq_log_tail(log) ? run.data : NULL;
    }
    const uint8_t *at = take_from_window(reader, stream, extent);
    return at ? at : take_scattered(reader, stream, extent.position, extent.size);
}

bool sq_reader_copy_at_hand(sq_reader *reader, sq_stream *stream, sq_extent extent, uint8_t *data)
{
    const uint8_t *at = find_at_hand(reader, stream, extent);
    if (!at)
        return false;
    sq_expect_more_after(at);
    return sq_crc32c_copy(0, data, at, extent.size) == extent.checksum;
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
    return read_range(reader, NULL, segment, part, data, call);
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
    } else if (sq_reader_copy_at_hand(reader, stream, extent, data)) {
        return SQ_OK;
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
