/* The caller's own durable records, such as exchanges and bindings. */
#include "queue/perform.h"
#include "state/catalog.h"

typedef struct declare {
    sq_bytes text;
    uint64_t *number;
    bool deletes;
} declare;

static sq_status declare_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const declare *d = arguments;
    sq_state *state = engine->state;
    sq_change change = {
        .need = {.new_items = d->text.size / SQ_CHUNK_SIZE + 1, .places = 1, .adds = !d->deletes},
        .durable = true};
    *d->number = state->next_object;
    sq_put_record(sq_journal_begin(engine->journal),
                  &(sq_record){SQ_RECORD_DECLARE, *d->number, {.definition = d->text}});
    SQ_TRY(sq_tree_seek(&state->tree, &state->catalog_cursor,
                        sq_key_of(SQ_KIND_DECLARATION, *d->number, 0), call));
    sq_tree_claim(&state->tree, &state->catalog_cursor);
    change.has_notes = sq_note_answer(state, *d->number, call);
    return sq_journal_write(engine->journal, &change, call);
}

static sq_status perform_declare(sq_store *store, declare d, sq_call *call)
{
    if (d.text.size - 1 >= SQ_MAX_DEFINITION)
        return SQ_FAIL(call, SQ_INVALID, "a declaration takes from 1 byte to 1 MiB");
    return sq_perform(sq_engine_of(store), declare_action, &d, call);
}

sq_status sq_declare(sq_store *store, sq_bytes text, uint64_t *number, sq_call *call)
{
    return perform_declare(store, (declare){text, number, .deletes = false}, call);
}

sq_status sq_declare_deletion(sq_store *store, sq_bytes text, uint64_t *number, sq_call *call)
{
    return perform_declare(store, (declare){text, number, .deletes = true}, call);
}

typedef struct undeclare {
    const uint64_t *numbers;
    size_t count;
} undeclare;

static sq_status undeclare_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const undeclare *u = arguments;
    sq_buffer *records = sq_journal_begin(engine->journal);
    for (size_t i = 0; i < u->count; i++) {
        if (u->numbers[i] >= engine->state->next_object)
            return SQ_FAIL(call, SQ_INVALID, "no declaration has had that number");
        sq_put_record(records, &(sq_record){.type = SQ_RECORD_DECLARE, .object = u->numbers[i]});
        sq_count_work(call, 1);
        SQ_TRY_IO(call,
                  sq_catalog_claim_all(engine->state, SQ_KIND_DECLARATION, u->numbers[i], call));
    }
    return u->count > 0
               ? sq_journal_write(engine->journal,
                                  &(sq_change){.durable = true, .outlasts_pauses = true}, call)
               : SQ_OK;
}

sq_status sq_undeclare(sq_store *store, const uint64_t *numbers, size_t count, sq_call *call)
{
    return sq_perform(sq_engine_of(store), undeclare_action, &(undeclare){numbers, count}, call);
}

typedef struct reading {
    uint64_t *number;
    sq_payload **text;
} reading;

static sq_status read_next(sq_engine *engine, void *arguments, sq_call *call)
{
    const reading *r = arguments;
    sq_state *state = engine->state;
    sq_query later = sq_query_kind(SQ_KIND_DECLARATION);
    sq_item *chunk;
    if (*r->number >= SQ_MAX_OBJECT)
        return SQ_OK;
    later.from = sq_key_of(SQ_KIND_DECLARATION, *r->number + 1, 0);
    SQ_TRY(sq_tree_find(&state->tree, &state->catalog_cursor, &later, &chunk, call));
    if (!chunk)
        return SQ_OK;
    uint64_t number = sq_owner_of(chunk->key);
    sq_status status = sq_catalog_read(state, SQ_KIND_DECLARATION, number, r->text, call);
    if (status != SQ_WOULD_BLOCK)
        *r->number = number;
    return status;
}

sq_status sq_declaration_next(sq_store *store, uint64_t *number, sq_payload **text, sq_call *call)
{
    *text = NULL;
    return sq_perform_query(sq_engine_of(store), read_next, &(reading){number, text}, call);
}
