/* Creating, listing and deleting queues. */
#include "engine/journal.h"
#include "engine/limits.h"
#include "engine/news.h"
#include "engine/pace.h"
#include "state/catalog.h"

typedef struct create {
    bool durable;
    sq_bytes definition;
    sq_queue **queue;
} create;

static sq_change change_for(sq_bytes definition, bool durable)
{
    return (sq_change){
        .new_items = (uint32_t)definition.size / SQ_CHUNK_SIZE + 2,
        .places = 2,
        .durable = durable,
        .adds = true,
    };
}

static sq_status create_action(sq_store *store, void *arguments, sq_call *call)
{
    const create *c = arguments;
    sq_queues *queues = &store->state.queues;
    uint64_t id = store->state.next_object;
    SQ_TRY(sq_schedule_reserve(&store->schedule, queues->count + 1, call));
    sq_buffer *records = sq_journal_begin(store);
    sq_put_record(records, &(sq_record){SQ_RECORD_CREATE_QUEUE, id, {.durable = c->durable}});
    if (c->durable)
        sq_put_record(records, &(sq_record){SQ_RECORD_DEFINE, id, {.definition = c->definition}});
    sq_change change = change_for(c->definition, c->durable);
    SQ_TRY(sq_journal_write(store, &change, call));
    sq_queue *queue = sq_queues_find(queues, id);
    SQ_ASSERT(queue);
    queue->runtime.store = store;
    *c->queue = sq_queue_retain(queue);
    return SQ_OK;
}

static sq_status check_definition(sq_bytes definition, sq_call *call)
{
    if (definition.size > SQ_MAX_DEFINITION)
        return SQ_FAIL(call, SQ_INVALID, "a queue's definition is at most 1 MiB");
    return SQ_OK;
}

sq_status sq_queue_create(sq_store *store, bool durable, sq_bytes definition, sq_queue **queue,
                          sq_call *call)
{
    *queue = NULL;
    SQ_TRY(check_definition(definition, call));
    sq_status status =
        sq_run_action(store, create_action, &(create){durable, definition, queue}, call);
    if (status != SQ_OK) {
        sq_queue_release(*queue);
        *queue = NULL;
    }
    return status;
}

static sq_status redefine_action(sq_store *store, void *arguments, sq_call *call)
{
    const create *c = arguments;
    const sq_queue *queue = *c->queue;
    SQ_TRY(sq_check_queue(queue, call));
    if (!queue->durable)
        return SQ_OK;
    sq_put_record(sq_journal_begin(store),
                  &(sq_record){SQ_RECORD_DEFINE, queue->id, {.definition = c->definition}});
    SQ_TRY(sq_catalog_claim_all(&store->state, SQ_KIND_DEFINITION, queue->id, call));
    sq_change change = change_for(c->definition, true);
    return sq_journal_write(store, &change, call);
}

sq_status sq_queue_redefine(sq_queue *queue, sq_bytes definition, sq_call *call)
{
    SQ_TRY(check_definition(definition, call));
    return sq_run_action(queue->runtime.store, redefine_action, &(create){true, definition, &queue},
                         call);
}

sq_status sq_queue_next(sq_store *store, const sq_queue *previous, sq_queue **queue,
                        sq_payload **definition, sq_call *call)
{
    *queue = NULL;
    SQ_TRY(sq_enter(store, call));
    sq_queue *next = sq_queues_from(&store->state.queues, previous ? previous->id + 1 : 0);
    sq_status status =
        next ? sq_catalog_read(&store->state, SQ_KIND_DEFINITION, next->id, definition, call)
             : SQ_OK;
    if (next && status == SQ_OK)
        *queue = sq_queue_retain(next);
    return sq_leave(store, status, call);
}

static sq_status set_policy(sq_store *store, sq_queue *queue, sq_policy policy, sq_call *call)
{
    SQ_TRY(sq_check_queue(queue, call));
    queue->runtime.policy = policy;
    sq_pace_sample(queue, sq_now(store));
    if (policy.dead_letters)
        store->state.log.spares.kept = 2;
    if (queue->counts.ready > 0)
        sq_sweep_by(store, queue, 0);
    if (queue->counts.delayed > 0)
        sq_wake_by(store, queue, 0);
    sq_tell_watches(store, &queue->runtime.watches);
    return sq_trim(store, queue, call);
}

/* It waits for no checkpoint and no commit, so that it works on any store that opens. */
sq_status sq_queue_set_policy(sq_queue *queue, sq_policy policy, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    if (policy.message_ttl < 0 || policy.max_wait < 0 ||
        (unsigned)policy.overflow > SQ_REFUSE_AND_DEAD_LETTER)
        return SQ_FAIL(call, SQ_INVALID, "message_ttl, max_wait or overflow is out of range");
    SQ_TRY(sq_enter(store, call));
    return sq_leave_paged(store, set_policy(store, queue, policy, call), call);
}

typedef struct clear {
    sq_queue *queue;
    uint64_t *removed;
} clear;

static sq_status delete_action(sq_store *store, void *arguments, sq_call *call)
{
    const clear *c = arguments;
    sq_queue *queue = c->queue;
    SQ_TRY(sq_check_queue(queue, call));
    *c->removed = queue->counts.ready;
    sq_put_record(sq_journal_begin(store),
                  &(sq_record){.type = SQ_RECORD_DELETE_QUEUE, .object = queue->id});
    sq_change change = {.new_items = 1, .places = 1, .durable = queue->durable};
    sq_status status = sq_journal_write(store, &change, call);
    if (queue->deleted) {
        sq_schedule_set(&store->schedule, queue, SQ_NEVER);
        sq_paging_forget(store, queue);
        pthread_cond_broadcast(&queue->runtime.became_ready);
        sq_tell_watches(store, &queue->runtime.watches);
    }
    return status;
}

sq_status sq_queue_delete(sq_queue *queue, uint64_t *removed, sq_call *call)
{
    return sq_run_action(queue->runtime.store, delete_action, &(clear){queue, removed}, call);
}

static sq_status delete_if_empty_action(sq_store *store, void *arguments, sq_call *call)
{
    const clear *c = arguments;
    SQ_TRY(sq_check_queue(c->queue, call));
    *c->removed = c->queue->counts.ready + c->queue->counts.delayed;
    return *c->removed ? SQ_OK : delete_action(store, arguments, call);
}

sq_status sq_queue_delete_if_empty(sq_queue *queue, uint64_t *waiting, sq_call *call)
{
    clear arguments = {queue, waiting};
    return sq_run_action(queue->runtime.store, delete_if_empty_action, &arguments, call);
}
