/* Listing the keys of a table. */
#include "queue/perform.h"
#include "state/trie.h"

typedef struct seek {
    sq_queue *table;
    sq_key_text *key;
    size_t prefix_size;
    bool *found;
} seek;

/* Moves the key onto the next row, or past it if that has expired. */
static sq_status step(sq_engine *engine, const seek *s, bool *is_over, sq_call *call)
{
    sq_queue_state *table = &s->table->state;
    sq_key_text next;
    sq_item *entry;
    uint64_t row;
    SQ_TRY(sq_trie_seek(engine->state, table->generation, (sq_bytes){s->key->bytes, s->key->size},
                        &row, &next, call));
    *is_over = row == 0 || next.size < s->prefix_size ||
               memcmp(next.bytes, s->key->bytes, s->prefix_size) != 0;
    if (*is_over)
        return SQ_OK;
    SQ_TRY(sq_entry_get(engine->state, table, &table->cursor,
                        sq_entry_key(table->generation, 0, row), &entry, call));
    if (!entry)
        return sq_miscounted_queue(call);
    *is_over = *s->found = !sq_has_passed(engine, entry->deadline, &(int64_t){SQ_CLOCK_UNREAD});
    next.bytes[next.size] = 0;
    s->key->size = next.size + !*s->found;
    memcpy(s->key->bytes, next.bytes, s->key->size);
    return SQ_OK;
}

static sq_status seek_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const seek *s = arguments;
    SQ_TRY(sq_hold_queue(engine, s->table, call));
    for (bool is_over = false; !is_over; sq_count_work(call, 8))
        SQ_TRY_IO(call, step(engine, s, &is_over, call));
    return SQ_OK;
}

sq_status sq_table_seek(sq_queue *table, sq_key_text *key, size_t prefix_size, bool *found,
                        sq_call *call)
{
    *found = false;
    if (key->size > sizeof key->bytes || prefix_size > key->size)
        return SQ_FAIL(call, SQ_INVALID, "a key or its prefix is too long");
    return sq_perform_query(table->engine, seek_action, &(seek){table, key, prefix_size, found},
                            call);
}
