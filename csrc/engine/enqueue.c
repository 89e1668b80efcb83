/* Enqueue and fanout. */
#include "engine/expiry.h"
#include "engine/journal.h"

typedef struct enqueue {
    sq_queue *const *queues;
    size_t queue_count;
    const sq_messages *messages;
    uint64_t *first_id;
} enqueue;

static sq_status check_limits(size_t queue_count, const sq_messages *messages, sq_call *call)
{
    if (messages->count > SQ_MAX_BATCH || queue_count > SQ_MAX_BATCH ||
        (uint64_t)messages->count * queue_count > SQ_MAX_BATCH)
        return SQ_FAIL(call, SQ_INVALID, "one call can place at most %d messages: split the batch",
                       SQ_MAX_BATCH);
    if (messages->envelope.size > SQ_MAX_ENVELOPE)
        return SQ_FAIL(call, SQ_INVALID, "an envelope is at most 2 MiB");
    if (messages->ttl < 0)
        return SQ_FAIL(call, SQ_INVALID, "a ttl cannot be negative");
    for (size_t i = 0; i < messages->count; i++)
        if (messages->bodies[i].size > SQ_MAX_BODY)
            return SQ_FAIL(call, SQ_INVALID,
                           "a body is at most 512 MiB, and this one has %zu bytes",
                           messages->bodies[i].size);
    return SQ_OK;
}

static int64_t deadline_for(const sq_queue *queue, int64_t ttl, int64_t now)
{
    if (queue->runtime.policy.message_ttl < ttl)
        ttl = queue->runtime.policy.message_ttl;
    return ttl > SQ_MAX_TIME ? SQ_NEVER : now + ttl;
}

static sq_status add_target(sq_store *store, const enqueue *e, sq_queue *queue,
                            const sq_publish *publish, sq_change *change, sq_call *call)
{
    sq_tree *tree = &store->state.tree;
    sq_target target = {
        .queue = queue->id,
        .lane = SQ_PLAIN_LANE,
        .deadline = deadline_for(queue, e->messages->ttl, publish->enqueued_at),
        .transient = !queue->durable || !e->messages->persistent,
    };
    if (queue->runtime.store != store)
        return SQ_FAIL(call, SQ_INVALID, "a queue belongs to another store");
    SQ_TRY(sq_check_queue(queue, call));
    if (queue->runtime.last_enqueue == store->enqueue_calls)
        return SQ_FAIL(call, SQ_INVALID, "a queue is named twice");
    queue->runtime.last_enqueue = store->enqueue_calls;
    SQ_TRY(sq_tree_seek(tree, &queue->tail_cursor,
                        sq_entry_key(queue->shelf, target.lane, publish->first_id), call));
    sq_tree_claim(tree, &queue->tail_cursor);
    sq_put_target(&store->records, publish, target);
    change->lasting |= !target.transient;
    return SQ_OK;
}

static sq_status enqueue_action(sq_store *store, void *arguments, sq_call *call)
{
    const enqueue *e = arguments;
    const sq_messages *messages = e->messages;
    sq_record record;
    record.type = SQ_RECORD_PUBLISH;
    record.publish = (sq_publish){
        .first_id = store->state.next_id,
        .count = messages->count,
        .target_count = e->queue_count,
        .enqueued_at = sq_now(store),
        .envelope_size = (uint32_t)messages->envelope.size,
        .priority = messages->priority,
    };
    bool shared = e->queue_count > 1;
    sq_change change = {
        .draft = {.bodies = messages->bodies,
                  .body_count = messages->count,
                  .suffix = messages->envelope},
        .new_items = messages->count * (e->queue_count + shared),
        .places = e->queue_count,
        .adds = true,
    };
    sq_put_record(sq_journal_begin(store), &record);
    store->enqueue_calls++;
    for (size_t i = 0; i < e->queue_count; i++)
        SQ_TRY(add_target(store, e, e->queues[i], &record.publish, &change, call));
    *e->first_id = record.publish.first_id;
    if (change.new_items == 0) {
        store->state.next_id += messages->count;
        return SQ_OK;
    }
    SQ_TRY(sq_journal_write(store, &change, call));
    if (change.lasting && store->commits.first_id_waiting == 0)
        store->commits.first_id_waiting = *e->first_id;
    for (size_t i = 0; i < e->queue_count; i++) {
        sq_queue *queue = e->queues[i];
        queue->runtime.enqueued += messages->count;
        sq_became_ready(store, queue,
                        deadline_for(queue, messages->ttl, record.publish.enqueued_at));
    }
    return SQ_OK;
}

sq_status sq_enqueue(sq_store *store, sq_queue *const *queues, size_t queue_count,
                     const sq_messages *messages, uint64_t *first_id, sq_call *call)
{
    SQ_TRY(check_limits(queue_count, messages, call));
    return sq_run_action(store, enqueue_action, &(enqueue){queues, queue_count, messages, first_id},
                         call);
}
