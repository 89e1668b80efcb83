#include "state/coalescing.h"

#include "state/trie.h"

uint64_t sq_key_slot(uint64_t queue, const sq_digest *digest)
{
    uint64_t start;
    memcpy(&start, digest->bytes, sizeof start);
    return start + queue;
}

static sq_key home_of(uint64_t slot)
{
    return sq_key_of(SQ_KIND_KEY, 0, slot);
}

/* An item is sought by the id of its message, or else by its queue and digest. */
typedef struct sought {
    uint64_t slot, id, queue;
    const sq_digest *digest;
} sought;

static sought by_digest(const sq_queue_state *queue, const sq_digest *digest)
{
    return (sought){sq_key_slot(queue->id, digest), .queue = queue->id, .digest = digest};
}

static sought by_entry(const sq_item *entry)
{
    return (sought){entry->entry.key_slot, .id = entry->key.minor};
}

static bool is_sought(const sq_item *item, const sought *key)
{
    return key->digest ? sq_is_key(&item->keyed, key->queue, key->digest)
                       : item->keyed.id == key->id;
}

static sq_status rule_out_overflow(sq_state *state, sq_call *call)
{
    const sq_query all = sq_query_between(sq_key_of(SQ_KIND_KEY, 1, 0),
                                          sq_key_of(SQ_KIND_KEY + 1, 0, 0), SQ_MARK_PLAIN);
    sq_item *item;
    SQ_TRY(sq_tree_find(&state->tree, &state->key_cursor, &all, &item, call));
    state->keys_are_all_at_home = !item;
    return SQ_OK;
}

SQ_RARE static sq_status search_overflow(sq_state *state, sought key, sq_key *vacant,
                                         sq_item **item, sq_call *call)
{
    sq_query rest = sq_query_overflow(key.slot);
    *vacant = *item ? rest.from : home_of(key.slot);
    SQ_TRY(rule_out_overflow(state, call));
    for (;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->key_cursor, &rest, item, call));
        if (!*item || is_sought(*item, &key))
            return SQ_OK;
        vacant->minor += sq_key_equal(*vacant, (*item)->key);
    }
}

/* Puts the key cursor on the item. If there is none, `*vacant` is the place for one. */
static inline sq_status find(sq_state *state, sought key, sq_key *vacant, sq_item **item,
                             sq_call *call)
{
    *vacant = home_of(key.slot);
    SQ_TRY(sq_tree_get(&state->tree, &state->key_cursor, *vacant, item, call));
    if (*item ? is_sought(*item, &key) : state->keys_are_all_at_home)
        return SQ_OK;
    return search_overflow(state, key, vacant, item, call);
}

/* The home is claimed in any case, since the change may leave it vacant and then use it. */
static sq_status claim(sq_state *state, sought key, sq_call *call)
{
    sq_item *item;
    sq_key place = home_of(key.slot);
    SQ_TRY(sq_tree_get(&state->tree, &state->key_cursor, place, &item, call));
    sq_tree_claim(&state->tree, &state->key_cursor);
    if (item ? is_sought(item, &key) : state->keys_are_all_at_home)
        return SQ_OK;
    SQ_TRY(search_overflow(state, key, &place, &item, call));
    if (!item)
        SQ_TRY(sq_tree_seek(&state->tree, &state->key_cursor, place, call));
    sq_tree_claim(&state->tree, &state->key_cursor);
    return SQ_OK;
}

sq_status sq_key_naming(sq_state *state, const sq_item *entry, sq_item **item, sq_call *call)
{
    sq_key vacant;
    return find(state, by_entry(entry), &vacant, item, call);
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
    sq_key vacant;
    return find(state, by_digest(queue, digest), &vacant, item, call);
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
    sought key = by_digest(queue, digest);
    sq_item *entry, *item;
    sq_key vacant;
    SQ_TRY(get_waiting(state, queue, message, &entry, call));
    if (!entry)
        return take_key_away(state, queue, digest, call);
    if (entry->entry.history != 0)
        return SQ_OK;
    sq_tree_touch(&state->tree, &queue->cursor);
    entry->flags |= SQ_FLAG_KEYED;
    entry->entry.key_slot = key.slot;
    SQ_TRY(find(state, key, &vacant, &item, call));
    if (item) {
        sq_tree_touch(&state->tree, &state->key_cursor);
    } else {
        SQ_TRY(sq_tree_put(&state->tree, &state->key_cursor, vacant, &item, call));
        state->keys_are_all_at_home &= sq_owner_of(vacant) == 0;
    }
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

sq_status sq_key_claim_giving(sq_state *state, const sq_queue_state *queue, const sq_digest *digest,
                              sq_call *call)
{
    return claim(state, by_digest(queue, digest), call);
}

sq_status sq_key_claim(sq_state *state, const sq_item *entry, sq_call *call)
{
    SQ_TRY(claim(state, by_entry(entry), call));
    return entry->flags & SQ_FLAG_LISTED ? sq_trie_claim_removal(state, entry->key, call) : SQ_OK;
}

sq_status sq_key_forget(sq_state *state, const sq_item *entry, sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_key_naming(state, entry, &item, call));
    if (item)
        sq_tree_remove(&state->tree, &state->key_cursor, call);
    return entry->flags & SQ_FLAG_LISTED ? sq_trie_remove(state, entry->key, call) : SQ_OK;
}
