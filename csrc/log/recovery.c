#include "log/recovery.h"

#include <inttypes.h>
#include <stdlib.h>

#include "log/scanner.h"

enum {
    REWRITE_CHUNK = 1 << 20
};

typedef struct recovery {
    sq_log *log;
    uint32_t epoch;
    sq_ring ring;
    sq_scanner scanner; /* over the last segment, while frames may follow in it */
    uint64_t position;
    uint64_t synced;    /* the highest stamp seen */
    uint64_t own_stamp; /* the highest that is not a frame's */
    uint64_t ring_from; /* the frames from here to `position` were read through the ring */
    bool hunted, is_shipped;
    sq_call *call;
} recovery;

/* How far this very disk is known to have synced the log. */
static uint64_t synced_here(const recovery *r)
{
    return r->is_shipped ? r->own_stamp : r->synced;
}

/* ---- Stamps past the point where frames stop ---- */

static sq_status hunt_in(recovery *r, sq_scanner *scanner)
{
    uint64_t position = sq_max(r->position, scanner->start);
    for (;;) {
        sq_frame_header header;
        bool found;
        SQ_TRY(sq_scanner_hunt(scanner, &position, &header, &found, r->call));
        if (!found)
            return SQ_OK;
        r->synced = sq_max(r->synced, sq_frame_synced(position, &header));
        /* Not past the whole frame: one that was abandoned is shorter than its header says. */
        position += sizeof header;
    }
}

static sq_status hunt_for_stamps(recovery *r)
{
    if (r->hunted)
        return SQ_OK;
    r->hunted = true;
    SQ_TRY(hunt_in(r, &r->scanner));
    sq_starts files;
    sq_status status = sq_segments_on_disk(r->log->disk, &files, r->call);
    for (size_t i = 0; status == SQ_OK && i < files.count; i++) {
        sq_scanner later;
        if (files.items[i] < r->position)
            continue;
        status = sq_scanner_open(&later, r->log->disk, files.items[i], r->log->salt, r->epoch,
                                 SQ_SKIP, r->call);
        if (status == SQ_OK)
            status = hunt_in(r, &later);
        sq_scanner_close(&later);
    }
    free(files.items);
    return status;
}

/* ---- Following the frames ---- */

static sq_status read_whole_frame(recovery *r, sq_scanner *scanner, uint64_t limit, sq_frame *frame,
                                  bool *found, bool *whole)
{
    SQ_TRY(sq_scanner_frame(scanner, r->position, limit, frame, found, r->call));
    *whole = *found;
    if (!*found)
        return SQ_OK;
    for (sq_frame rest = *frame; *whole && sq_frame_payloads_left(&rest) > 0;)
        SQ_TRY(sq_scanner_check_payload(scanner, sq_frame_take_payload(&rest), whole, r->call));
    return SQ_OK;
}

/* Leaves the scanner's overlay set if that is how the frame was read. */
static sq_status find_frame(recovery *r, sq_scanner *scanner, uint64_t limit, sq_frame *frame,
                            bool *found)
{
    bool whole;
    /* A frame enters the ring only once its file has room. If a power cut took that room back, the
     * frame was not confirmed, and keeping it could need space that a full disk does not have. */
    limit = sq_min(limit, scanner->start + scanner->file_size);
    scanner->overlay = &r->ring;
    SQ_TRY(read_whole_frame(r, scanner, limit, frame, found, &whole));
    if (whole)
        return SQ_OK;
    scanner->overlay = NULL;
    SQ_TRY(read_whole_frame(r, scanner, limit, frame, found, &whole));
    if (*found && !whole) {
        SQ_TRY(hunt_for_stamps(r));
        *found = frame->end <= synced_here(r);
    }
    return SQ_OK;
}

