#include "inspect/tries.h"

#include "state/coalescing.h"
#include "state/reading.h"
#include "state/trie.h"

/* With a damaged value, which has a finding of its own, there is no key to look for. */
static sq_status is_listed(sq_state *state, sq_queue_state *table, const sq_item *row, bool *listed,
                           sq_call *call)
{
    sq_payload *payload;
    sq_key_text text = {0};
    sq_bytes key = {0};
    uint64_t found = 0;
    sq_status status = sq_read_payload(state, table, row, &payload, call);
    *listed = status == SQ_CORRUPT;
    if (status != SQ_OK)
        return *listed ? SQ_OK : status;
    sq_bytes bytes = sq_payload_bytes(payload);
    sq_bytes envelope = {(const uint8_t *)bytes.data + row->entry.body_size,
                         bytes.size - row->entry.body_size};
    if (sq_envelope_find(envelope, SQ_ENVELOPE_KEY, &key) && key.data)
        status = sq_trie_seek(state, table->generation, key, &found, &text, call);
    *listed = status == SQ_OK && key.data && found == row->key.minor && text.size == key.size &&
              memcmp(text.bytes, key.data, key.size) == 0;
    sq_payload_release(payload);
    return status;
}

static sq_status take_out(sq_state *state, sq_queue_state *table, const sq_item *row,
                          bool *is_sound, sq_call *call)
{
    const uint8_t flags = SQ_FLAG_KEYED | SQ_FLAG_LISTED;
    sq_item *key;
    *is_sound = false;
    if ((row->flags & flags) != flags || sq_lane_of(row->key) != 0 || row->mark != SQ_MARK_READY)
        return SQ_OK;
    SQ_TRY(sq_key_naming(state, row, &key, call));
    if (key)
        SQ_TRY(is_listed(state, table, row, is_sound, call));
    return *is_sound ? sq_trie_remove(state, row->key, call) : SQ_OK;
}

static sq_status check_table(sq_state *state, sq_queue_state *table, sq_source *source)
{
    sq_query rest = sq_query_generation(table->generation, SQ_MARK_ANY);
    for (uint64_t done = 0;; done++) {
        sq_item *found;
        bool is_sound;
        SQ_TRY(sq_source_progress(source, "tables", done, table->counts.ready));
        SQ_TRY(sq_next_item(&state->tree, &table->cursor, &rest, &found, source->call));
        if (!found)
            return SQ_OK;
        const sq_item row = *found;
        sq_status status = take_out(state, table, &row, &is_sound, source->call);
        if (status != SQ_OK && status != SQ_CORRUPT)
            return status;
        if (status == SQ_CORRUPT || !is_sound)
            return sq_report(source, sq_miscount(table->id),
                             "a row cannot be found or listed by its key");
    }
}

sq_status sq_check_tries(sq_state *state, const sq_salvage_index *salvage, sq_source *source)
{
    for (size_t i = 0; i < state->queues.count; i++) {
        const sq_known_queue *known = sq_salvage_index_queue(salvage, state->queues.items[i]->id);
        if (known && known->has_rows)
            SQ_TRY(check_table(state, state->queues.items[i], source));
    }
    const sq_query left = sq_query_tries();
    sq_item *item;
    SQ_TRY(sq_tree_find(&state->tree, &state->edge_cursor, &left, &item, source->call));
    if (!item || source->unfit)
        return SQ_OK;
    return sq_report(source, sq_miscount(0), "the tables list keys that lead to no row");
}
