#include "inspect/counts.h"

#include <inttypes.h>

#include "inspect/lanes.h"

static sq_status check_queue(sq_survey *survey, const sq_known_queue *queue)
{
    const sq_queue_value *stated = &queue->stated, *found = &queue->found;
    if (!sq_is_countable(&survey->holes, queue))
        return SQ_OK;
    if (found->messages != stated->messages || found->body_bytes != stated->body_bytes)
        SQ_TRY(sq_report(&survey->source, sq_miscount(queue->id),
                         "a queue counts %" PRIu64 " messages of %" PRIu64
                         " bytes, but has entries for %" PRIu64 " of %" PRIu64 " bytes",
                         stated->messages, stated->body_bytes, found->messages, found->body_bytes));
    if (found->dying == stated->dying && found->delayed == stated->delayed)
        return SQ_OK;
    return sq_report(&survey->source, sq_miscount(queue->id),
                     "a queue counts %" PRIu64 " dying and %" PRIu64
                     " delayed messages, but has entries for %" PRIu64 " and %" PRIu64,
                     stated->dying, stated->delayed, found->dying, found->delayed);
}

static sq_status check_shared(sq_survey *survey)
{
    for (uint64_t address = 0;; address++) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_next(&survey->salvage, SQ_TABLE_SHARED, &address, &note, &found));
        if (!found)
            return SQ_OK;
        if (note.shared.stated != note.shared.counted)
            SQ_TRY(sq_report(&survey->source, sq_miscount(0),
                             "the shared body at address %" PRIu64 " counts %" PRIu64
                             " references, but has %" PRIu64,
                             address, note.shared.stated, note.shared.counted));
    }
}

static sq_status check_segment(sq_survey *survey, const sq_segment *segment)
{
    if (segment->live_payloads == 0 && segment->live_bytes == 0)
        return SQ_OK;
    return sq_report(&survey->source, sq_miscount(0),
                     "the live figures of %s are off by %" PRId64 " bodies and %" PRId64 " bytes",
                     sq_segment_name(segment->start).text, (int64_t)segment->live_payloads,
                     (int64_t)segment->live_bytes);
}

sq_status sq_check_counts(sq_survey *survey)
{
    for (size_t i = 0; i < survey->salvage.queue_count; i++) {
        SQ_TRY(check_queue(survey, &survey->salvage.queues[i]));
        SQ_TRY(sq_check_outbox(&survey->outbox, &survey->salvage.queues[i]));
    }
    SQ_TRY(sq_check_lanes(&survey->salvage, &survey->holes, &survey->source));
    SQ_TRY(sq_check_keys(&survey->keys));
    if (sq_holes_hide_references(&survey->holes))
        return SQ_OK;
    SQ_TRY(check_shared(survey));
    for (size_t i = 0; i < survey->segments.count; i++)
        SQ_TRY(check_segment(survey, &survey->segments.items[i]));
    return SQ_OK;
}

/* Its removal may lie in a gap. One with only a payload may also have been transient. */
static bool is_unproven(const sq_survey *survey, sq_item *message)
{
    return (message->flags & SQ_NOTE_REBUILT) &&
           ((message->flags & SQ_NOTE_BARE) || *sq_placed_at(message) < survey->missing_until);
}

/* The entry that a rebuilt message stands for held references too. */
static sq_status count_references(sq_survey *survey, sq_item *message)
{
    sq_shared_note shared;
    sq_note history;
    bool found = false;
    if (!(message->flags & SQ_NOTE_REBUILT))
        return SQ_OK;
    if (message->flags & SQ_FLAG_SHARED)
        SQ_TRY(sq_count_reference(&survey->salvage, message->entry.address, false, &shared));
    if (message->flags & SQ_NOTE_LETTER)
        SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_HISTORIES, sq_message_id(message->key),
                           &history, &found));
    return found ? sq_count_reference(&survey->salvage, history.address, true, &shared) : SQ_OK;
}

/* Only a dead letter can have the payload of a message with a lower id. */
static sq_status note_twin(sq_survey *survey, sq_item *message)
{
    if (!(message->flags & SQ_FLAG_SHARED) || !(message->flags & SQ_NOTE_LETTER))
        return SQ_OK;
    survey->has_twins = true;
    return sq_note_put(&survey->salvage, SQ_TABLE_TWINS, message->entry.address,
                       &(sq_note){.twins.last = sq_message_id(message->key)});
}

