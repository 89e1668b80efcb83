/* Walks the log frame by frame. Where it breaks off, it hunts for the next frame and goes on. */
#include "inspect/survey.h"

typedef struct leg {
    sq_walk *walk;
    const sq_stretch *stretch;
    sq_scanner file;
    uint64_t from, to; /* of the whole walk */
} leg;

/* A frame of an older epoch than the one before it is the remains of a torn tail. */
static sq_status frame_at(sq_walk *walk, sq_scanner *scanner, uint64_t position, uint64_t limit,
                          sq_frame *frame, bool *found)
{
    const sq_root *root = &walk->survey->root;
    sq_call *call = walk->survey->call;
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
    sq_status status = sq_scanner_hunt(scanner, position, &header, &found, walk->survey->call);
    scanner->file_size = whole_size;
    if (!found || *position > limit)
        *position = limit;
    return status;
}

static sq_gap_cause cause_of(const leg *l, uint64_t from, uint64_t to)
{
    const sq_survey *survey = l->walk->survey;
    bool inside_file = l->stretch->has_file && (to < l->stretch->end || from == l->stretch->start);
    if (l->stretch->listed || (survey->has_root && from >= survey->root.position))
        return SQ_GAP_DAMAGE;
    if (!sq_holes_touch(survey, sq_key_of(SQ_KIND_SEGMENT, 0, l->stretch->start),
                        sq_key_of(SQ_KIND_SEGMENT, 0, to)))
        return SQ_GAP_RECLAIMED;
    return inside_file && (to < l->to || from == l->stretch->start) ? SQ_GAP_DAMAGE
                                                                    : SQ_GAP_UNKNOWN;
}

static sq_status note_gap(const leg *l, uint64_t from, uint64_t to)
{
    if (from == to || !l->walk->gap)
        return SQ_OK;
    sq_gap gap = {
        .from = from,
        .to = to,
        .segment = l->stretch->has_file || l->stretch->listed ? l->stretch->start : from,
        .cause = cause_of(l, from, to),
        .no_file = !l->stretch->has_file,
        .reaches_next = to == sq_min(l->stretch->end, l->to),
    };
    return l->walk->gap(l->walk, gap);
}

/* Finds the first frame from `*position` on, in the segment or else in the ring's copy. */
static sq_status next_frame(leg *l, uint64_t *position, uint64_t limit, sq_frame *frame)
{
    sq_walk *walk = l->walk;
    sq_scanner *scanners[] = {&l->file, &walk->survey->ring_copy};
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

static sq_status walk_stretch(leg *l)
{
    sq_walk *walk = l->walk;
    uint64_t limit = sq_min(l->to, l->stretch->end);
    for (uint64_t position = sq_max(l->from, l->stretch->start); position < limit;) {
        sq_frame frame = {0};
        uint64_t expected = position;
        SQ_TRY(sq_source_progress(&walk->survey->source, walk->stage, position - l->from,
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
    sq_survey *survey = walk->survey;
    sq_status status = SQ_OK;
    for (size_t i = 0; status == SQ_OK && i < survey->stretch_count; i++) {
        leg l = {.walk = walk, .stretch = &survey->stretches[i], .from = from, .to = to};
        if (l.stretch->end <= from || l.stretch->start >= to)
            continue;
        walk->segment = l.stretch->start;
        if (l.stretch->has_file)
            status = sq_scanner_open(&l.file, survey->source.disk, l.stretch->start, survey->salt,
                                     SQ_ANY_EPOCH, SQ_SKIP, survey->call);
        if (status == SQ_OK)
            status = walk_stretch(&l);
        sq_scanner_close(&l.file);
        walk->scanner = NULL;
    }
    return status;
}

static sq_status visit_records(sq_walk *walk, sq_frame *frame)
{
    const sq_record_visitor *visit = walk->context;
    while (!sq_parser_done(&frame->records)) {
        sq_record record;
        sq_get_record(frame, &record);
        if (frame->records.failed)
            break;
        SQ_TRY((*visit)(walk->survey, &record, *frame));
        sq_skip_record_list(&frame->records, &record);
    }
    return SQ_OK;
}

sq_status sq_walk_records(sq_survey *survey, const char *stage, uint64_t from, uint64_t to,
                          sq_record_visitor visit)
{
    sq_walk walk = {.survey = survey, .stage = stage, .frame = visit_records, .context = &visit};
    return sq_walk_log(&walk, from, to);
}

sq_status sq_report_gap(sq_survey *survey, const sq_gap *gap, sq_harm harm)
{
    uint64_t segment = gap->cause == SQ_GAP_UNKNOWN ? gap->from : gap->segment;
    sq_name name = sq_segment_name(segment);
    sq_finding finding = {.harm = harm,
                          .file = name.text,
                          .offset = gap->from - segment,
                          .size = gap->to - gap->from};
    sq_source *source = &survey->source;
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
    if (gap->reaches_next && gap->from >= survey->root.position && gap->from > gap->segment)
        return sq_report(source, finding, "the log breaks off, here or in a missing %s",
                         sq_segment_name(gap->from).text);
    return sq_report(source, finding, "no frame of the log can be read");
}
