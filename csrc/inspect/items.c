#include "inspect/items.h"

#include "inspect/declarations.h"
#include "inspect/generations.h"
#include "inspect/lanes.h"
#include "inspect/pages.h"
#include "inspect/rebuild.h"
#include "inspect/rows.h"
#include "inspect/windows.h"
#include "state/references.h"

static sq_status take_queue(sq_survey *survey, const sq_item *item)
{
    sq_known_queue *queue;
    uint64_t generation = item->queue.generation;
    uint64_t next_generation = sq_is_wide(generation)
                                   ? SQ_FIRST_WIDE + survey->root.wide_generations
                                   : survey->root.next_object;
    if (item->key.minor >= survey->root.next_object || generation >= next_generation)
        return sq_report_nonsense(&survey->source, "a queue");
    SQ_TRY(sq_survey_queue(survey, item->key.minor, &queue));
    queue->stated = item->queue;
    queue->generation = generation;
    queue->indexed = true;
    queue->gone = false;
    return sq_note_generation(&survey->salvage, queue->generation, queue->id);
}

static sq_status take_chunk(sq_survey *survey, const sq_item *item)
{
    sq_known_queue *queue;
    if (item->seq > SQ_MAX_DEFINITION)
        return sq_report_nonsense(&survey->source, "a definition");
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
        return sq_report_nonsense(&survey->source, "a segment");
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
    const sq_shared_value *shared = &item->shared;
    if (shared->size > SQ_MAX_BODY + SQ_MAX_ENVELOPE)
        return sq_report_nonsense(&survey->source, "a shared body");
    sq_note note = {.shared = {.payload = {shared->location, shared->size, shared->checksum},
                               .stated = shared->references,
                               .indexed = true,
                               .located = true}};
    return sq_note_put(&survey->salvage, SQ_TABLE_SHARED, item->key.minor, &note);
}

static sq_status settle_catalog(sq_survey *survey)
{
    if (survey->catalog_settled)
        return SQ_OK;
    survey->catalog_settled = true;
    sq_disk *scratch = survey->purpose == SQ_FOR_SALVAGE ? survey->salvage.disk : NULL;
    SQ_TRY(sq_log_map_fill(&survey->log, &survey->segments, scratch));
    bool lacking = sq_holes_touch(&survey->holes, SQ_FIRST_KEY, sq_key_of(SQ_KIND_SHARED, 0, 0));
    return lacking && survey->purpose != SQ_FOR_FRAMES ? sq_rebuild_queues(survey) : SQ_OK;
}

/* Takes a payload off the live figures of its segment, which should end at zero. */
static void count_off(sq_survey *survey, uint64_t position, uint32_t size)
{
    sq_segment *segment = sq_segments_find(&survey->segments, position);
    if (segment) {
        segment->live_payloads--;
        segment->live_bytes -= size;
    }
}

static sq_status count_shared(sq_survey *survey, uint64_t address, bool is_history)
{
    sq_shared_note note;
    SQ_TRY(sq_count_reference(&survey->salvage, address, is_history, &note));
    if (note.indexed && note.counted == 1)
        count_off(survey, note.payload.position, note.payload.size);
    return SQ_OK;
}

static sq_status count_payloads(sq_survey *survey, const sq_item *entry)
{
    if (entry->flags & SQ_FLAG_SHARED)
        SQ_TRY(count_shared(survey, entry->entry.address, false));
    else
        count_off(survey, entry->entry.address, entry->entry.size);
    return sq_history_of(entry) ? count_shared(survey, entry->entry.history, true) : SQ_OK;
}

