#include "inspect/salvage_index.h"

#include <stdlib.h>

#include "inspect/overlay.h"

#define CACHE_SIZE (UINT64_C(8) << 20)

_Static_assert(sizeof(sq_note) <= SQ_CHUNK_SIZE, "a note fits in an item");
_Static_assert(sizeof(sq_standing) == sizeof(uint32_t), "a standing fits in `seq`");

sq_status sq_salvage_index_open(sq_salvage_index *salvage, const char *scratch, sq_call *call)
{
    const sq_root empty = {.tree.link.page = SQ_NO_PAGE, .map.page = SQ_NO_PAGE};
    *salvage = (sq_salvage_index){.call = call};
    SQ_TRY(sq_overlay_open(NULL, scratch, &salvage->disk, call));
    SQ_TRY(sq_nodes_open(&salvage->tree.nodes, salvage->disk, &empty, 1, CACHE_SIZE, call));
    salvage->tree.nodes.is_scratch = true;
    return SQ_OK;
}

void sq_salvage_index_close(sq_salvage_index *salvage)
{
    for (size_t i = 0; i < salvage->queue_count; i++)
        sq_buffer_free(&salvage->queues[i].definition);
    free(salvage->queues);
    if (salvage->disk) {
        sq_nodes_close(&salvage->tree.nodes);
        salvage->disk->release(salvage->disk);
    }
}

/* ---- Queues ---- */

static int compare_id(const void *id, const void *queue)
{
    uint64_t wanted = *(const uint64_t *)id, found = ((const sq_known_queue *)queue)->id;
    return (wanted > found) - (wanted < found);
}

sq_known_queue *sq_salvage_index_queue(const sq_salvage_index *salvage, uint64_t id)
{
    if (salvage->queue_count == 0)
        return NULL;
    return bsearch(&id, salvage->queues, salvage->queue_count, sizeof(sq_known_queue), compare_id);
}

sq_status sq_salvage_index_add_queue(sq_salvage_index *salvage, uint64_t id, sq_known_queue **queue)
{
    if (!sq_array_reserve((void *)&salvage->queues, &salvage->queue_capacity,
                          salvage->queue_count + 1, sizeof(sq_known_queue)))
        return SQ_FAIL_MEMORY(salvage->call);
    size_t place = salvage->queue_count++;
    for (; place > 0 && salvage->queues[place - 1].id > id; place--)
        salvage->queues[place] = salvage->queues[place - 1];
    salvage->queues[place] = (sq_known_queue){.id = id, .generation = id, .revived = -1};
    *queue = &salvage->queues[place];
    return SQ_OK;
}

sq_known_queue *sq_salvage_index_home(const sq_salvage_index *salvage, sq_item *message)
{
    sq_known_queue *queue = sq_salvage_index_queue(salvage, message->key.minor);
    bool stays = queue && !queue->gone && !(message->flags & SQ_NOTE_TRANSIENT) &&
                 *sq_placed_at(message) >= queue->purged_at;
    return stays ? queue : NULL;
}

/* ---- Messages ---- */

/* The tree keeps quiet when it cannot evict, and memory would then grow without bound. */
static sq_status put(sq_salvage_index *salvage, sq_cursor *cursor, sq_key key, sq_item **item)
{
    sq_status status = sq_nodes_trim(&salvage->tree.nodes, salvage->call);
    if (status == SQ_IO || status == SQ_DISK_FULL)
        return sq_fail_os(salvage->call, salvage->call->os_error, "write", "a temporary file");
    SQ_TRY(status);
    return sq_tree_put(&salvage->tree, cursor, key, item, salvage->call);
}

sq_status sq_salvage_index_get(sq_salvage_index *salvage, sq_key key, sq_item **message)
{
    return sq_tree_get(&salvage->tree, &salvage->message_cursor, key, message, salvage->call);
}

sq_status sq_salvage_index_next(sq_salvage_index *salvage, sq_query *query, sq_item **message)
{
    return sq_next_item(&salvage->tree, &salvage->message_cursor, query, message, salvage->call);
}

void sq_salvage_index_change(sq_salvage_index *salvage)
{
    sq_tree_touch(&salvage->tree, &salvage->message_cursor);
}

void sq_salvage_index_remove(sq_salvage_index *salvage)
{
    sq_tree_remove(&salvage->tree, &salvage->message_cursor, salvage->call);
    salvage->message_count--;
}

