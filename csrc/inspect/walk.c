#include "inspect/walk.h"

typedef struct range_walk {
    sq_walk *walk;
    const sq_segment_range *range;
    sq_scanner file;
    uint64_t from, to; /* of the whole walk */
} range_walk;

/* A frame of an older epoch than the one before it is the remains of a torn tail. */
static sq_status frame_at(sq_walk *walk, sq_scanner *scanner, uint64_t position, uint64_t limit,
                          sq_frame *frame, bool *found)
{
    const sq_root *root = walk->log->root;
    sq_call *call = walk->log->source->call;
    sq_frame_header header;
    SQ_TRY(sq_scanner_frame(scanner, position, limit, frame, found, call));
    if (!*found)
        return SQ_OK;
    SQ_TRY(sq_scanner_read(scanner, position, &header, sizeof header, call));
    *found = header.epoch >=
             (position >= root->position ? sq_max(root->epoch, walk->epoch) : walk->epoch);
    if (*found)
        walk->epoch = header.epoch;
    return SQ_OK;
}

/* Moves `*position` to the next sound header, or to `limit` if there is none before that. */
static sq_status hunt(sq_walk *walk, sq_scanner *scanner, uint64_t *position, uint64_t limit)
{
    sq_frame_header header;
    bool found;
    uint64_t whole_size = scanner->file_size;
    *position = sq_max(*position, scanner->start);
    if (*position >= limit) {
        *position = limit;
        return SQ_OK;
    }
    scanner->file_size = sq_min(whole_size, limit - scanner->start);
    sq_status status = sq_scanner_hunt(scanner, position, &header, &found, walk->log->source->call);
    scanner->file_size = whole_size;
    if (!found || *position > limit)
        *position = limit;
    return status;
}

static sq_gap_cause cause_of(const range_walk *l, uint64_t from, uint64_t to)
{
    const sq_log_map *log = l->walk->log;
    bool inside_file = l->range->has_file && (to < l->range->end || from == l->range->start);
    if (l->range->listed || (log->has_root && from >= log->root->position))
        return SQ_GAP_DAMAGE;
    if (!sq_holes_touch(log->holes, sq_key_of(SQ_KIND_SEGMENT, 0, l->range->start),
                        sq_key_of(SQ_KIND_SEGMENT, 0, to)))
        return SQ_GAP_RECLAIMED;
    return inside_file && (to < l->to || from == l->range->start) ? SQ_GAP_DAMAGE : SQ_GAP_UNKNOWN;
}

static sq_status note_gap(const range_walk *l, uint64_t from, uint64_t to)
{
    if (from == to || !l->walk->gap)
        return SQ_OK;
    sq_gap gap = {
        .from = from,
        .to = to,
        .segment = l->range->has_file || l->range->listed ? l->range->start : from,
        .cause = cause_of(l, from, to),
        .no_file = !l->range->has_file,
        .reaches_next = to == sq_min(l->range->end, l->to),
    };
    return l->walk->gap(l->walk, gap);
}

/* Finds the first frame from `*position` on, in the segment or else in the ring's copy. */
static sq_status next_frame(range_walk *l, uint64_t *position, uint64_t limit, sq_frame *frame)
{
    sq_walk *walk = l->walk;
    sq_scanner *scanners[] = {&l->file, &walk->log->ring_copy};
    uint64_t places[] = {*position, *position};
    for (;;) {
        unsigned i = places[1] < places[0];
        bool found = false;
        *position = places[i];
        walk->scanner = scanners[i];
        if (*position == limit)
            return SQ_OK;
        if (*position >= scanners[i]->start)
            SQ_TRY(frame_at(walk, scanners[i], *position, limit, frame, &found));
        if (found)
            return SQ_OK;
        places[i]++;
        SQ_TRY(hunt(walk, scanners[i], &places[i], limit));
    }
}

static sq_status walk_range(range_walk *l)
{
    sq_walk *walk = l->walk;
    uint64_t limit = sq_min(l->to, l->range->end);
    for (uint64_t position = sq_max(l->from, l->range->start); position < limit;) {
        sq_frame frame = {0};
        uint64_t expected = position;
        SQ_TRY(sq_source_progress(walk->log->source, walk->stage, position - l->from,
                                  l->to - l->from));
        SQ_TRY(next_frame(l, &position, limit, &frame));
        SQ_TRY(note_gap(l, expected, position));
        if (position < limit) {
            position = frame.end;
            SQ_TRY(walk->frame(walk, &frame));
        }
    }
    return SQ_OK;
}

sq_status sq_walk_log(sq_walk *walk, uint64_t from, uint64_t to)
{
    const sq_log_map *log = walk->log;
    sq_status status = SQ_OK;
    for (size_t i = 0; status == SQ_OK && i < log->ranges.count; i++) {
        range_walk l = {.walk = walk, .range = &log->ranges.items[i], .from = from, .to = to};
        if (l.range->end <= from || l.range->start >= to)
            continue;
        walk->segment = l.range->start;
        if (l.range->has_file)
            status = sq_scanner_open(&l.file, log->source->disk, l.range->start, log->salt,
                                     SQ_ANY_EPOCH, SQ_SKIP, log->source->call);
        if (status == SQ_OK)
            status = walk_range(&l);
        sq_scanner_close(&l.file);
        walk->scanner = NULL;
    }
    return status;
}

static sq_status visit_records(sq_walk *walk, sq_frame *frame)
{
    const sq_record_visitor *visitor = walk->context;
    while (!sq_parser_done(&frame->records)) {
        sq_record record;
        sq_get_record(frame, &record);
        if (frame->records.failed)
            break;
        SQ_TRY(visitor->visit(visitor->context, &record, *frame));
        sq_skip_record_list(&frame->records, &record);
    }
    return SQ_OK;
}

sq_status sq_walk_records(sq_log_map *log, const char *stage, uint64_t from, uint64_t to,
                          sq_record_visitor visitor)
{
    sq_walk walk = {.log = log, .stage = stage, .frame = visit_records, .context = &visitor};
    return sq_walk_log(&walk, from, to);
}

sq_status sq_report_gap(const sq_log_map *log, const sq_gap *gap, sq_harm harm)
{
    uint64_t segment = gap->cause == SQ_GAP_UNKNOWN ? gap->from : gap->segment;
    sq_name name = sq_segment_name(segment);
    sq_finding finding = {.harm = harm,
                          .file = name.text,
                          .offset = gap->from - segment,
                          .size = gap->to - gap->from};
    sq_source *source = log->source;
    if (harm == SQ_HARM_HISTORY) {
        finding.first_id = gap->first_id;
        finding.last_id = gap->last_id;
    }
    if (gap->cause == SQ_GAP_UNKNOWN)
        return sq_report(source, finding,
                         "this part of the log is gone: most likely it was reclaimed, and then it "
                         "held no live message, but without the index that cannot be proved");
    if (gap->no_file && harm == SQ_HARM_NONE)
        return sq_report(source, finding,
                         "the file's frames are missing (any live bodies are listed separately)");
    if (gap->no_file)
        return sq_report(source, finding, "the file is missing");
    if (gap->reaches_next && gap->from >= log->root->position && gap->from > gap->segment)
        return sq_report(source, finding, "the log breaks off, here or in a missing %s",
                         sq_segment_name(gap->from).text);
    return sq_report(source, finding, "no frame of the log can be read");
}
