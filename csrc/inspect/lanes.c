/* The items that speak of a queue's entries by lane: the counts of priorities, and tickets. */
#include <inttypes.h>

#include "inspect/survey.h"

sq_status sq_take_lane(sq_survey *survey, const sq_item *item)
{
    sq_known_queue *queue = sq_ledger_queue(&survey->ledger, sq_owner_of(item->key));
    if (item->key.minor - 1 >= UINT8_MAX)
        return sq_report_nonsense(survey, "a priority");
    if (!queue)
        return SQ_OK;
    queue->has_lanes = true;
    return sq_note_put(&survey->ledger, SQ_TABLE_LANES,
                       sq_lane_number(queue->id, (uint8_t)item->key.minor),
                       &(sq_note){.lane.stated = item->lane.messages});
}

sq_status sq_take_ticket(sq_survey *survey, const sq_item *item)
{
    const sq_ticket_value *ticket = &item->ticket;
    if (ticket->lane > UINT8_MAX || ticket->first > SQ_MAX_ID || ticket->count - 1 >= SQ_MAX_ID)
        return sq_report_nonsense(survey, "a run of dead letters");
    return sq_note_put(&survey->ledger,
                       SQ_TABLES_TICKETS + sq_lane_number(ticket->queue, (uint8_t)ticket->lane),
                       ticket->first + ticket->count - 1, &(sq_note){.first_id = ticket->first});
}

sq_status sq_count_in_lane(sq_survey *survey, sq_known_queue *queue, const sq_item *entry)
{
    sq_ledger *ledger = &survey->ledger;
    uint64_t lane = sq_lane_number(queue->id, sq_lane_of(entry->key));
    sq_note note;
    bool found;
    if (entry->reopened_mark == SQ_MARK_DYING) {
        /* A message is doomed only once, so the runs of tickets do not overlap. */
        uint64_t last = entry->key.minor;
        SQ_TRY(sq_note_next(ledger, SQ_TABLES_TICKETS + lane, &last, &note, &found));
        queue->unticketed += !found || note.first_id > entry->key.minor;
    }
    if (entry->reopened_mark != SQ_MARK_READY || sq_lane_of(entry->key) == 0)
        return SQ_OK;
    SQ_TRY(sq_note_get(ledger, SQ_TABLE_LANES, lane, &note, &found));
    note.lane.counted++;
    return sq_note_put(ledger, SQ_TABLE_LANES, lane, &note);
}

static sq_status check_lane(sq_survey *survey, uint64_t number, const sq_note *note)
{
    const sq_known_queue *queue = sq_ledger_queue(&survey->ledger, number >> 8);
    uint8_t lane = (uint8_t)number;
    if (!queue || note->lane.stated == note->lane.counted || !sq_is_countable(survey, queue) ||
        sq_in_hole(survey, sq_key_of(SQ_KIND_LANE, queue->id, lane)))
        return SQ_OK;
    return sq_report(&survey->source, sq_miscount(queue->id),
                     "a queue counts %" PRIu64
                     " messages of priority %u, but has entries for %" PRIu64,
                     note->lane.stated, lane, note->lane.counted);
}

static sq_status check_tickets(sq_survey *survey, const sq_known_queue *queue)
{
    if (queue->unticketed == 0 || !queue->indexed || sq_kind_has_holes(survey, SQ_KIND_TICKET))
        return SQ_OK;
    return sq_report(&survey->source, sq_miscount(queue->id),
                     "no ticket names %" PRIu64 " dying messages, so they would never be moved",
                     queue->unticketed);
}

sq_status sq_check_lanes(sq_survey *survey)
{
    for (size_t i = 0; i < survey->ledger.queue_count; i++)
        SQ_TRY(check_tickets(survey, &survey->ledger.queues[i]));
    for (uint64_t number = 0;; number++) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_next(&survey->ledger, SQ_TABLE_LANES, &number, &note, &found));
        if (!found)
            return SQ_OK;
        SQ_TRY(check_lane(survey, number, &note));
    }
}
