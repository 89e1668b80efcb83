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

static bool keeps_arrivals(const sq_offer *offer, size_t i)
{
    const sq_residents *residents = sq_offer_lane(offer, i)->residents;
    return residents && residents->keep_arrivals && sq_is_accepted(offer->verdicts[i]) &&
           offer->messages->delay == 0;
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

void sq_arrivals_prepare(sq_store *store, const sq_offer *offer, bool make_room,
                         sq_arrivals *arrivals, sq_call *call)
{
    const sq_messages *messages = offer->messages;
    uint64_t keepers = 0;
    *arrivals =
        (sq_arrivals){offer, .memory_only = !messages->key, .payloads = &arrivals->first_payload,
                      .bodies = &arrivals->first_body};
    for (size_t i = 0; i < offer->queue_count; i++) {
        keepers += keeps_arrivals(offer, i);
        if (sq_offer_stores_on(offer, i))
            arrivals->memory_only &=
                keeps_arrivals(offer, i) && !(messages->persistent && offer->queues[i]->durable);
    }
    if (keepers == 0)
        return;
    uint64_t cost = keepers * messages->count *
                    (RESIDENT_COST + (arrivals->memory_only ? SQ_MEMORY_ONLY_ENTRY_COST : 0));
    for (size_t i = 0; i < messages->count; i++)
        cost += sq_payload_cost(messages->bodies[i].size + messages->envelope.size);
    if (cost > LONG_COPY)
        sq_blocking(call);
    bool fits = make_room ? sq_budget_make_room(store, cost, call)
                          : sq_memory_in_stages(store) + cost <= sq_room_for_stages(store);
    if (fits && !copy_bodies(arrivals, messages))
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

static sq_key key_of(const sq_offer *offer, size_t i, uint64_t id)
{
    return sq_entry_key(offer->queues[i]->generation, sq_offer_lane(offer, i)->number, id);
}

/* A queue that reads the payload from the log is to get this copy too. */
static void keep(sq_state *state, const sq_offer *offer, size_t i, uint64_t id, sq_payload *body,
                 sq_call *call)
{
    sq_lane *lane = sq_offer_lane(offer, i);
    sq_item *entry;
    sq_extent extent;
    if (sq_tree_get(&state->tree, &lane->tail, key_of(offer, i, id), &entry, call) != SQ_OK ||
        !entry)
        return;
    sq_resident resident = sq_resident_for(entry);
    resident.body = body;
    sq_residents_keep(state, lane->residents, resident);
    if (!body->listed && (offer->queue_count > 1 || body->size >= SQ_SHARE_FROM) &&
        sq_references_locate(state, entry, &extent, call) == SQ_OK)
        sq_reader_offer(&state->reader, extent.position, body);
}

void sq_arrivals_keep(sq_store *store, const sq_arrivals *arrivals, uint64_t first_id,
                      sq_call *call)
{
    const sq_offer *offer = arrivals->offer;
    for (size_t q = 0; q < offer->queue_count; q++)
        for (size_t i = 0; i < arrivals->count && keeps_arrivals(offer, q); i++)
            keep(&store->state, offer, q, first_id + i, arrivals->payloads[i], call);
}

/* Does all that can fail. */
static sq_status open_memory_only(sq_state *state, const sq_offer *offer, uint64_t first_id,
                                  sq_call *call)
{
    size_t count = offer->messages->count, opened = 0;
    sq_status status = SQ_OK;
    for (sq_item *blank; status == SQ_OK && opened < count * offer->queue_count; opened++)
        if (sq_is_accepted(offer->verdicts[opened / count]))
            status = sq_memory_only_open(
                state, key_of(offer, opened / count, first_id + opened % count), &blank, call);
    while (status != SQ_OK && opened-- > 0)
        sq_memory_only_remove(state, offer->queues[opened / count],
                              key_of(offer, opened / count, first_id + opened % count), call);
    return status;
}

sq_status sq_arrivals_place_memory_only(sq_store *store, const sq_arrivals *arrivals,
                                        const sq_publish *publish, sq_call *call)
{
    const sq_offer *offer = arrivals->offer;
    sq_state *state = &store->state;
    SQ_TRY(open_memory_only(state, offer, publish->first_id, call));
    for (size_t q = 0; q < offer->queue_count; q++) {
        sq_target target = sq_offer_target(offer, q, publish->enqueued_at);
        sq_lane *lane = sq_offer_lane(offer, q);
        for (size_t i = 0; i < arrivals->count && sq_is_accepted(offer->verdicts[q]); i++) {
            sq_item *entry;
            sq_status reopened =
                sq_memory_only_open(state, key_of(offer, q, publish->first_id + i), &entry, call);
            SQ_ASSERT(reopened == SQ_OK);
            sq_fill_memory_only_entry(state, offer->queues[q], lane, entry, publish, target,
                                      arrivals->payloads[i]);
            sq_residents_keep(state, lane->residents, sq_resident_for(entry));
        }
    }
    sq_skip_ids(store, publish->count);
    return SQ_OK;
}
