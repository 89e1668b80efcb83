/* The caller's own durable records, such as exchanges and bindings. */
#include "engine/journal.h"
#include "state/catalog.h"

typedef struct declare {
    sq_bytes text;
    uint64_t *number;
} declare;

static sq_status declare_action(sq_store *store, void *arguments, sq_call *call)
{
    const declare *d = arguments;
    sq_state *state = &store->state;
    sq_change change = {.new_items = (uint32_t)d->text.size / SQ_CHUNK_SIZE + 1,
                        .places = 1,
                        .durable = true,
                        .adds = true};
    *d->number = state->next_object;
    sq_put_record(sq_journal_begin(store),
                  &(sq_record){SQ_RECORD_DECLARE, *d->number, {.definition = d->text}});
    SQ_TRY(sq_tree_seek(&state->tree, &state->catalog_cursor,
                        sq_key_of(SQ_KIND_DECLARATION, *d->number, 0), call));
    sq_tree_claim(&state->tree, &state->catalog_cursor);
    return sq_journal_write(store, &change, call);
}

sq_status sq_declare(sq_store *store, sq_bytes text, uint64_t *number, sq_call *call)
{
    if (text.size - 1 >= SQ_MAX_DEFINITION)
        return SQ_FAIL(call, SQ_INVALID, "a declaration takes from 1 byte to 1 MiB");
    return sq_run_action(store, declare_action, &(declare){text, number}, call);
}

typedef struct undeclare {
    const uint64_t *numbers;
    size_t count;
} undeclare;

static sq_status undeclare_action(sq_store *store, void *arguments, sq_call *call)
{
    const undeclare *u = arguments;
    sq_buffer *records = sq_journal_begin(store);
    for (size_t i = 0; i < u->count; i++) {
        if (u->numbers[i] >= store->state.next_object)
            return SQ_FAIL(call, SQ_INVALID, "no declaration has had that number");
        sq_put_record(records, &(sq_record){.type = SQ_RECORD_DECLARE, .object = u->numbers[i]});
        SQ_TRY(sq_catalog_claim_all(&store->state, SQ_KIND_DECLARATION, u->numbers[i], call));
    }
    return u->count > 0 ? sq_journal_write(store, &(sq_change){.durable = true}, call) : SQ_OK;
}

sq_status sq_undeclare(sq_store *store, const uint64_t *numbers, size_t count, sq_call *call)
{
    return sq_run_action(store, undeclare_action, &(undeclare){numbers, count}, call);
}

static sq_status read_next(sq_state *state, uint64_t *number, sq_payload **text, sq_call *call)
{
    sq_query later = sq_query_kind(SQ_KIND_DECLARATION);
    sq_item *chunk;
    if (*number >= SQ_MAX_OBJECT)
        return SQ_OK;
    later.from = sq_key_of(SQ_KIND_DECLARATION, *number + 1, 0);
    SQ_TRY(sq_tree_find(&state->tree, &state->catalog_cursor, &later, &chunk, call));
    if (!chunk)
        return SQ_OK;
    *number = sq_owner_of(chunk->key);
    return sq_catalog_read(state, SQ_KIND_DECLARATION, *number, text, call);
}

sq_status sq_declaration_next(sq_store *store, uint64_t *number, sq_payload **text, sq_call *call)
{
    *text = NULL;
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, read_next(&store->state, number, text, call), call);
}
