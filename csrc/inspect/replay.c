/* Applies records to the ledger. Unlike the engine's replay it expects that some are missing:
 * a record may name a queue that was never created, or a message that was never published. */
#include <stdlib.h>

#include "inspect/survey.h"

typedef struct replay {
    sq_survey *survey;
    sq_ledger *ledger;
    sq_frame *frame;
    bool early;         /* before the checkpoint */
    uint64_t published; /* the highest id so far */
    sq_gap *gaps;       /* those since the last publish, which will bound their ids */
    size_t gap_count, gap_capacity;
} replay;

/* Whether the index would have had this entry in one of its holes. If the queue's own record is
 * lost too, it may have moved to a shelf that no surviving record names. */
static bool is_hidden(const replay *r, const sq_known_queue *queue, uint8_t lane, uint64_t id)
{
    if (!queue->indexed && !queue->has_entries)
        return sq_kind_has_holes(r->survey, SQ_KIND_ENTRY);
    return sq_in_hole(r->survey, sq_entry_key(queue->shelf, lane, id));
}

static bool shared_is_hidden(const replay *r, uint64_t address)
{
    return sq_in_hole(r->survey, sq_key_of(SQ_KIND_SHARED, 0, address));
}

static bool may_change(const replay *r, const sq_item *message)
{
    return !r->early || (message->flags & SQ_NOTE_REBUILT);
}

static sq_item new_message(const replay *r, sq_extent payload, unsigned flags)
{
    bool rebuilt = r->early || !r->survey->has_root;
    sq_item message = {
        .deadline = SQ_NEVER,
        .flags = (uint8_t)(flags | (rebuilt ? SQ_NOTE_REBUILT : 0)),
        .entry = {.address = payload.position,
                  .size = payload.size,
                  .checksum = payload.checksum,
                  .body_size = payload.size},
    };
    *sq_placed_at(&message) = r->frame->position;
    *sq_counted_from(&message) = flags & SQ_NOTE_BARE ? 0 : (int64_t)r->frame->position;
    return message;
}

/* ---- Gaps ---- */

static sq_status report_gaps(replay *r, uint64_t next_id)
{
    sq_survey *survey = r->survey;
    bool matters = !r->early || sq_holes_touch(survey, sq_key_of(SQ_KIND_SHARED, 0, 0), SQ_END_KEY);
    for (size_t i = 0; i < r->gap_count; i++) {
        sq_gap *gap = &r->gaps[i];
        if (next_id == 0 || next_id > r->published + 1) {
            gap->first_id = r->published + 1;
            gap->last_id = next_id - (next_id > 0);
        }
        if (matters || gap->cause == SQ_GAP_DAMAGE)
            SQ_TRY(sq_report_gap(survey, gap, matters ? SQ_HARM_HISTORY : SQ_HARM_NONE));
    }
    r->gap_count = 0;
    return SQ_OK;
}

static sq_status visit_gap(sq_walk *walk, sq_gap gap)
{
    replay *r = walk->context;
    sq_survey *survey = r->survey;
    survey->missing_until = gap.to;
    survey->met_reclaimed |= gap.cause == SQ_GAP_RECLAIMED;
    if (gap.cause == SQ_GAP_RECLAIMED)
        return SQ_OK;
    if (survey->met_reclaimed && survey->lost_copies.to == 0)
        survey->lost_copies = gap;
    if (!sq_array_reserve((void *)&r->gaps, &r->gap_capacity, r->gap_count + 1, sizeof gap))
        return SQ_FAIL_MEMORY(r->survey->call);
    r->gaps[r->gap_count++] = gap;
    return SQ_OK;
}

/* ---- Publishing ---- */

/* Before the checkpoint, a shared payload that the index does not count is known to be dead. */
static sq_status note_published(replay *r, uint64_t address, sq_extent payload, bool *live)
{
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(r->ledger, SQ_TABLE_SHARED, address, &note, &found));
    *live = found || !r->early || shared_is_hidden(r, address);
    if (!*live || note.shared.published)
        return SQ_OK;
    if (!note.shared.indexed)
        note.shared.payload = payload;
    note.shared.published = true;
    return sq_note_put(r->ledger, SQ_TABLE_SHARED, address, &note);
}

static sq_status place(replay *r, const sq_publish *publish, sq_target target, sq_frame payloads)
{
    sq_known_queue *queue = NULL;
    bool shared = publish->target_count > 1;
    if (!target.transient)
        SQ_TRY(sq_survey_queue(r->survey, target.queue, &queue));
    for (uint64_t id = publish->first_id; id < publish->first_id + publish->count; id++) {
        uint64_t address = sq_frame_next_address(&payloads);
        sq_extent payload = sq_frame_take_payload(&payloads);
        bool live = true;
        if (shared)
            SQ_TRY(note_published(r, address, payload, &live));
        if (!live || payload.size < publish->envelope_size ||
            (queue && (queue->gone || (r->early && !is_hidden(r, queue, target.lane, id)))))
            continue;
        sq_item message = new_message(
            r, payload, (shared ? SQ_FLAG_SHARED : 0) | (target.transient ? SQ_NOTE_TRANSIENT : 0));
        message.entry.address = shared ? address : payload.position;
        message.deadline = target.deadline;
        message.priority = publish->priority;
        message.entry.body_size -= publish->envelope_size;
        message.entry.enqueued_at = publish->enqueued_at;
        SQ_TRY(sq_ledger_put(r->ledger, sq_message_key(id, target.queue), &message));
    }
    return SQ_OK;
}

