/* Follows the log of a store that is in use. A frame's checksums are salted with its position, so
 * one that is half written, or that the ring has overwritten, is just not found. */
#include <stdlib.h>

#include "inspect/live_disk.h"
#include "log/scanner.h"
#include "log/segments.h"
#include "spillq_inspect.h"
#include "state/records.h"

enum {
    MOST_FRAMES = 4096 /* in one call */
};

typedef struct follower {
    sq_live_disk disk;
    sq_log_place *place;
    sq_logged_visitor visit; /* or NULL, to pass frames over */
    void *context;
    unsigned frames;
    sq_call *call;
} follower;

static sq_status tell(const follower *f, sq_logged event)
{
    return f->visit(f->context, &event) ? SQ_OK
                                        : SQ_FAIL(f->call, SQ_CLOSED, "the inspection was stopped");
}

/* The parser is a copy, since each message of a record goes to all of its targets. */
static sq_status tell_arrival(const follower *f, sq_parser targets, const sq_publish *publish,
                              uint64_t id, uint32_t size)
{
    for (uint64_t i = 0; i < publish->target_count; i++) {
        sq_target target = sq_get_target(&targets, publish);
        if (targets.failed)
            break;
        if (!target.dying)
            SQ_TRY(tell(f, (sq_logged){SQ_LOGGED_ARRIVAL, target.queue, id, 1,
                                       size - (uint32_t)sq_min(size, publish->envelope_size),
                                       target.lane, publish->enqueued_at, target.deadline}));
    }
    return SQ_OK;
}

static sq_status tell_runs(const follower *f, sq_parser runs, const sq_record *record)
{
    bool is_fetch = record->type == SQ_RECORD_DELIVER;
    if (!is_fetch && record->type != SQ_RECORD_REMOVE && record->type != SQ_RECORD_DEAD_LETTER)
        return SQ_OK;
    sq_logged_kind kind =
        is_fetch ? SQ_LOGGED_FETCH
        : record->reason == SQ_REMOVED_BY_ACK || record->reason == SQ_REMOVED_BY_REJECT
            ? SQ_LOGGED_SETTLEMENT
            : SQ_LOGGED_DROP;
    for (sq_run run; sq_get_run(&runs, &run);)
        SQ_TRY(tell(f, (sq_logged){kind, record->object, run.first, .count = run.count}));
    return SQ_OK;
}

static sq_status tell_record(const follower *f, sq_frame *frame)
{
    sq_record record;
    sq_get_record(frame, &record);
    if (frame->records.failed)
        return SQ_OK;
    if (record.type == SQ_RECORD_SESSION) { /* what a shared store does with transient messages */
        frame->records.at = record.definition.data;
        return SQ_OK;
    }
    const sq_publish *publish = &record.publish;
    for (uint64_t i = 0; i < sq_record_payloads(&record); i++) {
        uint32_t size = sq_frame_take_payload(frame).size;
        if (record.type == SQ_RECORD_PUBLISH)
            SQ_TRY(tell_arrival(f, frame->records, publish, publish->first_id + i, size));
    }
    if (record.type == SQ_RECORD_MOVE)
        SQ_TRY(tell_arrival(f, frame->records, publish, publish->first_id,
                            record.transfer.payload.size));
    if (record.type == SQ_RECORD_LIST)
        SQ_TRY(
            tell(f, (sq_logged){SQ_LOGGED_ROW, record.object, record.message.first, .count = 1}));
    SQ_TRY(tell_runs(f, frame->records, &record));
    sq_skip_record_list(&frame->records, &record);
    return SQ_OK;
}

/* Goes on for as long as the scanner has the next frame, and that is no larger than `largest`. */
static sq_status read_on(follower *f, sq_scanner *scanner, uint64_t largest)
{
    for (; f->frames < MOST_FRAMES; f->frames++) {
        uint64_t position = f->place->position;
        sq_segment_head head;
        sq_frame frame;
        bool found;
        SQ_TRY(sq_scanner_frame(scanner, position, position + largest, &frame, &found, f->call));
        if (!found)
            break;
        bool has_events = f->visit && !sq_frame_segment_head(&frame, &head);
        while (has_events && !frame.records.failed && !sq_parser_done(&frame.records))
            SQ_TRY(tell_record(f, &frame));
        if (frame.records.failed)
            return SQ_FAIL_DAMAGE(f->call, scanner->file.name.text, position - scanner->start,
                                  "a frame's records make no sense");
        f->place->position = frame.end;
    }
    return SQ_OK;
}

