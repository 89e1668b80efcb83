#include "state/live_records.h"

#include "state/references.h"

sq_status sq_live_records_open(sq_live_records *walk, sq_state *state, const sq_segment *segment,
                               sq_call *call)
{
    *walk = (sq_live_records){.end = segment->start + segment->size, .frame.end = segment->start};
    return sq_scanner_open(&walk->scanner, state->log.disk, segment->start, state->log.salt,
                           SQ_ANY_EPOCH, SQ_DAMAGE, call);
}

void sq_live_records_close(sq_live_records *walk)
{
    sq_scanner_close(&walk->scanner);
}

static sq_status next_frame(sq_live_records *walk, sq_call *call)
{
    uint64_t position = walk->frame.end;
    bool paused = !sq_scanner_has_frame(&walk->scanner, position) && sq_pause(call);
    sq_status status =
        sq_scanner_expect_frame(&walk->scanner, position, walk->end, &walk->frame, call);
    sq_resume(call, paused);
    SQ_TRY(status);
    if (sq_frame_payloads_left(&walk->frame) == 0)
        walk->frame.records.at = walk->frame.records.end;
    return SQ_OK;
}

static sq_status check_parsed(const sq_live_records *walk, sq_call *call)
{
    if (!walk->frame.records.failed)
        return SQ_OK;
    return SQ_FAIL_DAMAGE(call, walk->scanner.file.name.text,
                          walk->frame.position - walk->scanner.start,
                          "a frame's records make no sense");
}

static sq_status next_run(sq_live_records *walk, sq_call *call)
{
    sq_run run;
    walk->is_among_runs = sq_get_run(&walk->frame.records, &run);
    return check_parsed(walk, call);
}

static sq_status next_record(sq_live_records *walk, sq_call *call)
{
    sq_parser *parser = &walk->frame.records;
    sq_record record = {0};
    sq_get_record(&walk->frame, &record);
    walk->owner = record;
    walk->addressed_in_place = false;
    if (record.type == SQ_RECORD_PUBLISH && record.publish.target_count == 1) {
        sq_target target = sq_get_target(parser, &record.publish);
        walk->owner = (sq_record){SQ_RECORD_COMPACT_OWNED,
                                  target.queue,
                                  {.message = {record.publish.first_id, 1, target.lane}}};
    } else if (record.type == SQ_RECORD_SPILL && record.object == 0) {
        walk->owner = (sq_record){.type = SQ_RECORD_COMPACT_SHARED,
                                  .object = SQ_ADDRESSES_BY_ID + record.message.first};
    } else if (record.type == SQ_RECORD_SPILL) {
        walk->owner.type = SQ_RECORD_COMPACT_OWNED;
    } else if (sq_record_has_targets(&record)) {
        walk->addressed_in_place = true;
        bool paused = record.publish.target_count > SQ_TURN && sq_pause(call);
        sq_skip_record_list(parser, &record);
        sq_resume(call, paused);
    }
    walk->is_among_runs = sq_record_has_runs(&record);
    SQ_TRY(check_parsed(walk, call));
    walk->left = sq_record_payloads(&record);
    return SQ_OK;
}

static sq_status is_live_and_shared(sq_state *state, uint64_t address, uint64_t position,
                                    bool *live, sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_references_get_shared(state, address, &item, call));
    *live = item && item->shared.location == position;
    if (*live)
        sq_tree_claim(&state->tree, &state->shared_cursor);
    return SQ_OK;
}

/* A payload whose one owner is gone may have been dead-lettered, and then `record` is changed. */
static sq_status is_live(sq_live_records *walk, sq_state *state, sq_record *record,
                         uint64_t position, bool *live, sq_call *call)
{
    if (record->type == SQ_RECORD_COMPACT_OWNED) {
        const sq_queue_state *queue = sq_queues_find(&state->queues, record->object);
        sq_run message = record->message;
        sq_item *item = NULL;
        if (queue)
            SQ_TRY(sq_tree_get(&state->tree, &walk->cursor,
                               sq_entry_key(queue->generation, message.lane, message.first), &item,
                               call));
        *live = item && item->entry.address == position && !(item->flags & SQ_FLAG_SHARED);
        if (*live) {
            sq_tree_claim(&state->tree, &walk->cursor);
            return SQ_OK;
        }
        record->type = SQ_RECORD_COMPACT_SHARED;
        record->object = SQ_ADDRESSES_BY_ID + message.first;
    }
    return is_live_and_shared(state, record->object, position, live, call);
}

sq_status sq_live_records_step(sq_live_records *walk, sq_state *state, bool *found,
                               sq_extent *payload, sq_record *record, sq_call *call)
{
    *found = false;
    if (walk->is_among_runs)
        return next_run(walk, call);
    if (walk->left == 0)
        return sq_parser_done(&walk->frame.records) ? next_frame(walk, call)
                                                    : next_record(walk, call);
    sq_frame frame = walk->frame;
    uint64_t address = sq_frame_next_address(&frame);
    *payload = sq_frame_take_payload(&frame);
    *record = walk->addressed_in_place
                  ? (sq_record){.type = SQ_RECORD_COMPACT_SHARED, .object = address}
                  : walk->owner;
    SQ_TRY(is_live(walk, state, record, payload->position, found, call));
    walk->frame = frame;
    walk->left--;
    walk->owner.message.first += !walk->addressed_in_place;
    return SQ_OK;
}
