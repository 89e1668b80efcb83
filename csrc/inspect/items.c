/* Takes the items of the index into the ledger. Their order puts the catalog before the entries. */
#include "inspect/survey.h"

sq_status sq_survey_queue(sq_survey *survey, uint64_t id, sq_known_queue **queue)
{
    *queue = sq_ledger_queue(&survey->ledger, id);
    if (*queue)
        return SQ_OK;
    SQ_TRY(sq_ledger_add_queue(&survey->ledger, id, queue));
    (*queue)->gone =
        id < survey->root.next_object && !sq_in_hole(survey, sq_key_of(SQ_KIND_QUEUE, 0, id));
    return SQ_OK;
}

static sq_status nonsense(sq_survey *survey, const char *what)
{
    return sq_report(&survey->source,
                     (sq_finding){.harm = SQ_HARM_STRUCTURE, .file = SQ_INDEX_FILE},
                     "the record of %s makes no sense", what);
}

static sq_status take_queue(sq_survey *survey, const sq_item *item)
{
    sq_known_queue *queue;
    if (item->key.minor >= survey->root.next_object ||
        item->queue.shelf >= survey->root.next_object)
        return nonsense(survey, "a queue");
    SQ_TRY(sq_survey_queue(survey, item->key.minor, &queue));
    queue->stated = item->queue;
    queue->shelf = item->queue.shelf;
    queue->indexed = true;
    queue->gone = false;
    return sq_note_shelf(survey, queue->shelf, queue->id);
}

static sq_status take_chunk(sq_survey *survey, const sq_item *item)
{
    sq_known_queue *queue;
    if (item->seq > SQ_MAX_DEFINITION)
        return nonsense(survey, "a definition");
    SQ_TRY(sq_survey_queue(survey, sq_owner_of(item->key), &queue));
    sq_buffer *bytes = &queue->definition;
    queue->definition_size = item->seq;
    if (bytes->size < item->seq && item->key.minor == bytes->size / SQ_CHUNK_SIZE)
        sq_put_bytes(bytes, item->chunk, sq_min(SQ_CHUNK_SIZE, item->seq - bytes->size));
    return bytes->failed ? SQ_FAIL_MEMORY(survey->call) : SQ_OK;
}

static sq_status take_segment(sq_survey *survey, const sq_item *item)
{
    const sq_segment *last = sq_segments_last(&survey->segments);
    uint64_t start = item->key.minor, size = item->segment.size, end = survey->root.position;
    if (size == 0 || start > end || size > end - start ||
        (last && start < last->start + last->size))
        return nonsense(survey, "a segment");
    SQ_TRY(sq_segments_reserve(&survey->segments, survey->call));
    sq_segments_add(&survey->segments, (sq_segment){
                                           .start = start,
                                           .size = size,
                                           .capacity = item->segment.capacity,
                                           .live_payloads = item->segment.live_payloads,
                                           .live_bytes = item->segment.live_bytes,
                                       });
    return SQ_OK;
}

static sq_status take_shared(sq_survey *survey, const sq_item *item)
{
    sq_note note = {.shared = {.payload.position = item->shared.location,
                               .stated = item->shared.references,
                               .indexed = true}};
    return sq_note_put(&survey->ledger, SQ_TABLE_SHARED, item->key.minor, &note);
}

static sq_status settle_catalog(sq_survey *survey)
{
    if (survey->catalog_settled)
        return SQ_OK;
    survey->catalog_settled = true;
    SQ_TRY(sq_survey_map_log(survey));
    bool lacking = sq_holes_touch(survey, SQ_FIRST_KEY, sq_key_of(SQ_KIND_SHARED, 0, 0));
    return lacking && survey->purpose != SQ_FOR_FRAMES ? sq_rebuild_queues(survey) : SQ_OK;
}

/* Takes the payload off the live figures of its segment, which should end at zero. */
static sq_status count_payload(sq_survey *survey, const sq_item *entry)
{
    uint64_t position = entry->entry.address;
    if (entry->flags & SQ_FLAG_SHARED) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_get(&survey->ledger, SQ_TABLE_SHARED, position, &note, &found));
        if (!found)
            note.shared.payload.position = position;
        note.shared.counted++;
        SQ_TRY(sq_note_put(&survey->ledger, SQ_TABLE_SHARED, position, &note));
        if (note.shared.counted > 1)
            return SQ_OK;
        position = note.shared.payload.position;
    }
    sq_segment *segment = sq_segments_find(&survey->segments, position);
    if (segment) {
        segment->live_payloads--;
        segment->live_bytes -= entry->entry.size;
    }
    return SQ_OK;
}

static sq_status take_entry(sq_survey *survey, const sq_item *item)
{
    sq_item message = *item;
    sq_known_queue *queue;
    bool lasts = item->reopened_mark == SQ_MARK_READY;
    SQ_TRY(settle_catalog(survey));
    SQ_TRY(count_payload(survey, item));
    survey->highest_id = sq_max(survey->highest_id, item->key.minor);
    SQ_TRY(sq_queue_of_entry(survey, item, &queue));
    if (!queue)
        return SQ_OK;
    queue->has_entries = true;
    queue->messages += lasts;
    queue->body_bytes += lasts ? item->entry.body_size : 0;
    message.flags = (uint8_t)((item->flags & SQ_FLAG_SHARED) | (lasts ? 0 : SQ_NOTE_TRANSIENT) |
                              (queue->indexed ? 0 : SQ_NOTE_ADRIFT));
    *sq_placed_at(&message) = survey->root.position;
    *sq_counted_from(&message) = (int64_t)survey->root.position;
    return sq_ledger_put(&survey->ledger, sq_message_key(item->key.minor, queue->id), &message);
}

static sq_status take_item(sq_survey *survey, const sq_item *item)
{
    switch (sq_kind_of(item->key)) {
    case SQ_KIND_QUEUE:
        return take_queue(survey, item);
    case SQ_KIND_DEFINITION:
        return take_chunk(survey, item);
    case SQ_KIND_SEGMENT:
        return take_segment(survey, item);
    case SQ_KIND_DROPPED:
        return sq_note_shelf(survey, item->key.minor, 0);
    case SQ_KIND_SHARED:
        return take_shared(survey, item);
    case SQ_KIND_ENTRY:
        return take_entry(survey, item);
    default:
        return nonsense(survey, "an unknown kind of item");
    }
}

sq_status sq_survey_index(sq_survey *survey)
{
    sq_key until = survey->purpose == SQ_FOR_FRAMES ? sq_key_of(SQ_KIND_DROPPED, 0, 0) : SQ_END_KEY;
    SQ_TRY(sq_survey_pages(survey, until, take_item));
    return settle_catalog(survey);
}
