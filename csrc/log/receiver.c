#include "log/receiver.h"

#include <inttypes.h>
#include <stdlib.h>

#include "log/staging.h"

static sq_status open_segment(const sq_receiver *receiver, uint64_t start, sq_scanner *scanner,
                              sq_call *call)
{
    sq_scanner_close(scanner);
    return sq_scanner_open(scanner, receiver->log->disk, start, receiver->log->salt, SQ_ANY_EPOCH,
                           SQ_DAMAGE, call);
}

/* ---- Dropping the end ---- */

/* They are not kept as spares, where their frames could come back to the same positions. */
static sq_status remove_unknown_segments(sq_receiver *receiver, sq_call *call)
{
    sq_log *log = receiver->log;
    sq_starts found;
    sq_status status = sq_segments_on_disk(log->disk, &found, call);
    for (size_t i = 0; status == SQ_OK && i < found.count; i++) {
        uint64_t start = found.items[i];
        if (!sq_segments_search(&log->segments, start) &&
            !sq_segments_search(&receiver->segments, start))
            status = sq_disk_unlink(log->disk, sq_segment_name(start).text, call);
    }
    free(found.items);
    return status == SQ_OK ? sq_disk_sync(log->disk, call) : status;
}

static sq_status clear_rest_of_last(sq_receiver *receiver, sq_call *call)
{
    const sq_segment *last = sq_segments_last(&receiver->segments);
    const sq_file *file = &receiver->last.file;
    SQ_TRY(open_segment(receiver, last->start, &receiver->last, call));
    SQ_TRY(sq_file_truncate(file, last->size, call));
    return sq_file_sync(file, call);
}

sq_status sq_receiver_cut(sq_receiver *receiver, uint64_t position, sq_call *call)
{
    sq_segments *segments = &receiver->segments;
    if (position < sq_log_tail(receiver->log) || position > receiver->end)
        return SQ_FAIL(call, SQ_INVALID, "the log cannot be cut at %" PRIu64, position);
    sq_scanner_close(&receiver->last);
    sq_scanner_close(&receiver->applying);
    receiver->end = receiver->received = position;
    sq_segment *last = sq_segments_last(segments);
    for (; last && last->start >= position; last = sq_segments_last(segments))
        sq_segments_drop(segments, &(uint64_t){last->start}, 1);
    if (last)
        last->size = sq_min(last->size, position - last->start);
    SQ_TRY(remove_unknown_segments(receiver, call));
    SQ_TRY(last ? clear_rest_of_last(receiver, call) : SQ_OK);
    sq_scanner_close(&receiver->last);
    return SQ_OK;
}

/* ---- Opening ---- */

static sq_status add_segment(sq_segments *segments, uint64_t start, uint64_t size,
                             uint64_t capacity, sq_call *call)
{
    SQ_TRY(sq_segments_reserve(segments, call));
    sq_segments_add(segments, (sq_segment){start, size, .capacity = capacity});
    return SQ_OK;
}

static sq_status recover(sq_receiver *receiver, bool is_closed, sq_call *call)
{
    const sq_log *log = receiver->log;
    const sq_segment *last = sq_segments_last(&log->segments);
    sq_log rest = {.disk = log->disk, .salt = log->salt};
    sq_status status =
        log->active ? add_segment(&rest.segments, last->start, last->size, last->capacity, call)
                    : SQ_OK;
    if (status == SQ_OK && !is_closed)
        status = sq_log_recover_shipped(&rest, receiver->end, log->epoch, &receiver->end, call);
    receiver->segments = rest.segments;
    return status;
}

/* A former leader's has been written out by now, and its stamps could lie past a cut. The new one
 * holds no frames, and is stamped only with what is confirmed. */
static sq_status replace_ring(sq_log *log, sq_call *call)
{
    SQ_TRY(sq_disk_unlink(log->disk, SQ_RING_FILE, call));
    SQ_TRY(sq_ring_open(&log->ring, log->disk, SQ_MIN_SEGMENT, false, log->salt, sq_log_tail(log),
                        call));
    return sq_file_sync(&log->ring.file, call);
}

