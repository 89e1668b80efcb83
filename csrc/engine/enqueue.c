/* Enqueue and fanout. */
#include "engine/arrivals.h"
#include "engine/expiry.h"
#include "engine/express.h"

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

static sq_target target_for(const sq_queue *queue, const sq_messages *messages, int64_t now)
{
    int64_t queue_ttl = queue->runtime.policy.message_ttl;
    int64_t ttl = messages->ttl < queue_ttl ? messages->ttl : queue_ttl;
    return (sq_target){
        .queue = queue->id,
        .lane = SQ_PLAIN_LANE,
        .deadline = ttl > SQ_MAX_TIME ? SQ_NEVER : now + ttl,
        .transient = !queue->durable || !messages->persistent,
    };
}

static sq_status check_target(sq_store *store, sq_queue *queue, sq_call *call)
{
    if (queue->runtime.store != store)
        return SQ_FAIL(call, SQ_INVALID, "a queue belongs to another store");
    SQ_TRY(sq_check_queue(queue, call));
    if (queue->runtime.last_enqueue == store->enqueue_calls)
        return SQ_FAIL(call, SQ_INVALID, "a queue is named twice");
    queue->runtime.last_enqueue = store->enqueue_calls;
    return SQ_OK;
}

static sq_status add_target(sq_store *store, const enqueue *e, sq_queue *queue,
                            const sq_publish *publish, sq_change *change, sq_call *call)
{
    sq_tree *tree = &store->state.tree;
    sq_target target = target_for(queue, e->messages, publish->enqueued_at);
    SQ_TRY(check_target(store, queue, call));
    SQ_TRY(sq_tree_seek(tree, &queue->tail_cursor,
                        sq_entry_key(queue->shelf, target.lane, publish->first_id), call));
    sq_tree_claim(tree, &queue->tail_cursor);
    sq_put_target(&store->records, publish, target);
    change->lasting |= !target.transient;
    return SQ_OK;
}

static void note_placed(sq_store *store, sq_queue *queue, const sq_publish *publish,
                        sq_target target)
{
    queue->runtime.enqueued += publish->count;
    sq_became_ready(store, queue, target.deadline);
    if (!target.transient && store->commits.first_id_waiting == 0)
        store->commits.first_id_waiting = publish->first_id;
}

static sq_status apply(sq_store *store, const enqueue *e, const sq_publish *publish,
                       sq_frame *frame, sq_call *call)
{
    for (size_t i = 0; i < e->queue_count; i++) {
        sq_queue *queue = e->queues[i];
        sq_target target = target_for(queue, e->messages, publish->enqueued_at);
        SQ_TRY(sq_apply_placement(&store->state, queue, publish, target, frame, call));
        note_placed(store, queue, publish, target);
    }
    return sq_apply_publication(&store->state, publish, e->queue_count, frame, call);
}

SQ_HOT SQ_OUTLINED static sq_status by_journal(sq_store *store, const enqueue *e,
                                               sq_publish publish, sq_call *call)
{
    const sq_messages *messages = e->messages;
    sq_record record = {.type = SQ_RECORD_PUBLISH, .publish = publish};
    bool shared = e->queue_count > 1;
    sq_change change = {
        .draft = {.bodies = messages->bodies,
                  .body_count = messages->count,
                  .suffix = messages->envelope},
        .new_items = (uint32_t)(messages->count * (e->queue_count + shared)),
        .places = (uint32_t)e->queue_count,
        .adds = true,
    };
    sq_put_record(sq_journal_begin(store), &record);
    store->enqueue_calls++;
    for (size_t i = 0; i < e->queue_count; i++)
        SQ_TRY(add_target(store, e, e->queues[i], &record.publish, &change, call));
    if (change.new_items == 0) {
        sq_skip_ids(store, messages->count);
        return SQ_OK;
    }
    sq_frame frame;
    SQ_TRY(sq_journal_log(store, &change, &frame, call));
    return sq_journal_applied(store, change.lasting, apply(store, e, &publish, &frame, call), call);
}

