/* Lists the frames of the log and their records. */
#include <stdlib.h>

#include "inspect/items.h"

static void put_number(sq_buffer *list, int64_t number)
{
    sq_put_bytes(list, &number, sizeof number);
}

static void list_targets(sq_buffer *list, sq_parser *parser, const sq_publish *publish)
{
    for (uint64_t i = 0; i < publish->target_count && !parser->failed; i++) {
        sq_target target = sq_get_target(parser, publish);
        put_number(list, (int64_t)target.queue);
        put_number(list, target.lane);
        put_number(list, target.transient);
        put_number(list, target.persistent);
        put_number(list, target.dying);
        put_number(list, target.deadline);
    }
}

static void list_runs(sq_buffer *list, sq_parser *parser)
{
    for (sq_run run; sq_get_run(parser, &run);) {
        put_number(list, (int64_t)run.count);
        put_number(list, run.lane);
        put_number(list, (int64_t)run.first);
    }
}

static int64_t *list_message(int64_t *field, sq_run message)
{
    *field++ = message.lane;
    *field++ = (int64_t)message.first;
    return field;
}

static int64_t *list_transfer(int64_t *field, const sq_transfer *transfer)
{
    field = list_message(field, transfer->source);
    *field++ = (int64_t)transfer->address;
    *field++ = (int64_t)transfer->payload.position;
    *field++ = transfer->payload.size;
    *field++ = transfer->payload.checksum;
    return field;
}

static void list_details(int64_t *field, const sq_publish *publish)
{
    const int64_t details[] = {(int64_t)publish->first_id, (int64_t)publish->count,
                               publish->enqueued_at,       publish->delay,
                               publish->priority,          publish->envelope_size};
    memcpy(field, details, sizeof details);
}

static sq_record_facts describe(const sq_record *record)
{
    sq_record_facts facts = {.type = record->type, .object = record->object};
    switch (record->type) {
    case SQ_RECORD_CREATE_QUEUE:
        facts.fields[0] = record->durable;
        break;
    case SQ_RECORD_DEFINE:
    case SQ_RECORD_DECLARE:
        facts.text = record->definition;
        break;
    case SQ_RECORD_PUBLISH:
    case SQ_RECORD_HISTORY:
        list_details(facts.fields, &record->publish);
        break;
    case SQ_RECORD_MOVE:
        list_details(list_transfer(facts.fields, &record->transfer), &record->publish);
        break;
    case SQ_RECORD_REMOVE:
    case SQ_RECORD_DEAD_LETTER:
        facts.fields[0] = record->reason;
        break;
    case SQ_RECORD_PURGE:
        facts.fields[0] = (int64_t)record->generation;
        break;
    case SQ_RECORD_DELAY:
        facts.fields[0] = record->due;
        break;
    case SQ_RECORD_KEY:
        facts.text = (sq_bytes){&record->digest, sizeof record->digest};
        list_message(facts.fields, record->message);
        break;
    case SQ_RECORD_SEEN:
        facts.text = (sq_bytes){&record->digest, sizeof record->digest};
        facts.fields[0] = record->until;
        facts.fields[1] = record->is_transient;
        break;
    case SQ_RECORD_LIST:
        facts.text = record->key_text;
        facts.fields[0] = (int64_t)record->message.first;
        break;
    case SQ_RECORD_COMPACT_OWNED:
    case SQ_RECORD_SPILL:
        list_message(facts.fields, record->message);
        break;
    default:
        break;
    }
    return facts;
}

static sq_status tell_record(sq_walk *walk, sq_frame *frame)
{
    sq_source *source = walk->log->source;
    sq_buffer *list = walk->context;
    sq_record record;
    sq_buffer_reset(list);
    sq_get_record(frame, &record);
    if (!frame->records.failed && sq_record_has_targets(&record))
        list_targets(list, &frame->records, &record.publish);
    else if (!frame->records.failed && sq_record_has_runs(&record))
        list_runs(list, &frame->records);
    if (list->failed)
        return SQ_FAIL_MEMORY(source->call);
    if (frame->records.failed)
        return sq_report(source,
                         (sq_finding){.harm = SQ_HARM_HISTORY,
                                      .file = walk->scanner->file.name.text,
                                      .offset = frame->position - walk->segment},
                         "a frame's records make no sense");
    sq_record_facts facts = describe(&record);
    facts.list = (const int64_t *)(const void *)list->data;
    facts.list_size = list->size / sizeof(int64_t);
    return SQ_TELL(source, record, &facts);
}

static sq_status tell_frame(sq_walk *walk, sq_frame *frame)
{
    sq_source *source = walk->log->source;
    sq_segment_head head;
    sq_frame_facts facts = {
        .file = walk->scanner->file.name.text,
        .offset = frame->position - walk->segment,
        .position = frame->position,
        .size = frame->end - frame->position,
        .synced = frame->synced,
        .payloads = sq_frame_payloads_left(frame),
        .epoch = walk->epoch,
    };
    SQ_TRY(SQ_TELL(source, frame, &facts));
    if (sq_frame_segment_head(frame, &head)) {
        sq_record_facts record = {SQ_RECORD_SEGMENT,
                                  .fields = {head.version, (int64_t)head.capacity}};
        return SQ_TELL(source, record, &record);
    }
    while (!sq_parser_done(&frame->records))
        SQ_TRY(tell_record(walk, frame));
    return SQ_OK;
}

static sq_status tell_gap(sq_walk *walk, sq_gap gap)
{
    bool replayed = gap.from >= walk->log->root->position;
    if (gap.cause == SQ_GAP_RECLAIMED)
        return SQ_OK;
    return sq_report_gap(walk->log, &gap, replayed ? SQ_HARM_HISTORY : SQ_HARM_NONE);
}

static sq_status list_frames(sq_survey *survey)
{
    sq_buffer list = {0};
    sq_walk walk = {&survey->log, "log", tell_frame, tell_gap, .context = &list};
    SQ_TRY(sq_survey_index(survey));
    SQ_TRY(sq_report_holes(&survey->holes, &survey->salvage, &survey->source));
    sq_status status = sq_walk_log(&walk, 0, survey->root.position);
    if (status == SQ_OK)
        status = sq_walk_log(&walk, survey->root.position, survey->log.end);
    sq_buffer_free(&list);
    return status;
}

sq_status sq_inspect_frames(const sq_inspector *inspector, sq_call *call)
{
    return sq_survey_run(inspector, SQ_FOR_FRAMES, list_frames, call);
}