static sq_status count_and_visit(sq_survey *survey, sq_status (*visit)(sq_survey *, sq_item *))
{
    sq_salvage_index *salvage = &survey->salvage;
    sq_query query = sq_query_messages();
    for (size_t i = 0; i < salvage->queue_count; i++) {
        salvage->queues[i].found = (sq_queue_value){0};
        salvage->queues[i].unproven = 0;
    }
    for (uint64_t done = 0;; done++) {
        sq_item *found;
        SQ_TRY(sq_source_progress(&survey->source, "counting", done, salvage->message_count));
        SQ_TRY(sq_salvage_index_next(salvage, &query, &found));
        if (!found)
            return SQ_OK;
        sq_item message = *found;
        sq_known_queue *queue = sq_salvage_index_home(salvage, &message);
        if (!queue)
            continue;
        sq_count_in(&queue->found, sq_standing_of(&message)->mark, message.entry.body_size);
        queue->has_wide_lanes |= sq_standing_of(&message)->is_wide;
        queue->unproven += is_unproven(survey, &message);
        SQ_TRY(visit(survey, &message));
    }
}

sq_status sq_count_messages(sq_survey *survey)
{
    return count_and_visit(survey, note_twin);
}

/* `most` is 0 if nothing bounds it. */
static sq_status report_lost_copies(sq_survey *survey, uint64_t queue, uint64_t most)
{
    const sq_gap *gap = &survey->lost_copies;
    sq_name name = sq_segment_name(gap->segment);
    sq_finding finding = {.harm = SQ_HARM_MESSAGES,
                          .file = name.text,
                          .offset = gap->from - gap->segment,
                          .size = gap->to - gap->from,
                          .queue = queue};
    if (most == 0)
        return sq_report(&survey->source, finding,
                         "older messages may have been compacted into this or a later gap, and the "
                         "index has lost count of them");
    return sq_report(&survey->source, finding,
                     "older messages may have been compacted into this or a later gap; the queue's "
                     "count leaves room for up to %" PRIu64,
                     most);
}

/* Each removed message that has come back hides the loss of another from the count. */
static sq_status check_rebuilt_queue(sq_survey *survey, sq_known_queue *queue)
{
    uint64_t stated = sq_total_of(&queue->stated), found = sq_total_of(&queue->found);
    uint64_t surplus = found - sq_min(found, stated);
    if (found >= stated) {
        queue->revived = (int64_t)surplus;
    } else {
        sq_finding finding = sq_miscount(queue->id);
        finding.harm = SQ_HARM_MESSAGES;
        finding.count = stated - found;
        SQ_TRY(sq_report(&survey->source, finding,
                         "the queue counted messages that neither the index nor the log names"));
    }
    if (survey->lost_copies.to == 0 || queue->unproven <= surplus)
        return SQ_OK;
    return report_lost_copies(survey, queue->id, queue->unproven - surplus);
}

sq_status sq_check_rebuilt(sq_survey *survey)
{
    SQ_TRY(count_and_visit(survey, count_references));
    for (size_t i = 0; i < survey->salvage.queue_count; i++) {
        sq_known_queue *queue = &survey->salvage.queues[i];
        if (queue->indexed && sq_generation_has_holes(&survey->holes, queue))
            SQ_TRY(check_rebuilt_queue(survey, queue));
    }
    bool uncounted = sq_kind_has_holes(&survey->holes, SQ_KIND_QUEUE) &&
                     sq_kind_has_holes(&survey->holes, SQ_KIND_ENTRY);
    if (uncounted && survey->lost_copies.to > 0)
        return report_lost_copies(survey, 0, 0);
    if (!uncounted || !survey->met_reclaimed || !sq_kind_has_holes(&survey->holes, SQ_KIND_SHARED))
        return SQ_OK;
    /* The record of a move does not hold the body, so it may be reclaimed while that stays. */
    return sq_report(&survey->source, (sq_finding){.harm = SQ_HARM_MESSAGES, .file = SQ_INDEX_FILE},
                     "dead letters may have been moved in a part of the log that has been "
                     "reclaimed, and the index has lost count of them");
}
