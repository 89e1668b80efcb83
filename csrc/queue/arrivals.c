#include "queue/arrivals.h"

#include <stdlib.h>

#include "paging/shedding.h"
#include "state/placements.h"
#include "state/references.h"

enum {
    LONG_COPY = 256 * 1024,
    RESIDENT_COST = SQ_CHUNK_COST / SQ_CHUNK_RESIDENTS + 1,
};

static bool keeps_arrivals(const sq_request *request, size_t i)
{
    const sq_residents *residents = sq_request_lane(request, i)->residents;
    return residents && residents->keep_arrivals && sq_is_accepted(request->verdicts[i]) &&
           request->messages->delay == 0;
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

void sq_arrivals_prepare(sq_engine *engine, const sq_request *request, bool make_room,
                         sq_arrivals *arrivals, sq_call *call)
{
    const sq_messages *messages = request->messages;
    uint64_t keepers = 0;
    *arrivals =
        (sq_arrivals){request, .memory_only = !messages->key && !engine->state->is_shared,
                      .payloads = &arrivals->first_payload, .bodies = &arrivals->first_body};
    for (size_t i = 0; i < request->queue_count; i++) {
        keepers += keeps_arrivals(request, i);
        if (sq_request_stores_on(request, i))
            arrivals->memory_only &= keeps_arrivals(request, i) &&
                                     !(messages->persistent && request->queues[i]->state.durable);
    }
    if (keepers == 0)
        return;
    uint64_t cost = keepers * messages->count *
                    (RESIDENT_COST + (arrivals->memory_only ? SQ_MEMORY_ONLY_ENTRY_COST : 0));
    for (size_t i = 0; i < messages->count; i++)
        cost += sq_payload_cost(messages->bodies[i].size + messages->envelope.size);
    bool fits = make_room ? sq_budget_make_room(engine->paging, cost, call)
                          : sq_memory_in_stages(engine->paging) + cost <=
                                sq_room_for_stages(engine->paging);
    bool paused = fits && cost > LONG_COPY && sq_pause(call);
    if (fits && !copy_bodies(arrivals, messages))
        sq_arrivals_free(arrivals);
    sq_resume(call, paused);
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

/* A queue that reads the payload from the log is to get this copy too. */
static void keep(sq_state *state, const sq_request *request, size_t i, uint64_t id,
                 sq_payload *body, sq_call *call)
{
    sq_lane *lane = sq_request_lane(request, i);
    sq_item *entry;
    sq_extent extent;
    if (sq_tree_get(&state->tree, &lane->tail, sq_request_key(request, i, id), &entry, call) !=
            SQ_OK ||
        !entry)
        return;
    sq_resident resident = sq_resident_for(entry);
    resident.body = body;
    sq_residents_keep(state, lane->residents, resident);
    if (!body->listed && (request->queue_count > 1 || body->size >= SQ_SHARE_FROM) &&
        sq_references_locate(state, entry, &extent, call) == SQ_OK)
        sq_reader_offer(&state->reader, extent.position, body);
}

void sq_arrivals_keep(sq_engine *engine, const sq_arrivals *arrivals, uint64_t first_id,
                      sq_call *call)
{
    const sq_request *request = arrivals->request;
    for (size_t q = 0; q < request->queue_count; q++)
        for (size_t i = 0; i < arrivals->count && keeps_arrivals(request, q);
             i++, sq_count_work(call, 1))
            keep(engine->state, request, q, first_id + i, arrivals->payloads[i], call);
}

/* Does all that can fail. */
static sq_status open_memory_only(sq_state *state, const sq_request *request, uint64_t first_id,
                                  sq_call *call)
{
    size_t count = request->messages->count, opened = 0;
    sq_status status = SQ_OK;
    for (sq_item *blank; status == SQ_OK && opened < count * request->queue_count; opened++) {
        sq_count_work(call, 1);
        if (sq_is_accepted(request->verdicts[opened / count]))
            status = sq_memory_only_open(
                state, sq_request_key(request, opened / count, first_id + opened % count), &blank,
                call);
    }
    while (status != SQ_OK && opened-- > 0)
        sq_memory_only_remove(state, &request->queues[opened / count]->state,
                              sq_request_key(request, opened / count, first_id + opened % count),
                              call);
    return status;
}

sq_status sq_arrivals_place_memory_only(sq_engine *engine, const sq_arrivals *arrivals,
                                        sq_publish *publish, sq_call *call)
{
    const sq_request *request = arrivals->request;
    sq_state *state = engine->state;
    publish->first_id = state->next_id;
    sq_skip_ids(state, publish->count);
    SQ_TRY(open_memory_only(state, request, publish->first_id, call));
    for (size_t q = 0; q < request->queue_count; q++) {
        sq_target target = sq_request_target(request, q, publish->enqueued_at);
        sq_lane *lane = sq_request_lane(request, q);
        for (size_t i = 0; i < arrivals->count && sq_is_accepted(request->verdicts[q]); i++) {
            sq_item *entry;
            sq_count_work(call, 1);
            sq_status reopened = sq_memory_only_open(
                state, sq_request_key(request, q, publish->first_id + i), &entry, call);
            SQ_ASSERT(reopened == SQ_OK);
            sq_fill_memory_only_entry(state, &request->queues[q]->state, lane, entry, publish,
                                      target, arrivals->payloads[i]);
            sq_residents_keep(state, lane->residents, sq_resident_for(entry));
        }
    }
    return SQ_OK;
}
