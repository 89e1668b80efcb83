#include "inspect/replay.h"

#include <stdlib.h>

#include "inspect/declarations.h"
#include "inspect/placing.h"
#include "inspect/rebuild.h"
#include "inspect/rows.h"
#include "inspect/windows.h"

typedef struct replay {
    sq_replay_cursor at;
    uint64_t published; /* the highest id so far */
    sq_gap *gaps;       /* those since the last new id, which will bound theirs */
    size_t gap_count, gap_capacity;
} replay;

/* ---- Gaps ---- */

static sq_status report_gaps(replay *r, uint64_t next_id)
{
    sq_survey *survey = r->at.survey;
    bool matters = !r->at.early || sq_holes_hide_references(&survey->holes);
    for (size_t i = 0; i < r->gap_count; i++) {
        sq_gap *gap = &r->gaps[i];
        if (next_id == 0 || next_id > r->published + 1) {
            gap->first_id = r->published + 1;
            gap->last_id = next_id - (next_id > 0);
        }
        if (matters || gap->cause == SQ_GAP_DAMAGE)
            SQ_TRY(sq_report_gap(&survey->log, gap, matters ? SQ_HARM_HISTORY : SQ_HARM_NONE));
    }
    r->gap_count = 0;
    return SQ_OK;
}

static sq_status visit_gap(sq_walk *walk, sq_gap gap)
{
    replay *r = walk->context;
    sq_survey *survey = r->at.survey;
    survey->missing_until = gap.to;
    survey->met_reclaimed |= gap.cause == SQ_GAP_RECLAIMED;
    if (gap.cause == SQ_GAP_RECLAIMED)
        return SQ_OK;
    if (survey->met_reclaimed && survey->lost_copies.to == 0)
        survey->lost_copies = gap;
    if (!sq_array_reserve((void *)&r->gaps, &r->gap_capacity, r->gap_count + 1, sizeof gap))
        return SQ_FAIL_MEMORY(r->at.survey->call);
    r->gaps[r->gap_count++] = gap;
    return SQ_OK;
}

/* ---- Records with runs ---- */

static sq_status apply_to_message(replay *r, const sq_record *record, sq_item *message)
{
    sq_standing *standing = sq_standing_of(message);
    sq_salvage_index_change(r->at.salvage);
    switch (record->type) {
    case SQ_RECORD_DELIVER:
        message->entry.deliveries += message->entry.deliveries < UINT32_MAX;
        return SQ_OK;
    case SQ_RECORD_PURGE:
        *sq_placed_at(message) = r->at.frame->end;
        return SQ_OK;
    case SQ_RECORD_DEAD_LETTER:
        standing->mark = SQ_MARK_DYING;
        standing->reason = (uint8_t)record->reason;
        return SQ_OK;
    case SQ_RECORD_DELAY:
        standing->mark = record->due > 0 ? SQ_MARK_DELAYED : SQ_MARK_READY;
        return record->due > 0 ? sq_put_due(r->at.salvage, message->key, record->due) : SQ_OK;
    default:
        sq_salvage_index_remove(r->at.salvage);
        return SQ_OK;
    }
}

static sq_status apply_run(replay *r, const sq_record *record, sq_run run)
{
    uint64_t queue = record->object, end = sq_min(run.first + run.count, SQ_MAX_ID);
    sq_query query =
        sq_query_between(sq_message_key(run.first, queue), sq_message_key(end, 0), SQ_MARK_ANY);
    r->at.survey->highest_id = sq_max(r->at.survey->highest_id, end - 1);
    while (sq_key_less(query.from, query.to)) {
        sq_item *message;
        SQ_TRY(sq_salvage_index_next(r->at.salvage, &query, &message));
        if (!message)
            break;
        sq_key key = message->key;
        query.from = (sq_key){key.major + (key.minor >= queue), queue};
        if (key.minor == queue && sq_may_change(&r->at, message))
            SQ_TRY(apply_to_message(r, record, message));
    }
    return SQ_OK;
}

static sq_status apply_runs(replay *r, const sq_record *record)
{
    sq_known_queue *queue = sq_salvage_index_queue(r->at.salvage, record->object);
    if (queue && record->type == SQ_RECORD_PURGE)
        queue->purged_at = r->at.frame->end;
    for (sq_run run; sq_get_run(&r->at.frame->records, &run);)
        SQ_TRY(apply_run(r, record, run));
    return SQ_OK;
}

/* ---- Frames ---- */

static sq_status give_ids(replay *r, const sq_record *record)
{
    const sq_publish *publish = &record->publish;
    SQ_TRY(report_gaps(r, publish->first_id));
    SQ_TRY(sq_replay_placing(&r->at, record));
    if (!r->at.frame->records.failed)
        r->published = sq_max(r->published, publish->first_id + publish->count - 1);
    return SQ_OK;
}

static sq_status apply_record(replay *r, const sq_record *record)
{
    if (!r->at.early) /* sq_rebuild_queues has seen the early ones that matter */
        SQ_TRY(sq_apply_to_queue(r->at.survey, record, r->at.frame->position));
    if (record->type == SQ_RECORD_PUBLISH || record->type == SQ_RECORD_MOVE)
        return give_ids(r, record);
    if (record->type == SQ_RECORD_DECLARE)
        return sq_replay_declaration(r->at.survey, record, r->at.frame->position);
    if (record->type == SQ_RECORD_KEY)
        return sq_replay_key(&r->at.survey->keys, record, r->at.frame->position, r->at.early);
    if (record->type == SQ_RECORD_SEEN)
        return sq_replay_window(r->at.survey, record, r->at.early);
    if (record->type == SQ_RECORD_LIST)
        return sq_replay_listing(r->at.survey, record);
    if (sq_record_payloads(record) > 0)
        return sq_replay_placing(&r->at, record);
    return sq_record_has_runs(record) ? apply_runs(r, record) : SQ_OK;
}

static sq_status visit_frame(sq_walk *walk, sq_frame *frame)
{
    replay *r = walk->context;
    sq_segment_head head;
    if (sq_frame_segment_head(frame, &head))
        return SQ_OK;
    r->at.frame = frame;
    while (!sq_parser_done(&frame->records)) {
        sq_record record;
        sq_get_record(frame, &record);
        if (!frame->records.failed)
            SQ_TRY(apply_record(r, &record));
    }
    if (!frame->records.failed)
        return SQ_OK;
    return visit_gap(walk,
                     (sq_gap){.from = frame->position, .to = frame->end, .segment = walk->segment});
}

sq_status sq_survey_replay(sq_survey *survey, uint64_t from, uint64_t to)
{
    replay r = {.at = {.survey = survey,
                       .salvage = &survey->salvage,
                       .early = from < survey->root.position}};
    sq_walk walk = {&survey->log, r.at.early ? "rebuilding" : "replaying", visit_frame, visit_gap,
                    .context = &r};
    r.published = r.at.early ? 0 : survey->highest_id;
    sq_status status = sq_walk_log(&walk, from, to);
    if (status == SQ_OK)
        status = report_gaps(&r, survey->root.closed ? survey->root.next_id : 0);
    survey->highest_id = sq_max(survey->highest_id, r.published);
    free(r.gaps);
    return status;
}