static sq_status publish(replay *r, const sq_publish *publish)
{
    SQ_TRY(report_gaps(r, publish->first_id));
    for (uint64_t i = 0; i < publish->target_count; i++) {
        sq_target target = sq_get_target(&r->frame->records, publish);
        if (r->frame->records.failed)
            return SQ_OK;
        SQ_TRY(place(r, publish, target, *r->frame));
    }
    for (uint64_t i = 0; i < publish->count; i++)
        (void)sq_frame_take_payload(r->frame);
    r->published = sq_max(r->published, publish->first_id + publish->count - 1);
    return SQ_OK;
}

/* ---- Records with runs ---- */

static void apply_to_message(replay *r, sq_record_type type, sq_item *message)
{
    sq_ledger_change(r->ledger);
    if (type == SQ_RECORD_DELIVER)
        message->entry.deliveries += message->entry.deliveries < UINT32_MAX;
    else if (type == SQ_RECORD_PURGE)
        *sq_placed_at(message) = r->frame->end;
    else
        sq_ledger_remove(r->ledger);
}

static sq_status apply_run(replay *r, const sq_record *record, sq_run run)
{
    uint64_t queue = record->object, end = sq_min(run.first + run.count, SQ_MAX_ID);
    sq_query query =
        sq_query_between(sq_message_key(run.first, queue), sq_message_key(end, 0), SQ_MARK_ANY);
    r->survey->highest_id = sq_max(r->survey->highest_id, end - 1);
    while (sq_key_less(query.from, query.to)) {
        sq_item *message;
        SQ_TRY(sq_ledger_next(r->ledger, &query, &message));
        if (!message)
            break;
        sq_key key = message->key;
        query.from = (sq_key){key.major + (key.minor >= queue), queue};
        if (key.minor == queue && may_change(r, message))
            apply_to_message(r, record->type, message);
    }
    return SQ_OK;
}

static sq_status apply_runs(replay *r, const sq_record *record)
{
    sq_known_queue *queue = sq_ledger_queue(r->ledger, record->object);
    if (queue && record->type == SQ_RECORD_PURGE)
        queue->purged_at = r->frame->end;
    for (sq_run run; sq_get_run(&r->frame->records, &run);)
        SQ_TRY(apply_run(r, record, run));
    return SQ_OK;
}

/* ---- Repacking ---- */

static sq_status repack_owned(replay *r, const sq_record *record)
{
    sq_extent copy = sq_frame_take_payload(r->frame);
    uint64_t id = record->message.first;
    sq_key key = sq_message_key(id, record->object);
    sq_known_queue *queue;
    sq_item *message;
    r->survey->highest_id = sq_max(r->survey->highest_id, id);
    SQ_TRY(sq_ledger_get(r->ledger, key, &message));
    if (message) {
        if (may_change(r, message) && message->entry.size == copy.size) {
            sq_ledger_change(r->ledger);
            message->entry.address = copy.position;
            *sq_placed_at(message) = r->frame->position;
        }
        return SQ_OK;
    }
    /* It was live just now, so unless it is transient its publish record is lost. */
    SQ_TRY(sq_survey_queue(r->survey, record->object, &queue));
    bool after_gap = r->survey->missing_until > r->survey->root.position;
    if (queue->gone || !(after_gap || is_hidden(r, queue, record->message.lane, id)))
        return SQ_OK;
    sq_item bare = new_message(r, copy, SQ_NOTE_BARE | SQ_NOTE_REBUILT);
    return sq_ledger_put(r->ledger, key, &bare);
}

static sq_status repack_shared(replay *r, const sq_record *record)
{
    sq_extent copy = sq_frame_take_payload(r->frame);
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(r->ledger, SQ_TABLE_SHARED, record->object, &note, &found));
    if (!found && record->object >= SQ_ADDRESSES_BY_ID)
        return SQ_OK;
    if (!found && !shared_is_hidden(r, record->object) && record->object < r->survey->root.position)
        return SQ_OK;
    if (r->early && note.shared.indexed && note.shared.payload.position != copy.position)
        return SQ_OK;
    note.shared.payload = copy;
    note.shared.repacked = true;
    return sq_note_put(r->ledger, SQ_TABLE_SHARED, record->object, &note);
}

static sq_status apply_record(replay *r, const sq_record *record)
{
    if (!r->early) /* sq_rebuild_queues has seen the early ones that matter */
        SQ_TRY(sq_apply_to_queue(r->survey, record));
    switch (record->type) {
    case SQ_RECORD_PUBLISH:
        return publish(r, &record->publish);
    case SQ_RECORD_REPACK_OWNED:
        return repack_owned(r, record);
    case SQ_RECORD_REPACK_SHARED:
        return repack_shared(r, record);
    case SQ_RECORD_SPILL: /* the message is transient */
        (void)sq_frame_take_payload(r->frame);
        return SQ_OK;
    default:
        return sq_record_has_runs(record) ? apply_runs(r, record) : SQ_OK;
    }
}

static sq_status visit_frame(sq_walk *walk, sq_frame *frame)
{
    replay *r = walk->context;
    sq_segment_head head;
    if (sq_frame_segment_head(frame, &head))
        return SQ_OK;
    r->frame = frame;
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
    replay r = {.survey = survey, .ledger = &survey->ledger, .early = from < survey->root.position};
    sq_walk walk = {survey, r.early ? "rebuilding" : "replaying", visit_frame, visit_gap,
                    .context = &r};
    r.published = r.early ? 0 : survey->highest_id;
    sq_status status = sq_walk_log(&walk, from, to);
    if (status == SQ_OK)
        status = report_gaps(&r, survey->root.closed ? survey->root.next_id : 0);
    survey->highest_id = sq_max(survey->highest_id, r.published);
    free(r.gaps);
    return status;
}
