#include "state/garbage.h"

#include "state/catalog.h"
#include "state/entries.h"
#include "state/outbox.h"
#include "state/seen_keys.h"

/* The pages are loaded first, so that a failed read is unlikely to leave a removal half done. */
static sq_status reap_one(sq_state *state, sq_cursor *cursor, sq_key key, sq_call *call)
{
    SQ_TRY(sq_tree_seek(&state->tree, cursor, key, call));
    call->insists = true;
    sq_status status = sq_entry_remove(state, NULL, cursor, sq_cursor_item(cursor), call);
    call->insists = false;
    return status == SQ_OK ? SQ_OK : SQ_FAILED;
}

static sq_status reap_matches(sq_state *state, sq_query query, unsigned *most, uint64_t most_dirty,
                              sq_call *call)
{
    sq_tree *tree = &state->tree;
    for (sq_cursor cursor = {0}; *most > 0; --*most) {
        sq_item *item;
        SQ_TRY(sq_next_item(tree, &cursor, &query, &item, call));
        if (!item)
            break;
        sq_key key = item->key;
        sq_tree_forget_claims(tree);
        SQ_TRY(sq_entry_claim_removal(state, &cursor, item, call));
        if (tree->nodes.dirty + tree->claimed > most_dirty) {
            *most = 0;
            break;
        }
        SQ_TRY(reap_one(state, &cursor, key, call));
    }
    return SQ_OK;
}

static sq_status reap_outbox(sq_state *state, unsigned most, sq_call *call)
{
    sq_query query = sq_query_kind(SQ_KIND_OUTBOX);
    while (most > 0) {
        sq_item *item;
        SQ_TRY(sq_next_item(&state->tree, &state->outbox_cursor, &query, &item, call));
        if (!item) {
            state->has_garbage = false;
            break;
        }
        const sq_queue_state *queue = sq_queues_find(&state->queues, sq_owner_of(item->key));
        if (queue && queue->counts.dying > 0) {
            query.from = sq_outbox_key(queue->id + 1, 0);
        } else {
            SQ_TRY(sq_outbox_discard(state, item->key, call));
            most--;
        }
    }
    return SQ_OK;
}

sq_status sq_reap(sq_state *state, unsigned most, sq_call *call)
{
    return sq_reap_within(state, most, UINT32_MAX, call);
}

sq_status sq_reap_within(sq_state *state, unsigned most, uint64_t pages, sq_call *call)
{
    const uint64_t most_dirty = state->tree.nodes.dirty + pages;
    sq_query dropped = sq_query_owner(SQ_KIND_DROPPED, 0);
    SQ_TRY(reap_matches(state, sq_query_between(SQ_FIRST_KEY, SQ_END_KEY, SQ_MARK_GHOST), &most,
                        most_dirty, call));
    SQ_TRY(sq_reap_seen_keys(state, &most, call));
    while (most > 0) {
        sq_item *item;
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &dropped, &item, call));
        if (!item) {
            SQ_TRY(sq_reap_windows_of_deleted(state, &most, call));
            return reap_outbox(state, most, call);
        }
        sq_key key = item->key;
        SQ_TRY(reap_matches(state, sq_query_generation(key.minor % SQ_MAX_WIDE, SQ_MARK_ANY), &most,
                            most_dirty, call));
        if (most > 0) {
            SQ_TRY(sq_catalog_remove(state, key, call));
            state->changes++;
            most--;
        }
    }
    return SQ_OK;
}