sq_status sq_receiver_open(sq_receiver *receiver, sq_log *log, uint64_t applied, uint32_t epoch,
                           bool is_closed, sq_call *call)
{
    const sq_segment *last = sq_segments_last(&log->segments);
    *receiver = (sq_receiver){.log = log, .end = applied};
    log->epoch = epoch;
    log->tail = log->written = log->synced = applied;
    log->has_synced = true;
    log->active = last && last->start + last->size == applied;
    SQ_TRY(recover(receiver, is_closed, call));
    SQ_TRY(replace_ring(log, call));
    SQ_TRY(sq_staged_remove_all(log->disk, call));
    SQ_TRY(sq_receiver_cut(receiver, receiver->end, call));
    return sq_spares_adopt(&log->spares, log->segment_size, 0, call);
}

void sq_receiver_close(sq_receiver *receiver)
{
    sq_scanner_close(&receiver->last);
    sq_scanner_close(&receiver->applying);
    sq_segments_free(&receiver->segments);
    *receiver = (sq_receiver){0};
}

/* ---- Checking and syncing ---- */

static sq_status refuse_frame(uint64_t position, sq_call *call)
{
    return SQ_FAIL(call, SQ_REFUSED, "the frame at %" PRIu64 " has arrived damaged", position);
}

/* Moves `*position` past the frame there, unless only a part of it has come. */
static sq_status check_frame(sq_receiver *receiver, uint64_t *position, sq_call *call)
{
    sq_scanner *scanner = &receiver->last;
    sq_frame_header header;
    sq_frame frame;
    sq_segment_head head;
    bool is_whole;
    if (receiver->received - *position < sizeof header)
        return SQ_OK;
    SQ_TRY(sq_scanner_read(scanner, *position, &header, sizeof header, call));
    if (header.epoch != receiver->log->epoch ||
        header.check != sq_frame_check(scanner->salt, *position, &header))
        return refuse_frame(*position, call);
    if (receiver->received - *position < sq_frame_size(&header))
        return SQ_OK;
    SQ_TRY(sq_scanner_frame(scanner, *position, receiver->received, &frame, &is_whole, call));
    is_whole = is_whole && sq_frame_segment_head(&frame, &head) == (*position == scanner->start);
    while (is_whole && sq_frame_payloads_left(&frame) > 0)
        SQ_TRY(sq_scanner_check_payload(scanner, sq_frame_take_payload(&frame), &is_whole, call));
    if (!is_whole)
        return refuse_frame(*position, call);
    *position = frame.end;
    return SQ_OK;
}

sq_status sq_receiver_sync(sq_receiver *receiver, sq_call *call)
{
    uint64_t position = receiver->end, before;
    if (position == receiver->received)
        return SQ_OK;
    sq_scanner_forget(&receiver->last);
    do {
        before = position;
        SQ_TRY(check_frame(receiver, &position, call));
    } while (position > before);
    SQ_TRY(sq_file_sync(&receiver->last.file, call));
    SQ_TRY(sq_file_verify_name(&receiver->last.file, call));
    if (receiver->directory_unsynced)
        SQ_TRY(sq_disk_sync(receiver->log->disk, call));
    receiver->directory_unsynced = false;
    receiver->end = position;
    return SQ_OK;
}

/* ---- Writing ---- */

/* As the leader has done, or a small frame before each large one would waste a segment. */
static sq_status trim_last(sq_receiver *receiver, sq_call *call)
{
    sq_segment *last = sq_segments_last(&receiver->segments);
    if (!sq_file_is_open(&receiver->last.file) || !sq_is_worth_trimming(last))
        return SQ_OK;
    return sq_file_truncate(&receiver->last.file, last->size, call);
}

static sq_status start_segment(sq_receiver *receiver, const sq_log_piece *piece, sq_call *call)
{
    sq_file file;
    SQ_TRY(sq_receiver_sync(receiver, call));
    if (receiver->end != piece->segment)
        return refuse_frame(receiver->end, call);
    SQ_TRY(trim_last(receiver, call));
    SQ_TRY(sq_spares_take(&receiver->log->spares, sq_segment_name(piece->segment).text,
                          piece->capacity, false, &file, call));
    sq_file_close(&file);
    sq_scanner_close(&receiver->last);
    receiver->directory_unsynced = true;
    return add_segment(&receiver->segments, piece->segment, 0, piece->capacity, call);
}

