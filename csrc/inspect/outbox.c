/* The order in which messages died: that of the index's outbox entries, and then of the log's
 * records. */
#include <inttypes.h>

#include "inspect/survey.h"

static uint64_t table_of(uint64_t queue, uint8_t lane)
{
    return SQ_TABLES_OUTBOX + sq_lane_number(queue, lane);
}

static sq_status put_outbox_entry(sq_survey *survey, uint64_t queue, sq_run run, bool logged)
{
    return sq_note_put(&survey->ledger, table_of(queue, run.lane), run.first + run.count - 1,
                       &(sq_note){.outbox_entry = {run.first, ++survey->outbox, logged}});
}

/* Runs are the same or else apart. One that is not found has a `number` of 0. */
static sq_status find_outbox_entry(sq_survey *survey, uint64_t queue, uint8_t lane, uint64_t id,
                                   sq_outbox_entry_note *outbox_entry)
{
    uint64_t last = id;
    sq_note note;
    bool found;
    SQ_TRY(sq_note_next(&survey->ledger, table_of(queue, lane), &last, &note, &found));
    *outbox_entry =
        note.outbox_entry.first_id <= id ? note.outbox_entry : (sq_outbox_entry_note){0};
    return SQ_OK;
}

/* ---- From the index ---- */

sq_status sq_take_outbox_entry(sq_survey *survey, const sq_item *item)
{
    const sq_outbox_entry_value *outbox_entry = &item->outbox_entry;
    if (outbox_entry->lane > UINT8_MAX || outbox_entry->first > SQ_MAX_ID ||
        outbox_entry->count - 1 >= SQ_MAX_ID)
        return sq_report_nonsense(survey, "a run of dead letters");
    return put_outbox_entry(
        survey, outbox_entry->queue,
        (sq_run){outbox_entry->first, outbox_entry->count, (uint8_t)outbox_entry->lane}, false);
}

sq_status sq_count_outbox_entry(sq_survey *survey, sq_known_queue *queue, const sq_item *entry)
{
    sq_outbox_entry_note outbox_entry;
    SQ_TRY(find_outbox_entry(survey, queue->id, sq_lane_of(entry->key), entry->key.minor,
                             &outbox_entry));
    queue->not_in_outbox += outbox_entry.number == 0;
    survey->lacks_outbox |= outbox_entry.number == 0;
    return SQ_OK;
}

sq_status sq_check_outbox(sq_survey *survey, const sq_known_queue *queue)
{
    if (queue->not_in_outbox == 0 || !queue->indexed || sq_kind_has_holes(survey, SQ_KIND_OUTBOX))
        return SQ_OK;
    return sq_report(&survey->source, sq_miscount(queue->id),
                     "no outbox entry names %" PRIu64
                     " dying messages, so they would never be moved",
                     queue->not_in_outbox);
}

/* ---- From the log ---- */

static sq_status note_deaths(sq_survey *survey, const sq_record *record, sq_frame frame)
{
    const sq_publish *publish = &record->publish;
    sq_parser *list = &frame.records;
    for (sq_run run; record->type == SQ_RECORD_DEAD_LETTER && sq_get_run(list, &run);)
        SQ_TRY(put_outbox_entry(survey, record->object, run, true));
    if (record->type != SQ_RECORD_PUBLISH && record->type != SQ_RECORD_MOVE)
        return SQ_OK;
    for (uint64_t i = 0; i < publish->target_count && !list->failed; i++) {
        sq_target target = sq_get_target(list, publish);
        sq_run run = {publish->first_id, publish->count, target.lane};
        if (target.dying && run.count > 0 && !list->failed)
            SQ_TRY(put_outbox_entry(survey, target.queue, run, true));
    }
    return SQ_OK;
}

sq_status sq_survey_deaths(sq_survey *survey)
{
    bool any = false;
    for (size_t i = 0; i < survey->ledger.queue_count; i++)
        any |= survey->ledger.queues[i].found.dying > 0;
    survey->lacks_outbox |= sq_kind_has_holes(survey, SQ_KIND_OUTBOX);
    uint64_t from = survey->lacks_outbox ? 0 : survey->root.position;
    return any ? sq_walk_records(survey, "deaths", from, survey->end, note_deaths) : SQ_OK;
}

/* Where outbox entries are lost the log numbers all that it still has, and the others come before.
 */
sq_status sq_find_death(sq_survey *survey, uint64_t id, sq_placement *placement)
{
    sq_outbox_entry_note outbox_entry;
    SQ_TRY(find_outbox_entry(survey, placement->queue, placement->lane, id, &outbox_entry));
    placement->death_order = outbox_entry.number;
    placement->order_lost =
        outbox_entry.number == 0 || (survey->lacks_outbox && !outbox_entry.logged);
    return SQ_OK;
}
