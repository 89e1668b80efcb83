#include "inspect/scavenge.h"

#include "index/page.h"
#include "inspect/declarations.h"
#include "state/references.h"

typedef struct scavenge {
    sq_survey *survey;
    sq_file file;
    uint64_t pages;
    bool gained; /* a chunk of a definition, in this pass */
} scavenge;

static sq_status take_chunk(scavenge *s, const sq_item *item)
{
    sq_known_queue *queue = sq_salvage_index_queue(&s->survey->salvage, sq_owner_of(item->key));
    if (!queue || queue->gone || sq_is_defined(queue) || item->seq > SQ_MAX_DEFINITION)
        return SQ_OK;
    sq_buffer *bytes = &queue->definition;
    if (item->key.minor != bytes->size / SQ_CHUNK_SIZE || bytes->size >= item->seq ||
        (queue->definition_size > 0 && queue->definition_size != item->seq))
        return SQ_OK;
    queue->definition_size = item->seq;
    queue->unchecked = s->gained = true;
    sq_put_bytes(bytes, item->chunk, sq_min(SQ_CHUNK_SIZE, item->seq - bytes->size));
    return bytes->failed ? SQ_FAIL_MEMORY(s->survey->call) : SQ_OK;
}

/* The page may be older than what the log has shown, so it can only make a message dying or
 * delayed, and never ready again. */
static sq_status take_standing(sq_salvage_index *salvage, sq_item *message, const sq_item *item)
{
    sq_standing *standing = sq_standing_of(message);
    uint8_t mark = item->reopened_mark;
    if (mark == SQ_MARK_DYING) {
        standing->mark = mark;
        standing->reason = (uint8_t)item->seq;
    }
    if (mark != SQ_MARK_DELAYED || standing->mark != SQ_MARK_READY)
        return SQ_OK;
    standing->mark = mark;
    return sq_put_due(salvage, message->key, item->entry.due);
}

/* A message without details was never shared, so its id and checksum identify its entry. */
static sq_status take_details(scavenge *s, const sq_item *item)
{
    sq_salvage_index *salvage = &s->survey->salvage;
    uint64_t id = item->key.minor;
    sq_query query =
        sq_query_between(sq_message_key(id, 0), sq_message_key(id + 1, 0), SQ_MARK_ANY);
    sq_item *message;
    SQ_TRY(sq_salvage_index_next(salvage, &query, &message));
    if (!message || !(message->flags & (SQ_NOTE_BARE | SQ_NOTE_UNCHECKED)) ||
        message->entry.size != item->entry.size ||
        message->entry.checksum != item->entry.checksum || item->entry.enqueued_at > SQ_MAX_TIME ||
        item->deadline < item->entry.enqueued_at)
        return SQ_OK;
    sq_salvage_index_change(salvage);
    message->flags = (uint8_t)((message->flags & ~SQ_NOTE_BARE) | SQ_NOTE_UNCHECKED |
                               (item->reopened_mark == SQ_MARK_GHOST ? SQ_NOTE_TRANSIENT : 0));
    message->deadline = item->deadline;
    message->priority = item->priority;
    message->entry.body_size = item->entry.body_size;
    message->entry.enqueued_at = item->entry.enqueued_at;
    message->entry.deliveries = (uint32_t)sq_max(message->entry.deliveries, item->entry.deliveries);
    message->flags |= sq_history_of(item) ? SQ_NOTE_LETTER : 0;
    bool lacks_slot = item->flags & ~message->flags & SQ_FLAG_KEYED;
    message->flags |= item->flags & SQ_FLAG_KEYED;
    sq_key key = message->key;
    sq_known_queue *queue = sq_salvage_index_queue(salvage, key.minor);
    if (queue)
        queue->has_rows |= (item->flags & SQ_FLAG_LISTED) != 0;
    SQ_TRY(take_standing(salvage, message, item));
    if (lacks_slot)
        SQ_TRY(sq_put_slot(salvage, key, item->entry.key_slot, 0));
    if (!sq_history_of(item))
        return SQ_OK;
    sq_shared_note history;
    SQ_TRY(sq_count_reference(&s->survey->salvage, item->entry.history, true, &history));
    return sq_note_put(salvage, SQ_TABLE_HISTORIES, id, &(sq_note){.address = item->entry.history});
}

static sq_status search_page(scavenge *s, uint64_t number, bool for_details)
{
    sq_page page;
    SQ_TRY(sq_source_progress(&s->survey->source, "scavenging", number, s->pages));
    SQ_TRY(sq_file_read(&s->file, &page, sizeof page, number * SQ_PAGE_SIZE, s->survey->call));
    if (!sq_page_is_valid(&page, 0, SQ_FIRST_KEY, SQ_END_KEY))
        return SQ_OK;
    for (unsigned i = 0; i < page.count; i++) {
        uint64_t kind = sq_kind_of(page.items[i].key);
        if (kind == SQ_KIND_DEFINITION)
            SQ_TRY(take_chunk(s, &page.items[i]));
        else if (kind == SQ_KIND_DECLARATION)
            SQ_TRY(sq_scavenge_declaration(s->survey, &page.items[i]));
        else if (kind == SQ_KIND_ENTRY && for_details)
            SQ_TRY(take_details(s, &page.items[i]));
    }
    return SQ_OK;
}

static bool is_damaged(const sq_survey *survey, uint64_t page)
{
    for (size_t i = 0; i < survey->holes.count; i++)
        if (survey->holes.items[i].page == page)
            return true;
    return false;
}

static bool lacks_definitions(const sq_salvage_index *salvage)
{
    for (size_t i = 0; i < salvage->queue_count; i++)
        if (!salvage->queues[i].gone && !sq_is_defined(&salvage->queues[i]))
            return true;
    return false;
}

static sq_status search_damaged(scavenge *s)
{
    for (size_t i = 0; !s->gained && i < s->survey->holes.count; i++)
        if (s->survey->holes.items[i].page < s->pages)
            SQ_TRY(search_page(s, s->survey->holes.items[i].page, false));
    return SQ_OK;
}

/* Chunks are taken in order, so a definition over several pages may need several passes. A page
 * known to be damaged is tried last, and only for texts, whose form can be checked. */
static sq_status search_file(scavenge *s)
{
    const sq_survey *survey = s->survey;
    SQ_TRY(sq_file_size(&s->file, &s->pages, survey->call));
    s->pages /= SQ_PAGE_SIZE;
    bool first = true;
    do {
        s->gained = false;
        for (uint64_t page = 0; page < s->pages; page++)
            if (!is_damaged(survey, page))
                SQ_TRY(search_page(s, page, first));
        SQ_TRY(search_damaged(s));
        first = false;
    } while (s->gained && lacks_definitions(&survey->salvage));
    s->gained = false;
    return search_damaged(s);
}

sq_status sq_scavenge(sq_survey *survey)
{
    scavenge s = {.survey = survey};
    SQ_TRY(sq_file_open(&s.file, survey->source.disk, SQ_INDEX_FILE, SQ_SKIP, survey->call));
    sq_status status = sq_file_is_open(&s.file) ? search_file(&s) : SQ_OK;
    sq_file_close(&s.file);
    return status;
}
