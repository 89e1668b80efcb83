/* Whether the figures in the index agree with its entries. */
#include <inttypes.h>

#include "inspect/survey.h"

static sq_finding miscount(uint64_t queue)
{
    return (sq_finding){.harm = SQ_HARM_STRUCTURE, .file = SQ_INDEX_FILE, .queue = queue};
}

static bool shelf_has_holes(const sq_survey *survey, const sq_known_queue *queue)
{
    sq_query shelf = sq_query_shelf(queue->shelf, SQ_MARK_ANY);
    return sq_holes_touch(survey, shelf.from, shelf.to);
}

static sq_status check_queue(sq_survey *survey, const sq_known_queue *queue)
{
    bool knowable = !queue->gone && !shelf_has_holes(survey, queue) &&
                    !sq_in_hole(survey, sq_key_of(SQ_KIND_QUEUE, 0, queue->id));
    if (!knowable || (queue->messages == queue->stated.messages &&
                      queue->body_bytes == queue->stated.body_bytes))
        return SQ_OK;
    return sq_report(&survey->source, miscount(queue->id),
                     "a queue counts %" PRIu64 " messages of %" PRIu64
                     " bytes, but has entries for %" PRIu64 " of %" PRIu64 " bytes",
                     queue->stated.messages, queue->stated.body_bytes, queue->messages,
                     queue->body_bytes);
}

static sq_status check_shared(sq_survey *survey)
{
    for (uint64_t address = 0;; address++) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_next(&survey->ledger, SQ_TABLE_SHARED, &address, &note, &found));
        if (!found)
            return SQ_OK;
        if (note.shared.stated != note.shared.counted)
            SQ_TRY(sq_report(&survey->source, miscount(0),
                             "the shared body at address %" PRIu64 " counts %" PRIu64
                             " references, but has %" PRIu64,
                             address, note.shared.stated, note.shared.counted));
    }
}

static sq_status check_segment(sq_survey *survey, const sq_segment *segment)
{
    if (segment->live_payloads == 0 && segment->live_bytes == 0)
        return SQ_OK;
    return sq_report(&survey->source, miscount(0),
                     "the live figures of %s are off by %" PRId64 " bodies and %" PRId64 " bytes",
                     sq_segment_name(segment->start).text, (int64_t)segment->live_payloads,
                     (int64_t)segment->live_bytes);
}

sq_status sq_check_counts(sq_survey *survey)
{
    for (size_t i = 0; i < survey->ledger.queue_count; i++)
        SQ_TRY(check_queue(survey, &survey->ledger.queues[i]));
    if (sq_holes_touch(survey, sq_key_of(SQ_KIND_SHARED, 0, 0), SQ_END_KEY))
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

sq_status sq_count_messages(sq_survey *survey)
{
    sq_ledger *ledger = &survey->ledger;
    sq_query query = sq_query_messages();
    for (size_t i = 0; i < ledger->queue_count; i++)
        ledger->queues[i].messages = ledger->queues[i].body_bytes = ledger->queues[i].unproven = 0;
    for (uint64_t done = 0;; done++) {
        sq_item *message;
        SQ_TRY(sq_source_progress(&survey->source, "counting", done, ledger->message_count));
        SQ_TRY(sq_ledger_next(ledger, &query, &message));
        if (!message)
            return SQ_OK;
        sq_known_queue *queue = sq_ledger_home(ledger, message);
        if (queue) {
            queue->messages++;
            queue->unproven += is_unproven(survey, message);
            queue->body_bytes += message->entry.body_size;
        }
    }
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
                         "older messages may have been repacked into this or a later gap, and the "
                         "index has lost count of them");
    return sq_report(&survey->source, finding,
                     "older messages may have been repacked into this or a later gap; the queue's "
                     "count leaves room for up to %" PRIu64,
                     most);
}

/* Each removed message that has come back hides the loss of another from the count. */
static sq_status check_rebuilt_queue(sq_survey *survey, sq_known_queue *queue)
{
    uint64_t stated = queue->stated.messages, found = queue->messages;
    uint64_t surplus = found - sq_min(found, stated);
    if (found >= stated) {
        queue->revived = (int64_t)surplus;
    } else {
        sq_finding finding = miscount(queue->id);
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
    SQ_TRY(sq_count_messages(survey));
    for (size_t i = 0; i < survey->ledger.queue_count; i++) {
        sq_known_queue *queue = &survey->ledger.queues[i];
        if (queue->indexed && shelf_has_holes(survey, queue))
            SQ_TRY(check_rebuilt_queue(survey, queue));
    }
    bool uncounted =
        sq_kind_has_holes(survey, SQ_KIND_QUEUE) && sq_kind_has_holes(survey, SQ_KIND_ENTRY);
    return uncounted && survey->lost_copies.to > 0 ? report_lost_copies(survey, 0, 0) : SQ_OK;
}
