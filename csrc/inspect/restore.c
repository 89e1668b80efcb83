/* Puts messages into a store with the ids, times and delivery counts that they had elsewhere. */
#include <inttypes.h>

#include "engine/offer.h"
#include "state/residents.h"

/* The log counts deliveries one by one. Any beyond these reach the disk with the next checkpoint.
 */
#define LOGGED_DELIVERIES 1024

typedef struct restore {
    sq_queue *const *queues;
    const sq_message_facts *message;
    uint64_t *id;
} restore;

sq_status sq_restore_ids(sq_store *store, uint64_t next_id, sq_call *call)
{
    if (next_id > SQ_MAX_ID / 2)
        return SQ_FAIL(call, SQ_INVALID, "an id is at most %" PRIu64, SQ_MAX_ID / 2);
    SQ_TRY(sq_enter(store, call));
    store->state.next_id = sq_max(store->state.next_id, next_id);
    return sq_leave(store, sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call), call);
}

static sq_status check_message(const sq_message_facts *message, sq_call *call)
{
    if (message->placement_count - 1 >= SQ_MAX_BATCH || message->body_size > SQ_MAX_BODY ||
        message->payload.size - message->body_size > SQ_MAX_ENVELOPE)
        return SQ_FAIL(call, SQ_INVALID, "a message needs a queue, and must be within the limits");
    if (message->enqueued_at < 0 || message->enqueued_at > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "an enqueue time is out of range");
    for (size_t i = 0; i < message->placement_count; i++) {
        int64_t deadline = message->placements[i].deadline;
        if (deadline < message->enqueued_at ||
            (deadline != SQ_NEVER && deadline - message->enqueued_at > SQ_MAX_TIME))
            return SQ_FAIL(call, SQ_INVALID, "a deadline is out of range");
    }
    return SQ_OK;
}

static sq_status get_entry(sq_store *store, sq_queue *queue, uint64_t id, sq_item **entry,
                           sq_call *call)
{
    return sq_entry_get(&store->state, queue, &queue->lanes.plain.tail,
                        sq_entry_key(queue->shelf, 0, id), entry, call);
}

static sq_status add_target(sq_store *store, sq_queue *queue, const sq_publish *publish,
                            int64_t deadline, sq_call *call)
{
    sq_item *entry;
    if (queue->runtime.store != store || !queue->durable ||
        queue->runtime.last_enqueue == store->enqueue_calls)
        return SQ_FAIL(call, SQ_INVALID,
                       "each queue must be durable, of this store, and named once");
    queue->runtime.last_enqueue = store->enqueue_calls;
    SQ_TRY(sq_check_queue(queue, call));
    SQ_TRY(get_entry(store, queue, publish->first_id, &entry, call));
    if (entry)
        return SQ_FAIL(call, SQ_INVALID, "message %" PRIu64 " is there already", publish->first_id);
    sq_tree_claim(&store->state.tree, &queue->lanes.plain.tail);
    sq_put_target(&store->records, publish,
                  (sq_target){.queue = queue->id, .deadline = deadline, .lane = 0});
    return SQ_OK;
}

static void put_deliveries(sq_buffer *records, const sq_queue *queue, uint64_t id, uint32_t count)
{
    sq_run_writer runs = {.buffer = records};
    if (count == 0)
        return;
    sq_put_record(records, &(sq_record){.type = SQ_RECORD_DELIVER, .object = queue->id});
    for (uint64_t i = 0; i < sq_min(count, LOGGED_DELIVERIES); i++)
        sq_add_to_runs(&runs, 0, id);
    sq_end_runs(&runs);
}

/* Its deliveries have left it unacked. */
static sq_status make_ready(sq_store *store, sq_queue *queue, uint64_t id,
                            const sq_placement *placement, sq_call *call)
{
    if (placement->deliveries > 0) {
        sq_item *entry;
        if (get_entry(store, queue, id, &entry, call) != SQ_OK)
            return SQ_FAILED;
        SQ_ASSERT(entry);
        sq_entry_mark(&store->state, queue, &queue->lanes.plain.tail, entry, SQ_MARK_READY);
        entry->entry.deliveries = placement->deliveries;
    }
    if (queue->lanes.plain.residents) /* its id may be older than those in the stages */
        queue->lanes.plain.residents->activity.evicted++;
    sq_became_ready(store, queue, placement->deadline);
    return SQ_OK;
}

static sq_status restore_action(sq_store *store, void *arguments, sq_call *call)
{
    const restore *r = arguments;
    const sq_message_facts *message = r->message;
    size_t count = message->placement_count;
    uint64_t id = *r->id = message->id ? message->id : store->state.next_id;
    if (message->id >= store->state.next_id)
        return SQ_FAIL(call, SQ_INVALID, "id %" PRIu64 " has not been set aside", id);
    sq_record record = {.type = SQ_RECORD_PUBLISH};
    record.publish = (sq_publish){
        .first_id = id,
        .count = 1,
        .target_count = count,
        .enqueued_at = message->enqueued_at,
        .envelope_size = (uint32_t)(message->payload.size - message->body_size),
        .priority = message->priority,
    };
    sq_change change = {
        .draft = {.bodies = &message->payload, .body_count = 1},
        .new_items = (uint32_t)count + (count > 1),
        .places = (uint32_t)count,
        .lasting = true,
        .adds = true,
    };
    sq_put_record(sq_journal_begin(store), &record);
    store->enqueue_calls++;
    for (size_t i = 0; i < count; i++)
        SQ_TRY(add_target(store, r->queues[i], &record.publish, message->placements[i].deadline,
                          call));
    for (size_t i = 0; i < count; i++)
        put_deliveries(&store->records, r->queues[i], id, message->placements[i].deliveries);
    SQ_TRY(sq_journal_write(store, &change, call));
    if (store->commits.first_id_waiting == 0)
        store->commits.first_id_waiting = id;
    for (size_t i = 0; i < count; i++)
        SQ_TRY(make_ready(store, r->queues[i], id, &message->placements[i], call));
    return SQ_OK;
}

sq_status sq_restore_message(sq_store *store, sq_queue *const *queues,
                             const sq_message_facts *message, uint64_t *id, sq_call *call)
{
    SQ_TRY(check_message(message, call));
    return sq_run_action(store, restore_action, &(restore){queues, message, id}, call);
}