sq_status sq_salvage_index_put(sq_salvage_index *salvage, sq_key key, const sq_item *message)
{
    sq_item *item;
    SQ_TRY(put(salvage, &salvage->message_cursor, key, &item));
    item->deadline = message->deadline;
    item->priority = message->priority;
    item->flags = message->flags;
    item->seq = message->seq;
    item->entry = message->entry;
    salvage->message_count++;
    return SQ_OK;
}

/* ---- Notes ---- */

static void read_note(const sq_item *item, sq_note *note, bool *found)
{
    *found = item != NULL;
    if (item)
        memcpy(note, item->chunk, sizeof *note);
    else
        memset(note, 0, sizeof *note);
}

sq_status sq_note_get(sq_salvage_index *salvage, uint64_t table, uint64_t number, sq_note *note,
                      bool *found)
{
    sq_item *item;
    SQ_TRY(sq_tree_get(&salvage->tree, &salvage->other_cursor, (sq_key){table, number}, &item,
                       salvage->call));
    read_note(item, note, found);
    return SQ_OK;
}

sq_status sq_note_next(sq_salvage_index *salvage, uint64_t table, uint64_t *number, sq_note *note,
                       bool *found)
{
    sq_item *item;
    sq_query query =
        sq_query_between((sq_key){table, *number}, (sq_key){table, UINT64_MAX}, SQ_MARK_ANY);
    SQ_TRY(sq_tree_find(&salvage->tree, &salvage->other_cursor, &query, &item, salvage->call));
    read_note(item, note, found);
    if (item)
        *number = item->key.minor;
    return SQ_OK;
}

sq_status sq_note_put(sq_salvage_index *salvage, uint64_t table, uint64_t number,
                      const sq_note *note)
{
    sq_item *item;
    SQ_TRY(put(salvage, &salvage->other_cursor, (sq_key){table, number}, &item));
    memcpy(item->chunk, note, sizeof *note);
    return SQ_OK;
}

sq_status sq_count_reference(sq_salvage_index *salvage, uint64_t address, bool is_history,
                             sq_shared_note *note)
{
    sq_note stored;
    bool found;
    SQ_TRY(sq_note_get(salvage, SQ_TABLE_SHARED, address, &stored, &found));
    stored.shared.counted++;
    stored.shared.is_history |= is_history;
    *note = stored.shared;
    return sq_note_put(salvage, SQ_TABLE_SHARED, address, &stored);
}

sq_status sq_note_generation(sq_salvage_index *salvage, uint64_t generation, uint64_t queue)
{
    return sq_note_put(salvage, SQ_TABLE_GENERATIONS, generation, &(sq_note){.queue = queue});
}

/* ---- Extras ---- */

sq_status sq_get_extras(sq_salvage_index *salvage, sq_key key, sq_extras *extras)
{
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(salvage, SQ_TABLES_EXTRAS + sq_message_id(key), key.minor, &note, &found));
    *extras = note.extras;
    return SQ_OK;
}

sq_status sq_put_extras(sq_salvage_index *salvage, sq_key key, sq_extras extras)
{
    return sq_note_put(salvage, SQ_TABLES_EXTRAS + sq_message_id(key), key.minor,
                       &(sq_note){.extras = extras});
}

sq_status sq_put_due(sq_salvage_index *salvage, sq_key key, int64_t due)
{
    sq_extras extras;
    SQ_TRY(sq_get_extras(salvage, key, &extras));
    extras.due = due;
    return sq_put_extras(salvage, key, extras);
}

sq_status sq_put_slot(sq_salvage_index *salvage, sq_key key, uint64_t slot, uint64_t keyed_at)
{
    sq_extras extras;
    SQ_TRY(sq_get_extras(salvage, key, &extras));
    extras.slot = slot;
    extras.keyed_at = keyed_at;
    return sq_put_extras(salvage, key, extras);
}

sq_status sq_set_lane(sq_salvage_index *salvage, sq_key key, sq_item *message, int32_t lane)
{
    sq_standing *standing = sq_standing_of(message);
    sq_extras extras;
    standing->lane = (uint8_t)lane;
    standing->is_wide = standing->lane != lane;
    if (!standing->is_wide)
        return SQ_OK;
    SQ_TRY(sq_get_extras(salvage, key, &extras));
    extras.lane = lane;
    return sq_put_extras(salvage, key, extras);
}
