/* Creating, listing and deleting queues. */
#include "paging/strategy.h"
#include "queue/forwarding.h"
#include "queue/lifetime.h"
#include "queue/notices.h"
#include "queue/notifications.h"
#include "queue/perform.h"
#include "state/catalog.h"

typedef struct create {
    bool durable, wide;
    sq_bytes definition;
    sq_queue **queue;
} create;

static sq_change change_for(sq_bytes definition, bool durable)
{
    return (sq_change){
        .need = {.new_items = definition.size / SQ_CHUNK_SIZE + 2, .places = 2, .adds = true},
        .durable = durable};
}

/* A queue starts on the generation that is its id, so a wide one is purged at once. */
static sq_status put_widening(sq_engine *engine, uint64_t queue, sq_change *change, sq_call *call)
{
    sq_run_writer no_runs = {.buffer = &engine->journal->records};
    uint64_t generation = engine->state->next_wide;
    if (generation == SQ_MAX_WIDE)
        return SQ_FAIL(call, SQ_INVALID,
                       "this store has made all the queues with signed priorities that one can: "
                       "export it, and import it into another");
    sq_put_record(no_runs.buffer, &(sq_record){SQ_RECORD_PURGE, queue, {.generation = generation}});
    sq_end_runs(&no_runs);
    change->need.new_items++;
    change->need.places++;
    return SQ_OK;
}

static sq_status create_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const create *c = arguments;
    sq_queue_table *queues = &engine->state->queues;
    uint64_t id = engine->state->next_object;
    SQ_TRY(sq_schedule_reserve(&engine->schedule, queues->count + 1, call));
    sq_buffer *records = sq_journal_begin(engine->journal);
    sq_put_record(records, &(sq_record){SQ_RECORD_CREATE_QUEUE, id, {.durable = c->durable}});
    if (c->durable)
        sq_put_record(records, &(sq_record){SQ_RECORD_DEFINE, id, {.definition = c->definition}});
    sq_change change = change_for(c->definition, c->durable);
    if (c->wide)
        SQ_TRY(put_widening(engine, id, &change, call));
    change.has_notes = sq_note_answer(engine->state, id, call);
    SQ_TRY(sq_journal_write(engine->journal, &change, call));
    sq_queue *queue = sq_queue_of(sq_queues_find(queues, id));
    SQ_ASSERT(queue);
    sq_queue_start(engine, queue);
    *c->queue = sq_queue_retain(queue);
    return SQ_OK;
}

static sq_status check_definition(sq_bytes definition, sq_call *call)
{
    if (definition.size > SQ_MAX_DEFINITION)
        return SQ_FAIL(call, SQ_INVALID, "a queue's definition is at most 1 MiB");
    return SQ_OK;
}

sq_status sq_queue_create(sq_store *store, unsigned flags, sq_bytes definition, sq_queue **queue,
                          sq_call *call)
{
    *queue = NULL;
    SQ_TRY(check_definition(definition, call));
    create c = {flags & SQ_DURABLE, flags & SQ_WIDE, definition, queue};
    sq_status status = sq_perform(sq_engine_of(store), create_action, &c, call);
    if (status != SQ_OK) {
        sq_queue_release(*queue);
        *queue = NULL;
    }
    return status;
}

static sq_status redefine_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const create *c = arguments;
    sq_queue *queue = *c->queue;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    if (!queue->state.durable)
        return SQ_OK;
    sq_put_record(sq_journal_begin(engine->journal),
                  &(sq_record){SQ_RECORD_DEFINE, queue->state.id, {.definition = c->definition}});
    SQ_TRY(sq_catalog_claim_all(engine->state, SQ_KIND_DEFINITION, queue->state.id, call));
    sq_change change = change_for(c->definition, true);
    return sq_journal_write(engine->journal, &change, call);
}

sq_status sq_queue_redefine(sq_queue *queue, sq_bytes definition, sq_call *call)
{
    SQ_TRY(check_definition(definition, call));
    return sq_perform(queue->engine, redefine_action,
                      &(create){.definition = definition, .queue = &queue}, call);
}

typedef struct listing {
    uint64_t from;
    sq_queue **queue;
    sq_payload **definition;
} listing;

static sq_status read_next(sq_engine *engine, void *arguments, sq_call *call)
{
    const listing *l = arguments;
    sq_queue_state *next = sq_queues_from(&engine->state->queues, l->from);
    if (!next)
        return SQ_OK;
    SQ_TRY(sq_catalog_read(engine->state, SQ_KIND_DEFINITION, next->id, l->definition, call));
    *l->queue = sq_queue_retain(sq_queue_of(next));
    return SQ_OK;
}

sq_status sq_queue_next(sq_store *store, const sq_queue *previous, sq_queue **queue,
                        sq_payload **definition, sq_call *call)
{
    listing l = {previous ? previous->state.id + 1 : 0, queue, definition};
    *queue = NULL;
    return sq_perform_query(sq_engine_of(store), read_next, &l, call);
}

typedef struct deletion {
    sq_queue *queue;
    uint64_t *count;
    bool only_if_empty;
} deletion;

static sq_status delete_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const deletion *d = arguments;
    sq_queue *queue = d->queue;
    const sq_queue_counts *counts = &queue->state.counts;
    SQ_TRY(sq_hold_after_letters(engine, queue, call));
    *d->count = counts->ready + (d->only_if_empty ? counts->delayed + counts->dying : 0);
    if (d->only_if_empty && *d->count > 0)
        return SQ_OK;
    uint64_t letters = counts->dying;
    if (letters > 0) /* a store that is closing has not tried to move them */
        SQ_TRY(sq_check_open(engine->lock, call));
    sq_put_record(sq_journal_begin(engine->journal),
                  &(sq_record){.type = SQ_RECORD_DELETE_QUEUE, .object = queue->state.id});
    sq_change change = {.need = {.new_items = 1, .places = 1},
                        .durable = queue->state.durable,
                        .outlasts_pauses = true};
    change.has_notes = sq_note_answer(engine->state, *d->count, call);
    sq_status status = sq_journal_write(engine->journal, &change, call);
    if (queue->state.deleted) {
        sq_notice *notice = letters > 0 && queue->route
                                ? sq_add_notice(engine, SQ_LOST_WITH_QUEUE, queue, call)
                                : NULL;
        if (notice)
            notice->losses = letters;
        sq_set_sweep(engine, queue, SQ_NEVER);
        engine->page_ins_of_deleted += sq_page_ins(queue);
        engine->page_outs_of_deleted += queue->state.bodies.released;
        sq_detach_strategy(engine->paging, &queue->state);
        sq_queue_stop(queue);
        sq_room_made(engine, queue, call);
    }
    return status;
}

sq_status sq_queue_delete(sq_queue *queue, uint64_t *removed, sq_call *call)
{
    return sq_perform(queue->engine, delete_action, &(deletion){queue, removed, false}, call);
}

sq_status sq_queue_delete_if_empty(sq_queue *queue, uint64_t *waiting, sq_call *call)
{
    return sq_perform(queue->engine, delete_action, &(deletion){queue, waiting, true}, call);
}
