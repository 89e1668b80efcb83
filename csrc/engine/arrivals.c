#include "engine/arrivals.h"

#include <stdlib.h>

#include "engine/budget.h"
#include "state/apply.h"
#include "state/entries.h"
#include "state/references.h"

enum {
    LONG_COPY = 256 * 1024,
    RESIDENT_COST = SQ_CHUNK_COST / SQ_CHUNK_RESIDENTS + 1,
};

static bool keeps_arrivals(const sq_queue *queue)
{
    return queue->residents && queue->residents->keep_arrivals;
}

static bool copy_bodies(sq_arrivals *arrivals, const sq_messages *messages)
{
    sq_bytes envelope = messages->envelope;
    if (messages->count > 1) {
        arrivals->payloads = (sq_payload **)malloc(messages->count * sizeof(sq_payload *));
        arrivals->bodies = malloc(messages->count * sizeof(sq_bytes));
    }
    for (size_t i = 0; arrivals->payloads && arrivals->bodies && i < messages->count; i++) {
        sq_bytes body = messages->bodies[i];
        sq_payload *copy = sq_payload_new(body.size + envelope.size);
        if (!copy)
            break;
        if (body.size > 0)
            memcpy(copy->bytes, body.data, body.size);
        if (envelope.size > 0)
            memcpy(copy->bytes + body.size, envelope.data, envelope.size);
        envelope.data = copy->bytes + body.size;
        arrivals->payloads[i] = copy;
        arrivals->bodies[arrivals->count++] = (sq_bytes){copy->bytes, body.size};
    }
    arrivals->envelope = envelope;
    return arrivals->count == messages->count;
}

void sq_arrivals_prepare(sq_store *store, sq_queue *const *queues, size_t queue_count,
                         const sq_messages *messages, sq_arrivals *arrivals, sq_call *call)
{
    uint64_t keepers = 0;
    *arrivals =
        (sq_arrivals){queues, queue_count, .loose = true, .payloads = &arrivals->first_payload,
                      .bodies = &arrivals->first_body};
    for (size_t i = 0; i < queue_count; i++) {
        keepers += keeps_arrivals(queues[i]);
        arrivals->loose &=
            keeps_arrivals(queues[i]) && !(messages->persistent && queues[i]->durable);
    }
    if (keepers == 0)
        return;
    uint64_t cost =
        keepers * messages->count * (RESIDENT_COST + (arrivals->loose ? SQ_LOOSE_ENTRY_COST : 0));
    for (size_t i = 0; i < messages->count; i++)
        cost += sq_payload_cost(messages->bodies[i].size + messages->envelope.size);
    if (cost > LONG_COPY)
        sq_blocking(call);
    if (sq_budget_make_room(store, cost, call) && !copy_bodies(arrivals, messages))
        sq_arrivals_free(arrivals);
}

void sq_arrivals_free(sq_arrivals *arrivals)
{
    while (arrivals->count > 0)
        sq_payload_release(arrivals->payloads[--arrivals->count]);
    if (arrivals->payloads == &arrivals->first_payload)
        return;
    free((void *)arrivals->payloads);
    free(arrivals->bodies);
    arrivals->payloads = &arrivals->first_payload;
}

static sq_key key_of(const sq_queue *queue, uint64_t id)
{
    return sq_entry_key(queue->shelf, SQ_PLAIN_LANE, id);
}

/* So that a queue which reads the payload from the log gets this copy. */
static void offer(sq_state *state, sq_queue *queue, uint64_t id, sq_payload *payload, sq_call *call)
{
    sq_item *entry;
    sq_extent extent;
    if (sq_tree_get(&state->tree, &queue->tail_cursor, key_of(queue, id), &entry, call) == SQ_OK &&
        entry && sq_references_locate(state, entry, &extent, call) == SQ_OK)
        sq_reader_offer(&state->reader, extent.position, payload);
}

void sq_arrivals_keep(sq_store *store, const sq_arrivals *arrivals, uint64_t first_id,
                      sq_call *call)
{
    for (size_t q = 0; q < arrivals->queue_count; q++) {
        sq_queue *queue = arrivals->queues[q];
        for (size_t i = 0; keeps_arrivals(queue) && i < arrivals->count; i++) {
            sq_payload *body = arrivals->payloads[i];
            uint32_t seq = (uint32_t)(queue->next_seq - arrivals->count + i);
            sq_residents_keep(
                &store->state, queue->residents,
                (sq_resident){first_id + i, body, seq, body->size & INT32_MAX, false});
            if (!body->listed && (arrivals->queue_count > 1 || body->size >= SQ_SHARE_FROM))
                offer(&store->state, queue, first_id + i, body, call);
        }
    }
}

sq_status sq_arrivals_open_loose(sq_store *store, const sq_arrivals *arrivals, uint64_t first_id,
                                 sq_call *call)
{
    size_t count = arrivals->count, opened = 0;
    sq_status status = SQ_OK;
    for (sq_item *blank; status == SQ_OK && opened < count * arrivals->queue_count; opened++)
        status = sq_loose_open(&store->state,
                               key_of(arrivals->queues[opened / count], first_id + opened % count),
                               &blank, call);
    while (status != SQ_OK && opened-- > 0) {
        sq_queue *queue = arrivals->queues[opened / count];
        sq_loose_remove(&store->state, queue, key_of(queue, first_id + opened % count), call);
    }
    return status;
}

void sq_arrivals_place_loose(sq_store *store, const sq_arrivals *arrivals, sq_queue *queue,
                             const sq_publish *publish, sq_target target, sq_call *call)
{
    for (size_t i = 0; i < arrivals->count; i++) {
        sq_item *entry;
        sq_status reopened =
            sq_loose_open(&store->state, key_of(queue, publish->first_id + i), &entry, call);
        SQ_ASSERT(reopened == SQ_OK);
        sq_fill_loose_entry(&store->state, queue, entry, publish, target, arrivals->payloads[i]);
        sq_residents_keep(&store->state, queue->residents, sq_resident_for(entry));
    }
}
