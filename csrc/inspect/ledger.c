#include "inspect/ledger.h"

#include <stdlib.h>

#include "inspect/overlay.h"

#define CACHE_SIZE (UINT64_C(8) << 20)

_Static_assert(sizeof(sq_note) <= SQ_CHUNK_SIZE, "a note fits in an item");
_Static_assert(sizeof(sq_standing) == sizeof(uint32_t), "a standing fits in `seq`");

sq_status sq_ledger_open(sq_ledger *ledger, const char *scratch, sq_call *call)
{
    const sq_root empty = {.tree.link.page = SQ_NO_PAGE, .map.page = SQ_NO_PAGE};
    *ledger = (sq_ledger){.call = call};
    SQ_TRY(sq_overlay_open(NULL, scratch, &ledger->disk, call));
    return sq_nodes_open(&ledger->tree.nodes, ledger->disk, &empty, 1, CACHE_SIZE, call);
}

void sq_ledger_close(sq_ledger *ledger)
{
    for (size_t i = 0; i < ledger->queue_count; i++)
        sq_buffer_free(&ledger->queues[i].definition);
    free(ledger->queues);
    if (ledger->disk) {
        sq_nodes_close(&ledger->tree.nodes);
        ledger->disk->release(ledger->disk);
    }
}

/* ---- Queues ---- */

static int compare_id(const void *id, const void *queue)
{
    uint64_t wanted = *(const uint64_t *)id, found = ((const sq_known_queue *)queue)->id;
    return (wanted > found) - (wanted < found);
}

sq_known_queue *sq_ledger_queue(const sq_ledger *ledger, uint64_t id)
{
    if (ledger->queue_count == 0)
        return NULL;
    return bsearch(&id, ledger->queues, ledger->queue_count, sizeof(sq_known_queue), compare_id);
}

sq_status sq_ledger_add_queue(sq_ledger *ledger, uint64_t id, sq_known_queue **queue)
{
    if (!sq_array_reserve((void *)&ledger->queues, &ledger->queue_capacity, ledger->queue_count + 1,
                          sizeof(sq_known_queue)))
        return SQ_FAIL_MEMORY(ledger->call);
    size_t place = ledger->queue_count++;
    for (; place > 0 && ledger->queues[place - 1].id > id; place--)
        ledger->queues[place] = ledger->queues[place - 1];
    ledger->queues[place] = (sq_known_queue){.id = id, .generation = id, .revived = -1};
    *queue = &ledger->queues[place];
    return SQ_OK;
}

sq_known_queue *sq_ledger_home(const sq_ledger *ledger, sq_item *message)
{
    sq_known_queue *queue = sq_ledger_queue(ledger, message->key.minor);
    bool stays = queue && !queue->gone && !(message->flags & SQ_NOTE_TRANSIENT) &&
                 *sq_placed_at(message) >= queue->purged_at;
    return stays ? queue : NULL;
}

/* ---- Messages ---- */

/* The tree keeps quiet when it cannot evict, and memory would then grow without bound. */
static sq_status put(sq_ledger *ledger, sq_cursor *cursor, sq_key key, sq_item **item)
{
    sq_status status = sq_nodes_trim(&ledger->tree.nodes, ledger->call);
    if (status == SQ_IO || status == SQ_DISK_FULL)
        return sq_fail_os(ledger->call, ledger->call->os_error, "write", "a temporary file");
    SQ_TRY(status);
    return sq_tree_put(&ledger->tree, cursor, key, item, ledger->call);
}

sq_status sq_ledger_get(sq_ledger *ledger, sq_key key, sq_item **message)
{
    return sq_tree_get(&ledger->tree, &ledger->message_cursor, key, message, ledger->call);
}

sq_status sq_ledger_next(sq_ledger *ledger, sq_query *query, sq_item **message)
{
    return sq_next_item(&ledger->tree, &ledger->message_cursor, query, message, ledger->call);
}

void sq_ledger_change(sq_ledger *ledger)
{
    sq_tree_touch(&ledger->tree, &ledger->message_cursor);
}

void sq_ledger_remove(sq_ledger *ledger)
{
    sq_tree_remove(&ledger->tree, &ledger->message_cursor, ledger->call);
    ledger->message_count--;
}

sq_status sq_ledger_put(sq_ledger *ledger, sq_key key, const sq_item *message)
{
    sq_item *item;
    SQ_TRY(put(ledger, &ledger->message_cursor, key, &item));
    item->deadline = message->deadline;
    item->priority = message->priority;
    item->flags = message->flags;
    item->seq = message->seq;
    item->entry = message->entry;
    ledger->message_count++;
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

sq_status sq_note_get(sq_ledger *ledger, uint64_t table, uint64_t number, sq_note *note,
                      bool *found)
{
    sq_item *item;
    SQ_TRY(sq_tree_get(&ledger->tree, &ledger->other_cursor, (sq_key){table, number}, &item,
                       ledger->call));
    read_note(item, note, found);
    return SQ_OK;
}

sq_status sq_note_next(sq_ledger *ledger, uint64_t table, uint64_t *number, sq_note *note,
                       bool *found)
{
    sq_item *item;
    sq_query query =
        sq_query_between((sq_key){table, *number}, (sq_key){table, UINT64_MAX}, SQ_MARK_ANY);
    SQ_TRY(sq_tree_find(&ledger->tree, &ledger->other_cursor, &query, &item, ledger->call));
    read_note(item, note, found);
    if (item)
        *number = item->key.minor;
    return SQ_OK;
}

sq_status sq_note_put(sq_ledger *ledger, uint64_t table, uint64_t number, const sq_note *note)
{
    sq_item *item;
    SQ_TRY(put(ledger, &ledger->other_cursor, (sq_key){table, number}, &item));
    memcpy(item->chunk, note, sizeof *note);
    return SQ_OK;
}

/* ---- Extras ---- */

sq_status sq_get_extras(sq_ledger *ledger, sq_key key, sq_extras *extras)
{
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(ledger, SQ_TABLES_EXTRAS + sq_message_id(key), key.minor, &note, &found));
    *extras = note.extras;
    return SQ_OK;
}

static sq_status put_extras(sq_ledger *ledger, sq_key key, sq_extras extras)
{
    return sq_note_put(ledger, SQ_TABLES_EXTRAS + sq_message_id(key), key.minor,
                       &(sq_note){.extras = extras});
}

sq_status sq_put_due(sq_ledger *ledger, sq_key key, int64_t due)
{
    sq_extras had;
    SQ_TRY(sq_get_extras(ledger, key, &had));
    return put_extras(ledger, key, (sq_extras){due, had.slot});
}

sq_status sq_put_slot(sq_ledger *ledger, sq_key key, uint64_t slot)
{
    sq_extras had;
    SQ_TRY(sq_get_extras(ledger, key, &had));
    return put_extras(ledger, key, (sq_extras){had.due, slot});
}
