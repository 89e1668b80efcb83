#include "state/outbox.h"

#include "state/entries.h"

static sq_key key_of(const sq_state *state, uint64_t number)
{
    return sq_key_of(SQ_KIND_OUTBOX, state->tree.nodes.epoch, number);
}

sq_status sq_outbox_entry_follow(sq_state *state, sq_outbox_entry_value outbox_entry,
                                 sq_queue **queue, sq_item **entry, sq_call *call)
{
    *queue = sq_queues_find(&state->queues, outbox_entry.queue);
    *entry = NULL;
    if (!*queue || (*queue)->counts.dying == 0)
        return SQ_OK;
    sq_key first =
        sq_entry_key((*queue)->generation, (uint8_t)outbox_entry.lane, outbox_entry.first);
    sq_query run = sq_query_between(first, (sq_key){first.major, first.minor + outbox_entry.count},
                                    SQ_MARK_DYING);
    return sq_entry_find(state, *queue, &(*queue)->cursor, &run, entry, call);
}

/* No frame records a discard, and a full disk has no room for all the outbox entries that the log
 * has ever made. Damage is left for whoever reads the line to report. */
static void discard_retired(sq_state *state, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_item *outbox_entry, *entry;
    sq_queue *queue;
    while (sq_outbox_first(state, UINT64_MAX, &outbox_entry, &aside) == SQ_OK && outbox_entry &&
           sq_outbox_entry_follow(state, outbox_entry->outbox_entry, &queue, &entry, &aside) ==
               SQ_OK &&
           !entry && sq_outbox_discard(state, &aside) == SQ_OK)
        continue;
}

sq_status sq_outbox_add(sq_state *state, const sq_queue *queue, sq_run run, sq_call *call)
{
    sq_item *item;
    if (state->replaying)
        discard_retired(state, call);
    SQ_TRY(sq_tree_put(&state->tree, &state->outbox_cursor, key_of(state, state->next_outbox_entry),
                       &item, call));
    item->outbox_entry = (sq_outbox_entry_value){queue->id, run.first, run.count, run.lane};
    state->next_outbox_entry++;
    state->ticketed += run.count;
    return SQ_OK;
}

sq_status sq_outbox_first(sq_state *state, uint64_t until, sq_item **outbox_entry, sq_call *call)
{
    sq_key end = key_of(state, sq_min(until, state->next_outbox_entry));
    sq_query query = sq_query_between(state->first_outbox_entry, end, SQ_MARK_ANY);
    *outbox_entry = NULL;
    if (!sq_key_less(query.from, query.to))
        return SQ_OK;
    SQ_TRY(sq_tree_find(&state->tree, &state->outbox_cursor, &query, outbox_entry, call));
    state->first_outbox_entry = *outbox_entry ? (*outbox_entry)->key : end;
    return SQ_OK;
}

sq_status sq_outbox_discard(sq_state *state, sq_call *call)
{
    sq_item *item;
    SQ_TRY(
        sq_tree_get(&state->tree, &state->outbox_cursor, state->first_outbox_entry, &item, call));
    if (item) {
        state->ticketed -= sq_min(state->ticketed, item->outbox_entry.count);
        sq_tree_remove(&state->tree, &state->outbox_cursor, call);
    }
    state->changes++;
    sq_outbox_skip(state);
    return SQ_OK;
}

uint64_t sq_outbox_waiting(const sq_state *state)
{
    sq_key first = state->first_outbox_entry;
    return state->next_outbox_entry - (sq_key_less(first, key_of(state, 1)) ? 1 : first.minor);
}
