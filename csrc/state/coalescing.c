#include "state/coalescing.h"

#include "state/trie.h"

uint64_t sq_key_slot(uint64_t queue, const sq_digest *digest)
{
    uint64_t start;
    memcpy(&start, digest->bytes, sizeof start);
    return start + queue;
}

static sq_key key_at(uint64_t slot)
{
    return sq_key_of(SQ_KIND_KEY, 0, slot);
}

static sq_status get_slot(sq_state *state, uint64_t slot, sq_item **item, sq_call *call)
{
    return sq_tree_get(&state->tree, &state->key_cursor, key_at(slot), item, call);
}

static sq_item *if_waiting(sq_item *entry)
{
    return entry && (entry->mark & SQ_MARKS_WAITING) ? entry : NULL;
}

/* A keyed message is never memory-only when it arrives. */
static sq_status get_waiting(sq_state *state, sq_queue_state *queue, sq_run message,
                             sq_item **entry, sq_call *call)
{
    SQ_TRY(sq_tree_get(&state->tree, &queue->cursor,
                       sq_entry_key(queue->generation, message.lane, message.first), entry, call));
    *entry = if_waiting(*entry);
    return SQ_OK;
}

static sq_status get_key(sq_state *state, const sq_queue_state *queue, const sq_digest *digest,
                         sq_item **item, sq_call *call)
{
    SQ_TRY(get_slot(state, sq_key_slot(queue->id, digest), item, call));
    if (*item && ((*item)->keyed.queue != queue->id ||
                  memcmp(&(*item)->keyed.digest, digest, sizeof *digest) != 0))
        *item = NULL;
    return SQ_OK;
}

sq_status sq_key_holder(sq_state *state, sq_queue_state *queue, const sq_digest *digest,
                        sq_item **entry, sq_call *call)
{
    sq_item *item;
    *entry = NULL;
    SQ_TRY(get_key(state, queue, digest, &item, call));
    if (!item)
        return SQ_OK;
    sq_key key = sq_entry_key(queue->generation, (int32_t)item->keyed.lane, item->keyed.id);
    return sq_tree_get(&state->tree, &queue->cursor, key, entry, call);
}

sq_status sq_keyed_entry(sq_state *state, sq_queue_state *queue, const sq_digest *digest,
                         sq_item **entry, sq_call *call)
{
    SQ_TRY(sq_key_holder(state, queue, digest, entry, call));
    *entry = if_waiting(*entry);
    return SQ_OK;
}

static sq_status take_key_away(sq_state *state, const sq_queue_state *queue,
                               const sq_digest *digest, sq_call *call)
{
    sq_item *item;
    SQ_TRY(get_key(state, queue, digest, &item, call));
    if (item) {
        sq_tree_remove(&state->tree, &state->key_cursor, call);
        state->changes++;
    }
    return SQ_OK;
}

sq_status sq_key_give(sq_state *state, sq_queue_state *queue, sq_run message,
                      const sq_digest *digest, sq_call *call)
{
    uint64_t slot = sq_key_slot(queue->id, digest);
    sq_item *entry, *item;
    SQ_TRY(get_waiting(state, queue, message, &entry, call));
    if (!entry)
        return take_key_away(state, queue, digest, call);
    if (entry->entry.history != 0)
        return SQ_OK;
    sq_tree_touch(&state->tree, &queue->cursor);
    entry->flags |= SQ_FLAG_KEYED;
    entry->entry.key_slot = slot;
    SQ_TRY(sq_tree_put(&state->tree, &state->key_cursor, key_at(slot), &item, call));
    item->keyed = (sq_key_value){queue->id, message.first, message.lane, *digest};
    return SQ_OK;
}

sq_status sq_key_list(sq_state *state, sq_queue_state *queue, sq_run row, sq_bytes text,
                      sq_call *call)
{
    sq_item *entry;
    SQ_TRY(get_waiting(state, queue, row, &entry, call));
    if (!entry || (entry->flags & (SQ_FLAG_KEYED | SQ_FLAG_LISTED)) != SQ_FLAG_KEYED)
        return SQ_OK;
    sq_tree_touch(&state->tree, &queue->cursor);
    entry->flags |= SQ_FLAG_LISTED;
    return sq_trie_add(state, queue->generation, text, row.first, call);
}

sq_status sq_key_claim_slot(sq_state *state, uint64_t slot, sq_call *call)
{
    SQ_TRY(sq_tree_seek(&state->tree, &state->key_cursor, key_at(slot), call));
    sq_tree_claim(&state->tree, &state->key_cursor);
    return SQ_OK;
}

sq_status sq_key_claim(sq_state *state, const sq_item *entry, sq_call *call)
{
    SQ_TRY(sq_key_claim_slot(state, entry->entry.key_slot, call));
    return entry->flags & SQ_FLAG_LISTED ? sq_trie_claim_removal(state, entry->key, call) : SQ_OK;
}

sq_status sq_key_forget(sq_state *state, const sq_item *entry, sq_call *call)
{
    sq_item *item;
    SQ_TRY(get_slot(state, entry->entry.key_slot, &item, call));
    if (item && item->keyed.id == entry->key.minor)
        sq_tree_remove(&state->tree, &state->key_cursor, call);
    return entry->flags & SQ_FLAG_LISTED ? sq_trie_remove(state, entry->key, call) : SQ_OK;
}