static inline sq_publish next_publish(const sq_store *store, const enqueue *e)
{
    *e->first_id = store->state.next_id;
    return (sq_publish){
        .first_id = store->state.next_id,
        .count = e->messages->count,
        .target_count = e->queue_count,
        .enqueued_at = sq_now(store),
        .envelope_size = (uint32_t)e->messages->envelope.size,
        .priority = e->messages->priority,
    };
}

static inline sq_status write_to_log(sq_store *store, const enqueue *e, sq_call *call)
{
    const sq_messages *messages = e->messages;
    sq_queue *queue = e->queue_count == 1 && messages->count == 1 ? e->queues[0] : NULL;
    sq_publish publish = next_publish(store, e);
    if (queue && queue->runtime.store == store && !queue->deleted) {
        sq_target target = target_for(queue, messages, publish.enqueued_at);
        if (sq_express_publish(store, queue, &publish, target, messages->bodies[0],
                               messages->envelope)) {
            note_placed(store, queue, &publish, target);
            return SQ_OK;
        }
    }
    return by_journal(store, e, publish, call);
}

static sq_status place_loose(sq_store *store, const enqueue *e, const sq_arrivals *arrivals,
                             sq_call *call)
{
    sq_publish publish = next_publish(store, e);
    SQ_TRY(sq_arrivals_open_loose(store, arrivals, publish.first_id, call));
    for (size_t i = 0; i < e->queue_count; i++) {
        sq_target target = target_for(e->queues[i], e->messages, publish.enqueued_at);
        sq_arrivals_place_loose(store, arrivals, e->queues[i], &publish, target, call);
        note_placed(store, e->queues[i], &publish, target);
    }
    sq_skip_ids(store, publish.count);
    return SQ_OK;
}

/* What is logged is the copy, since the caller's buffers may change meanwhile. */
static sq_status write_and_keep(sq_store *store, const enqueue *e, const sq_arrivals *arrivals,
                                sq_call *call)
{
    sq_messages copies = *e->messages;
    copies.bodies = arrivals->bodies;
    copies.envelope = arrivals->envelope;
    SQ_TRY(write_to_log(store, &(enqueue){e->queues, e->queue_count, &copies, e->first_id}, call));
    sq_arrivals_keep(store, arrivals, *e->first_id, call);
    return SQ_OK;
}

SQ_OUTLINED static sq_status enqueue_among_stages(sq_store *store, const enqueue *e, sq_call *call)
{
    sq_arrivals arrivals;
    store->enqueue_calls++;
    for (size_t i = 0; i < e->queue_count; i++)
        SQ_TRY(check_target(store, e->queues[i], call));
    sq_tell_strategies(store, call);
    sq_arrivals_prepare(store, e->queues, e->queue_count, e->messages, &arrivals, call);
    sq_status status = sq_check_healthy(store, call);
    if (status == SQ_OK && arrivals.count == 0)
        status = write_to_log(store, e, call);
    else if (status == SQ_OK && arrivals.loose)
        status = place_loose(store, e, &arrivals, call);
    else if (status == SQ_OK)
        status = write_and_keep(store, e, &arrivals, call);
    sq_arrivals_free(&arrivals);
    return status;
}

SQ_HOT static sq_status enqueue_action(sq_store *store, void *arguments, sq_call *call)
{
    return store->paging.count > 0 ? enqueue_among_stages(store, arguments, call)
                                   : write_to_log(store, arguments, call);
}

sq_status sq_enqueue(sq_store *store, sq_queue *const *queues, size_t queue_count,
                     const sq_messages *messages, uint64_t *first_id, sq_call *call)
{
    SQ_TRY(check_limits(queue_count, messages, call));
    return sq_run_action(store, enqueue_action, &(enqueue){queues, queue_count, messages, first_id},
                         call);
}
