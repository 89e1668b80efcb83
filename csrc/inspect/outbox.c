#include "inspect/outbox.h"

#include <inttypes.h>

#include "inspect/walk.h"

static uint64_t table_of(uint64_t queue)
{
    return SQ_TABLES_OUTBOX + queue % SQ_MAX_WIDE;
}

static sq_status put_outbox_entry(sq_outbox_survey *outbox, uint64_t queue, sq_run run,
                                  uint64_t number, bool logged)
{
    outbox->numbered = sq_max(outbox->numbered, number);
    return sq_note_put(outbox->salvage, table_of(queue), run.first + run.count - 1,
                       &(sq_note){.outbox_entry = {run.first, number, run.lane, logged}});
}

/* Runs are the same or else apart. One that is not found has a `number` of 0. */
static sq_status find_outbox_entry(sq_outbox_survey *outbox, uint64_t queue, int32_t lane,
                                   uint64_t id, sq_outbox_entry_note *found_entry)
{
    uint64_t last = id;
    sq_note note;
    bool found;
    SQ_TRY(sq_note_next(outbox->salvage, table_of(queue), &last, &note, &found));
    found = note.outbox_entry.first_id <= id && note.outbox_entry.lane == lane;
    *found_entry = found ? note.outbox_entry : (sq_outbox_entry_note){0};
    return SQ_OK;
}

/* ---- From the index ---- */

sq_status sq_take_outbox_entry(sq_outbox_survey *outbox, const sq_item *item)
{
    const sq_outbox_entry_value *value = &item->outbox_entry;
    if (value->lane != (int32_t)value->lane || value->first > SQ_MAX_ID ||
        value->count - 1 >= SQ_MAX_ID)
        return sq_report_nonsense(outbox->source, "a run of dead letters");
    /* Format 1 has them in order, and later ones by queue. */
    uint64_t number =
        outbox->root->version == 1 ? outbox->numbered : item->key.minor % SQ_MIGRATED_OUTBOX;
    return put_outbox_entry(outbox, value->queue,
                            (sq_run){value->first, value->count, (int32_t)value->lane}, number + 1,
                            false);
}

sq_status sq_count_outbox_entry(sq_outbox_survey *outbox, sq_known_queue *queue,
                                const sq_item *entry)
{
    sq_outbox_entry_note note;
    SQ_TRY(find_outbox_entry(outbox, queue->id, sq_lane_of(entry->key), entry->key.minor, &note));
    queue->not_in_outbox += note.number == 0;
    outbox->incomplete |= note.number == 0;
    return SQ_OK;
}

sq_status sq_check_outbox(sq_outbox_survey *outbox, const sq_known_queue *queue)
{
    if (queue->not_in_outbox == 0 || !queue->indexed ||
        sq_kind_has_holes(outbox->holes, SQ_KIND_OUTBOX))
        return SQ_OK;
    return sq_report(outbox->source, sq_miscount(queue->id),
                     "no outbox entry names %" PRIu64
                     " dying messages, so they would never be moved",
                     queue->not_in_outbox);
}

/* ---- From the log ---- */

static sq_status note_deaths(void *context, const sq_record *record, sq_frame frame)
{
    sq_outbox_survey *outbox = context;
    const sq_publish *publish = &record->publish;
    sq_parser *list = &frame.records;
    for (sq_run run; record->type == SQ_RECORD_DEAD_LETTER && sq_get_run(list, &run);)
        SQ_TRY(put_outbox_entry(outbox, record->object, run, outbox->numbered + 1, true));
    if (record->type != SQ_RECORD_PUBLISH && record->type != SQ_RECORD_MOVE)
        return SQ_OK;
    for (uint64_t i = 0; i < publish->target_count && !list->failed; i++) {
        sq_target target = sq_get_target(list, publish);
        sq_run run = {publish->first_id, publish->count, target.lane};
        if (target.dying && run.count > 0 && !list->failed)
            SQ_TRY(put_outbox_entry(outbox, target.queue, run, outbox->numbered + 1, true));
    }
    return SQ_OK;
}

sq_status sq_survey_deaths(sq_outbox_survey *outbox, sq_log_map *log)
{
    bool any = false;
    for (size_t i = 0; i < outbox->salvage->queue_count; i++)
        any |= outbox->salvage->queues[i].found.dying > 0;
    outbox->incomplete |= sq_kind_has_holes(outbox->holes, SQ_KIND_OUTBOX);
    uint64_t from = outbox->incomplete ? 0 : log->root->position;
    return any ? sq_walk_records(log, "deaths", from, log->end,
                                 (sq_record_visitor){note_deaths, outbox})
               : SQ_OK;
}

/* If outbox entries are lost, the log numbers all the deaths that it still has, and the others
 * come before those. */
sq_status sq_find_death(sq_outbox_survey *outbox, uint64_t id, sq_placement *placement)
{
    sq_outbox_entry_note note;
    SQ_TRY(find_outbox_entry(outbox, placement->queue, placement->lane, id, &note));
    placement->death_order = note.number;
    placement->order_lost = note.number == 0 || (outbox->incomplete && !note.logged);
    return SQ_OK;
}
