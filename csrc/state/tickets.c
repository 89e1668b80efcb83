#include "state/tickets.h"

static sq_key key_of(const sq_state *state, uint64_t number)
{
    return sq_key_of(SQ_KIND_TICKET, state->tree.nodes.epoch, number);
}

sq_status sq_tickets_add(sq_state *state, const sq_queue *queue, sq_run run, sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_tree_put(&state->tree, &state->ticket_cursor, key_of(state, state->next_ticket),
                       &item, call));
    item->ticket = (sq_ticket_value){queue->id, run.first, run.count, run.lane};
    state->next_ticket++;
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
    if (item)
        sq_tree_remove(&state->tree, &state->ticket_cursor, call);
    state->changes++;
    sq_tickets_skip(state);
    return SQ_OK;
}