static sq_status write_out_ring(recovery *r)
{
    uint64_t written = sq_min(r->ring.header->written, SQ_MAX_POSITION);
    uint64_t from = sq_max(r->ring_from, written), to = sq_min(r->position, written + r->ring.size);
    r->ring_from = r->position;
    return sq_ring_write_out(&r->ring, from, to, &r->scanner.file, r->scanner.start, r->call);
}

static sq_status accept(recovery *r, const sq_frame *frame)
{
    if (!r->scanner.overlay) {
        SQ_TRY(write_out_ring(r));
        r->ring_from = frame->end;
    }
    sq_segment *segment = sq_segments_last(&r->log->segments);
    segment->size = frame->end - segment->start;
    segment->unsaved = true;
    r->position = frame->end;
    r->synced = sq_max(r->synced, frame->synced);
    return SQ_OK;
}

static sq_status continue_segment(recovery *r, bool *found)
{
    sq_frame frame;
    sq_segment_head head;
    const sq_segment *segment = sq_segments_last(&r->log->segments);
    *found = false;
    if (!sq_file_is_open(&r->scanner.file))
        return SQ_OK;
    SQ_TRY(find_frame(r, &r->scanner, segment->start + segment->capacity, &frame, found));
    *found = *found && !sq_frame_segment_head(&frame, &head);
    return *found ? accept(r, &frame) : SQ_OK;
}

/* On finding a head, swaps `next` for the current scanner. */
static sq_status enter_segment(recovery *r, sq_scanner *next, bool *found)
{
    sq_frame frame;
    sq_segment_head head;
    SQ_TRY(find_frame(r, next, SQ_MAX_POSITION, &frame, found));
    *found = *found && sq_frame_segment_head(&frame, &head) && head.capacity <= SQ_MAX_CAPACITY &&
             head.capacity >= frame.end - frame.position;
    if (!*found)
        return SQ_OK;
    SQ_TRY(write_out_ring(r));
    SQ_TRY(sq_segments_reserve(&r->log->segments, r->call));
    sq_segments_add(&r->log->segments,
                    (sq_segment){.start = next->start, .capacity = head.capacity});
    sq_scanner previous = r->scanner;
    r->scanner = *next;
    *next = previous;
    return accept(r, &frame);
}

static sq_status begin_segment(recovery *r, bool *found)
{
    sq_scanner next;
    sq_status status =
        sq_scanner_open(&next, r->log->disk, r->position, r->log->salt, r->epoch, SQ_SKIP, r->call);
    if (status == SQ_OK)
        status = enter_segment(r, &next, found);
    sq_scanner_close(&next);
    return status;
}

static sq_status report_gap(const recovery *r)
{
    const sq_segment *last = sq_segments_last(&r->log->segments);
    bool inside = last && last->start + last->size == r->position && last->size < last->capacity;
    uint64_t start = inside ? last->start : r->position;
    return SQ_FAIL_DAMAGE(r->call, sq_segment_name(start).text, r->position - start,
                          "the log breaks off, here or in a missing %s, %" PRIu64
                          " bytes before the end of what was confirmed",
                          sq_segment_name(r->position).text, r->synced - r->position);
}

static sq_status follow_frames(recovery *r)
{
    const sq_segment *last = sq_segments_last(&r->log->segments);
    if (last && last->start + last->size == r->position)
        SQ_TRY(sq_scanner_open(&r->scanner, r->log->disk, last->start, r->log->salt, r->epoch,
                               SQ_SKIP, r->call));
    for (bool found = true; found;) {
        SQ_TRY(continue_segment(r, &found));
        if (!found)
            SQ_TRY(begin_segment(r, &found));
    }
    SQ_TRY(hunt_for_stamps(r));
    return r->position < r->synced ? report_gap(r) : write_out_ring(r);
}

/* ---- Making them durable ---- */

/* After a failed sync the cache can hold clean pages that the disk does not, so syncing is not
 * enough: all that no stamp covers is written again. */