static sq_status read_ring(follower *f)
{
    sq_scanner scanner;
    sq_status status = sq_scanner_open_named(&scanner, &f->disk.table, SQ_RING_FILE, f->place->salt,
                                             SQ_SKIP, f->call);
    if (status == SQ_OK)
        status = read_on(f, &scanner, f->disk.ring_size);
    sq_scanner_close(&scanner);
    return status;
}

/* The starts of the last segment up to the position, and of the first after it. */
static sq_status find_segments(follower *f, uint64_t position, uint64_t *last, uint64_t *next)
{
    sq_starts starts;
    sq_status status = sq_segments_on_disk(&f->disk.table, &starts, f->call);
    *last = 0;
    *next = UINT64_MAX;
    for (size_t i = 0; i < starts.count; i++) {
        if (starts.items[i] <= position)
            *last = sq_max(*last, starts.items[i]);
        else
            *next = sq_min(*next, starts.items[i]);
    }
    free(starts.items);
    return status;
}

static sq_status read_segment(follower *f)
{
    sq_log_place *place = f->place;
    uint64_t position = place->position, start, next;
    sq_scanner scanner;
    SQ_TRY(find_segments(f, position, &start, &next));
    sq_status status = sq_scanner_open(&scanner, &f->disk.table, start, place->salt, SQ_ANY_EPOCH,
                                       SQ_SKIP, f->call);
    if (status == SQ_OK)
        status = read_on(f, &scanner, SQ_MAX_POSITION);
    sq_scanner_close(&scanner);
    /* The frame was written before the search began, so its segment has been reclaimed. */
    if (status == SQ_OK && place->position == position && next <= f->disk.written) {
        place->lost_bytes += next - position;
        place->position = next;
    }
    return status;
}

/* Until it has read enough for one call, or neither the ring nor a segment has more. */
static sq_status read_some(follower *f)
{
    for (uint64_t before = UINT64_MAX; f->frames < MOST_FRAMES && before != f->place->position;) {
        before = f->place->position;
        SQ_TRY(read_ring(f));
        if (f->frames < MOST_FRAMES && f->place->position < f->disk.written)
            SQ_TRY(read_segment(f));
        else
            break;
    }
    f->place->is_behind = f->frames == MOST_FRAMES;
    return SQ_OK;
}

/* The root is not checked, since it may be being written. If it is wrong, no frame is found. */
static sq_status go_to_end(follower f)
{
    sq_root root = {0};
    sq_file file;
    uint64_t last, next;
    SQ_TRY(sq_file_open(&file, &f.disk.table, SQ_ROOT_FILE, SQ_SKIP, f.call));
    sq_status status =
        sq_file_is_open(&file) ? sq_file_read(&file, &root, sizeof root, 0, f.call) : SQ_OK;
    sq_file_close(&file);
    SQ_TRY(status);
    if (root.magic != SQ_MAGIC)
        return SQ_FAIL(f.call, SQ_NOT_FOUND, "it has no sound %s", SQ_ROOT_FILE);
    if (root.version > SQ_FORMAT_VERSION)
        return SQ_FAIL(f.call, SQ_NEWER_FORMAT, "the store has format version %u", root.version);
    SQ_TRY(find_segments(&f, SQ_MAX_POSITION, &last, &next));
    *f.place = (sq_log_place){sq_min(sq_max(root.position, last), SQ_MAX_POSITION),
                              .salt = sq_salt(root.store_id), .has_begun = true};
    f.visit = NULL;
    do {
        f.frames = 0;
        SQ_TRY(read_some(&f));
    } while (f.place->is_behind);
    f.place->lost_bytes = 0;
    return SQ_OK;
}

sq_status sq_follow_log(const char *path, sq_log_place *place, sq_logged_visitor visit,
                        void *context, sq_call *call)
{
    follower f = {.place = place, .visit = visit, .context = context, .call = call};
    SQ_TRY(sq_live_disk_open(&f.disk, path, call));
    sq_status status = place->has_begun ? read_some(&f) : go_to_end(f);
    sq_live_disk_close(&f.disk);
    return status;
}