static sq_status put_message(sq_survey *survey, const sq_known_queue *queue, const sq_item *entry)
{
    sq_salvage_index *salvage = &survey->salvage;
    sq_item message = *entry;
    sq_key key = sq_message_key(entry->key.minor, queue->id);
    uint8_t mark = entry->reopened_mark;
    message.flags = (uint8_t)((entry->flags & (SQ_FLAG_SHARED | SQ_FLAG_KEYED)) |
                              (sq_history_of(entry) ? SQ_NOTE_LETTER : 0) |
                              (mark == SQ_MARK_GHOST ? SQ_NOTE_TRANSIENT : 0) |
                              (queue->indexed ? 0 : SQ_NOTE_ADRIFT));
    *sq_standing_of(&message) = (sq_standing){.mark = mark, .reason = (uint8_t)entry->seq};
    SQ_TRY(sq_set_lane(salvage, key, &message, sq_lane_of(entry->key)));
    *sq_placed_at(&message) = survey->root.position;
    *sq_counted_from(&message) = (int64_t)survey->root.position;
    if (mark == SQ_MARK_DELAYED)
        SQ_TRY(sq_put_due(salvage, key, entry->entry.due));
    if (entry->flags & SQ_FLAG_KEYED)
        SQ_TRY(sq_put_slot(salvage, key, entry->entry.key_slot, 0));
    if (sq_history_of(entry))
        SQ_TRY(sq_note_put(salvage, SQ_TABLE_HISTORIES, entry->key.minor,
                           &(sq_note){.address = entry->entry.history}));
    return sq_salvage_index_put(salvage, key, &message);
}

static sq_status take_entry(sq_survey *survey, const sq_item *item)
{
    sq_known_queue *queue;
    SQ_TRY(settle_catalog(survey));
    SQ_TRY(count_payloads(survey, item));
    if (item->flags & SQ_FLAG_KEYED)
        SQ_TRY(sq_count_key(&survey->keys, item));
    survey->highest_id = sq_max(survey->highest_id, item->key.minor);
    SQ_TRY(sq_queue_of_entry(survey, item, &queue));
    if (!queue)
        return SQ_OK;
    queue->has_entries = true;
    queue->has_rows |= (item->flags & SQ_FLAG_LISTED) != 0;
    sq_count_in(&queue->found, item->reopened_mark, item->entry.body_size);
    SQ_TRY(sq_count_in_lane(&survey->salvage, queue, item));
    if (item->reopened_mark == SQ_MARK_DYING)
        SQ_TRY(sq_count_outbox_entry(&survey->outbox, queue, item));
    return put_message(survey, queue, item);
}

static sq_status take_item(void *context, const sq_item *item)
{
    sq_survey *survey = context;
    switch (sq_kind_of(item->key)) {
    case SQ_KIND_QUEUE:
        return take_queue(survey, item);
    case SQ_KIND_DEFINITION:
        return take_chunk(survey, item);
    case SQ_KIND_SEGMENT:
        return take_segment(survey, item);
    case SQ_KIND_DROPPED:
        return sq_note_generation(&survey->salvage, item->key.minor, 0);
    case SQ_KIND_LANE:
        return sq_take_lane(&survey->salvage, &survey->source, item);
    case SQ_KIND_DECLARATION:
        return sq_take_declaration(survey, item);
    case SQ_KIND_KEY:
        return sq_take_key(&survey->keys, item);
    case SQ_KIND_OUTBOX:
        return sq_take_outbox_entry(&survey->outbox, item);
    case SQ_KIND_SHARED:
        return take_shared(survey, item);
    case SQ_KIND_ENTRY:
        return take_entry(survey, item);
    case SQ_KIND_SEEN:
        return sq_take_window(survey, item);
    case SQ_KIND_KEY_TEXT:
        return sq_take_key_text(survey, item);
    case SQ_KIND_EDGE: /* sq_check_tries follows them */
        return (item->edge.row == 0) != (item->edge.node == 0)
                   ? SQ_OK
                   : sq_report_nonsense(&survey->source, "a table's key");
    default:
        return sq_report_nonsense(&survey->source, "an unknown kind of item");
    }
}

sq_status sq_survey_index(sq_survey *survey)
{
    sq_key until = survey->purpose == SQ_FOR_FRAMES ? sq_key_of(SQ_KIND_DROPPED, 0, 0) : SQ_END_KEY;
    if (survey->has_root)
        SQ_TRY(sq_walk_pages(&survey->source, &survey->root, &survey->holes,
                             (sq_item_visitor){take_item, survey, until}));
    return settle_catalog(survey);
}