/* A cut, a copy or a power cut may have left the file shorter than it has to become. */
static sq_status open_last(sq_receiver *receiver, uint64_t capacity, sq_call *call)
{
    sq_segment *last = sq_segments_last(&receiver->segments);
    sq_segments_resize(&receiver->segments, last, sq_max(last->capacity, capacity));
    SQ_TRY(open_segment(receiver, last->start, &receiver->last, call));
    receiver->last.file_size = last->capacity;
    return sq_file_allocate(&receiver->last.file, last->capacity, call);
}

sq_status sq_receiver_write(sq_receiver *receiver, const sq_log_piece *piece, sq_call *call)
{
    const sq_segment *known = sq_segments_last(&receiver->segments);
    uint64_t offset = piece->position - piece->segment;
    if (piece->position != receiver->received || piece->bytes.size == 0 ||
        piece->capacity > SQ_MAX_CAPACITY || offset > piece->capacity ||
        piece->bytes.size > piece->capacity - offset ||
        (offset > 0 && (!known || known->start != piece->segment)))
        return SQ_FAIL(call, SQ_INVALID, "a piece does not follow the log, which ends at %" PRIu64,
                       receiver->received);
    if (offset == 0)
        SQ_TRY(start_segment(receiver, piece, call));
    if (!sq_file_is_open(&receiver->last.file) || piece->capacity > receiver->last.file_size)
        SQ_TRY(open_last(receiver, piece->capacity, call));
    SQ_TRY(sq_file_write(&receiver->last.file, piece->bytes.data, piece->bytes.size, offset, call));
    sq_segments_last(&receiver->segments)->size += piece->bytes.size;
    receiver->received += piece->bytes.size;
    return SQ_OK;
}

/* ---- Applying ---- */

/* Makes the segment at the log's tail the first here, and the last of the log. */
static sq_status enter_segment(sq_receiver *receiver, sq_call *call)
{
    sq_log *log = receiver->log;
    sq_segments *segments = &receiver->segments;
    uint64_t tail = sq_log_tail(log);
    if (segments->items[0].start + segments->items[0].size == tail) {
        sq_segment *left = sq_segments_last(&log->segments);
        if (sq_is_worth_trimming(left))
            sq_segments_resize(&log->segments, left, left->size);
        left->unsaved = true;
        sq_segments_drop(segments, &(uint64_t){left->start}, 1);
    }
    const sq_segment *next = &segments->items[0];
    if (next->start == tail)
        SQ_TRY(add_segment(&log->segments, tail, 0, next->capacity, call));
    log->active = true;
    if (!sq_file_is_open(&receiver->applying.file) || receiver->applying.start != next->start)
        SQ_TRY(open_segment(receiver, next->start, &receiver->applying, call));
    receiver->applying.file_size = next->size;
    sq_scanner_forget(&receiver->applying);
    return SQ_OK;
}

sq_status sq_receiver_advance(sq_receiver *receiver, uint64_t position, sq_frame_visitor visit,
                              void *context, sq_call *call)
{
    sq_log *log = receiver->log;
    sq_scanner *scanner = &receiver->applying;
    position = sq_min(position, receiver->end);
    while (sq_log_tail(log) < position) {
        SQ_TRY(enter_segment(receiver, call));
        for (uint64_t end = sq_min(position, scanner->start + scanner->file_size);
             sq_log_tail(log) < end;) {
            sq_frame frame;
            sq_segment_head head;
            SQ_TRY(sq_scanner_expect_frame(scanner, sq_log_tail(log), end, &frame, call));
            sq_log_advance(log, frame.end);
            /* Recovery looks no further than a checkpoint's capacity, so that must be the full one.
             */
            if (sq_frame_segment_head(&frame, &head))
                sq_segments_resize(&log->segments, sq_segments_last(&log->segments),
                                   sq_min(head.capacity, SQ_MAX_CAPACITY));
            else
                SQ_TRY(visit(context, &frame, call));
        }
    }
    if (log->synced < sq_log_tail(log))
        sq_ring_stamp(&log->ring, sq_log_tail(log), call);
    log->written = log->synced = sq_log_tail(log);
    return SQ_OK;
}
