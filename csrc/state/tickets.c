#include "state/tickets.h"

#include "state/entries.h"

static sq_key key_of(const sq_state *state, uint64_t number)
{
    return sq_key_of(SQ_KIND_TICKET, state->tree.nodes.epoch, number);
}

sq_status sq_ticket_follow(sq_state *state, sq_ticket_value ticket, sq_queue **queue,
                           sq_item **entry, sq_call *call)
{
    *queue = sq_queues_find(&state->queues, ticket.queue);
    *entry = NULL;
    if (!*queue || (*queue)->counts.dying == 0)
        return SQ_OK;
    sq_key first = sq_entry_key((*queue)->shelf, (uint8_t)ticket.lane, ticket.first);
    sq_query run =
        sq_query_between(first, (sq_key){first.major, first.minor + ticket.count}, SQ_MARK_DYING);
    return sq_entry_find(state, *queue, &(*queue)->cursor, &run, entry, call);
}

/* No frame records a discard, and a full disk has no room for all the tickets that the log has ever
 * made. Damage is left for whoever reads the line to report. */
static void discard_spent(sq_state *state, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_item *ticket, *entry;
    sq_queue *queue;
    while (sq_tickets_first(state, UINT64_MAX, &ticket, &aside) == SQ_OK && ticket &&
           sq_ticket_follow(state, ticket->ticket, &queue, &entry, &aside) == SQ_OK && !entry &&
           sq_tickets_discard(state, &aside) == SQ_OK)
        continue;
}

sq_status sq_tickets_add(sq_state *state, const sq_queue *queue, sq_run run, sq_call *call)
{
    sq_item *item;
    if (state->replaying)
        discard_spent(state, call);
    SQ_TRY(sq_tree_put(&state->tree, &state->ticket_cursor, key_of(state, state->next_ticket),
                       &item, call));
    item->ticket = (sq_ticket_value){queue->id, run.first, run.count, run.lane};
    state->next_ticket++;
    state->ticketed += run.count;
    return SQ_OK;
}

sq_status sq_tickets_first(sq_state *state, uint64_t until, sq_item **ticket, sq_call *call)
{
    sq_key end = key_of(state, sq_min(until, state->next_ticket));
    sq_query query = sq_query_between(state->first_ticket, end, SQ_MARK_ANY);
    *ticket = NULL;
    if (!sq_key_less(query.from, query.to))
        return SQ_OK;
    SQ_TRY(sq_tree_find(&state->tree, &state->ticket_cursor, &query, ticket, call));
    state->first_ticket = *ticket ? (*ticket)->key : end;
    return SQ_OK;
}

sq_status sq_tickets_discard(sq_state *state, sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_tree_get(&state->tree, &state->ticket_cursor, state->first_ticket, &item, call));
    if (item) {
        state->ticketed -= sq_min(state->ticketed, item->ticket.count);
        sq_tree_remove(&state->tree, &state->ticket_cursor, call);
    }
    state->changes++;
    sq_tickets_skip(state);
    return SQ_OK;
}

uint64_t sq_tickets_waiting(const sq_state *state)
{
    sq_key first = state->first_ticket;
    return state->next_ticket - (sq_key_less(first, key_of(state, 1)) ? 1 : first.minor);
}
