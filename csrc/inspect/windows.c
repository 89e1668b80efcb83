#include "inspect/windows.h"

#include "state/coalescing.h"
#include "state/seen_keys.h"

/* The `minor` of a window's item, unless another had taken that. */
static uint64_t start_of(const sq_digest *digest)
{
    return sq_key_slot(0, digest);
}

/* Notes are never removed, so it takes the next free number. None is UINT64_MAX. */
static sq_status put_window(sq_survey *survey, uint64_t queue, sq_seen_value window)
{
    uint64_t table = SQ_TABLES_WINDOWS + queue;
    for (uint64_t place = start_of(&window.digest) % UINT64_MAX;;
         place = (place + 1) % UINT64_MAX) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_get(&survey->salvage, table, place, &note, &found));
        if (!found || memcmp(&note.window.digest, &window.digest, sizeof window.digest) == 0)
            return sq_note_put(&survey->salvage, table, place, &(sq_note){.window = window});
    }
}

sq_status sq_take_window(sq_survey *survey, const sq_item *item)
{
    uint64_t queue = sq_owner_of(item->key);
    if (queue >= survey->root.next_object ||
        (start_of(&item->seen.digest) ^ item->key.minor) > SQ_BUCKET_MASK ||
        item->seen.until > 2 * SQ_MAX_TIME || item->seen.epoch > survey->root.epoch) {
        sq_finding finding = {SQ_HARM_WINDOWS, SQ_INDEX_FILE, .queue = queue};
        return sq_report(&survey->source, finding,
                         "the record of a deduplication window makes no sense");
    }
    return item->seen.epoch == 0 ? put_window(survey, queue, item->seen) : SQ_OK;
}

sq_status sq_replay_window(sq_survey *survey, const sq_record *record, bool early)
{
    sq_query bucket =
        sq_query_bucket(sq_key_of(SQ_KIND_SEEN, record->object, start_of(&record->digest)));
    bool is_hidden = (survey->holes.marks & SQ_MARK_TIMED) &&
                     sq_holes_touch(&survey->holes, bucket.from, bucket.to);
    sq_known_queue *queue;
    if (record->is_transient || (early && !is_hidden))
        return SQ_OK;
    SQ_TRY(sq_survey_queue(survey, record->object, &queue));
    return put_window(survey, queue->id, (sq_seen_value){record->digest, .until = record->until});
}

static sq_status tell_those_of(sq_survey *survey, uint64_t queue)
{
    for (uint64_t start = 0;; start++) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_next(&survey->salvage, SQ_TABLES_WINDOWS + queue, &start, &note, &found));
        if (!found)
            return SQ_OK;
        sq_window_facts facts = {queue, note.window.digest, note.window.until};
        SQ_TRY(sq_source_progress(&survey->source, "windows", 0, 0));
        SQ_TRY(SQ_TELL(&survey->source, window, &facts));
    }
}

static sq_status report_hole(sq_survey *survey, const sq_hole *hole)
{
    sq_finding finding = {.harm = SQ_HARM_WINDOWS, .file = SQ_INDEX_FILE};
    if (hole->page != SQ_NO_PAGE) {
        finding.offset = (uint64_t)hole->page * SQ_PAGE_SIZE;
        finding.size = SQ_PAGE_SIZE;
    }
    if (hole->low.major == hole->high.major)
        finding.queue = sq_owner_of(hole->low);
    return sq_report(&survey->source, finding,
                     "the damage may hide deduplication windows that the log no longer has");
}

/* Those of a queue that is not known, nor known to be gone. */
static sq_status report_homeless(sq_survey *survey)
{
    sq_query rest = sq_query_between((sq_key){SQ_TABLES_WINDOWS, 0}, (sq_key){SQ_TABLES_OUTBOX, 0},
                                     SQ_MARK_ANY);
    for (;;) {
        sq_item *note;
        SQ_TRY(sq_salvage_index_next(&survey->salvage, &rest, &note));
        if (!note)
            return SQ_OK;
        uint64_t queue = note->key.major - SQ_TABLES_WINDOWS;
        rest.from = (sq_key){note->key.major + 1, 0};
        if (!sq_salvage_index_queue(&survey->salvage, queue) &&
            sq_in_hole(&survey->holes, sq_key_of(SQ_KIND_QUEUE, 0, queue)))
            SQ_TRY(sq_report(
                &survey->source, (sq_finding){.harm = SQ_HARM_WINDOWS, .file = SQ_INDEX_FILE},
                "some deduplication windows are of a queue that is lost, unless it was deleted"));
    }
}

sq_status sq_tell_windows(sq_survey *survey)
{
    for (size_t i = 0; i < survey->salvage.queue_count; i++)
        if (!survey->salvage.queues[i].gone)
            SQ_TRY(tell_those_of(survey, survey->salvage.queues[i].id));
    if (!survey->lacks_early_log)
        return SQ_OK;
    for (size_t i = 0; i < survey->holes.count; i++)
        if (survey->holes.items[i].marks & SQ_MARK_TIMED)
            SQ_TRY(report_hole(survey, &survey->holes.items[i]));
    return report_homeless(survey);
}
