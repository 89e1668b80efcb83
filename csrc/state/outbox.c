#include "state/outbox.h"

#include "state/entries.h"

void sq_outbox_count(sq_state *state, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_query query = sq_query_kind(SQ_KIND_OUTBOX);
    sq_item *item;
    state->outbox_entries = 0;
    while (sq_next_item(&state->tree, &state->outbox_cursor, &query, &item, &aside) == SQ_OK &&
           item)
        state->outbox_entries++;
}

sq_status sq_outbox_first(sq_state *state, sq_queue_state *queue, sq_item **item, sq_call *call)
{
    sq_query query = sq_query_owner(SQ_KIND_OUTBOX, queue->id);
    query.from.minor = queue->outbox_from;
    SQ_TRY(sq_tree_find(&state->tree, &state->outbox_cursor, &query, item, call));
    if (*item)
        queue->outbox_from = (*item)->key.minor;
    return SQ_OK;
}

sq_status sq_outbox_follow(sq_state *state, sq_queue_state *queue, sq_outbox_entry_value run,
                           sq_item **entry, sq_call *call)
{
    sq_key first = sq_entry_key(queue->generation, (int32_t)run.lane, run.first);
    sq_query query =
        sq_query_between(first, (sq_key){first.major, first.minor + run.count}, SQ_MARK_DYING);
    *entry = NULL;
    return queue->counts.dying > 0
               ? sq_entry_find(state, queue, &queue->cursor, &query, entry, call)
               : SQ_OK;
}

sq_status sq_outbox_discard(sq_state *state, sq_key key, sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_tree_get(&state->tree, &state->outbox_cursor, key, &item, call));
    if (item) {
        sq_tree_remove(&state->tree, &state->outbox_cursor, call);
        state->outbox_entries -= state->outbox_entries > 0;
        state->changes++;
    }
    return SQ_OK;
}

/* No frame records a discard, and a full disk has no room for all the entries that the log has ever
 * made. Damage is left for whoever reads the outbox to report. */
static void discard_used(sq_state *state, sq_queue_state *queue, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_item *item, *entry;
    while (sq_outbox_first(state, queue, &item, &aside) == SQ_OK && item &&
           sq_outbox_follow(state, queue, item->outbox_entry, &entry, &aside) == SQ_OK && !entry &&
           sq_outbox_discard(state, sq_outbox_key(queue->id, queue->outbox_from), &aside) == SQ_OK)
        continue;
}

sq_status sq_outbox_add(sq_state *state, sq_queue_state *queue, sq_run run, sq_call *call)
{
    sq_item *item;
    if (state->replaying)
        discard_used(state, queue, call);
    SQ_TRY(sq_tree_put(&state->tree, &state->outbox_cursor,
                       sq_outbox_key(queue->id, state->next_outbox_entry), &item, call));
    item->outbox_entry = (sq_outbox_entry_value){queue->id, run.first, run.count, run.lane};
    state->next_outbox_entry++;
    state->outbox_entries++;
    return SQ_OK;
}