static sq_status rewrite(const recovery *r, const sq_file *file, const sq_segment *segment,
                         uint8_t *chunk)
{
    uint64_t offset = sq_max(synced_here(r), segment->start) - segment->start;
    for (; offset < segment->size; offset += REWRITE_CHUNK) {
        size_t size = sq_min(REWRITE_CHUNK, segment->size - offset);
        SQ_TRY(sq_file_read(file, chunk, size, offset, r->call));
        SQ_TRY(sq_file_write(file, chunk, size, offset, r->call));
    }
    return sq_file_sync(file, r->call);
}

static sq_status make_durable(const recovery *r, uint64_t from)
{
    sq_segments *segments = &r->log->segments;
    uint8_t *chunk = malloc(REWRITE_CHUNK);
    sq_status status = chunk ? SQ_OK : SQ_FAIL_MEMORY(r->call);
    for (size_t i = 0; status == SQ_OK && i < segments->count; i++) {
        sq_segment *segment = &segments->items[i];
        sq_file file;
        uint64_t size;
        if (segment->start + segment->size <= from)
            continue;
        status = sq_file_open(&file, r->log->disk, sq_segment_name(segment->start).text, SQ_DAMAGE,
                              r->call);
        if (status == SQ_OK)
            status = rewrite(r, &file, segment, chunk);
        if (status == SQ_OK)
            status = sq_file_size(&file, &size, r->call);
        if (status == SQ_OK && size >= segment->size && size < segment->capacity)
            sq_segments_resize(segments, segment, size); /* it was trimmed when it was sealed */
        sq_file_close(&file);
    }
    free(chunk);
    return status == SQ_OK ? sq_disk_sync(r->log->disk, r->call) : status;
}

static sq_status recover(recovery r, uint64_t from, uint64_t *end)
{
    r.position = r.ring_from = from;
    sq_status status = sq_ring_load(&r.ring, r.log->disk, r.log->salt, r.call);
    if (status == SQ_OK) {
        r.synced = r.own_stamp = sq_max(from, sq_ring_last_stamp(&r.ring));
        status = follow_frames(&r);
    }
    if (status == SQ_OK)
        status = make_durable(&r, from);
    *end = r.position;
    sq_scanner_close(&r.scanner);
    sq_ring_close(&r.ring);
    return status;
}

sq_status sq_log_recover(sq_log *log, uint64_t from, uint32_t epoch, uint64_t *end, sq_call *call)
{
    return recover((recovery){.log = log, .epoch = epoch, .call = call}, from, end);
}

sq_status sq_log_recover_shipped(sq_log *log, uint64_t from, uint32_t epoch, uint64_t *end,
                                 sq_call *call)
{
    return recover((recovery){.log = log, .epoch = epoch, .is_shipped = true, .call = call}, from,
                   end);
}

/* ---- Replay ---- */

static sq_status replay_segment(sq_scanner *scanner, uint64_t position, uint64_t end,
                                sq_frame_visitor visit, void *context, sq_call *call)
{
    while (position < end) {
        sq_frame frame;
        SQ_TRY(sq_scanner_expect_frame(scanner, position, end, &frame, call));
        if (position != scanner->start)
            SQ_TRY(visit(context, &frame, call));
        position = frame.end;
    }
    return SQ_OK;
}

sq_status sq_log_replay(sq_log *log, uint64_t from, sq_frame_visitor visit, void *context,
                        sq_call *call)
{
    sq_status status = SQ_OK;
    for (size_t i = 0; status == SQ_OK && i < log->segments.count; i++) {
        uint64_t start = log->segments.items[i].start, end = start + log->segments.items[i].size;
        sq_scanner scanner;
        if (end <= from)
            continue;
        status =
            sq_scanner_open(&scanner, log->disk, start, log->salt, SQ_ANY_EPOCH, SQ_DAMAGE, call);
        if (status == SQ_OK)
            status = replay_segment(&scanner, sq_max(from, start), end, visit, context, call);
        sq_scanner_close(&scanner);
    }
    return status;
}
