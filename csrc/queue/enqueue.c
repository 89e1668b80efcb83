/* Enqueue and fanout. Read it from the bottom up: check, hold, judge, store, note, trim. */
#include "queue/admission.h"
#include "queue/arrivals.h"
#include "queue/cache_hints.h"
#include "queue/perform.h"
#include "wal/fast_path.h"

typedef struct enqueue {
    sq_request request;
    uint64_t *first_id;
} enqueue;

/* ---- Writing to the log. Each of these takes the ids, and sets them in `publish`. ---- */

SQ_HOT SQ_OUTLINED static sq_status write_generally(sq_engine *engine, const sq_request *request,
                                                    sq_publish *publish, sq_call *call)
{
    const sq_messages *messages = request->messages;
    sq_change change = {
        .draft = {.bodies = messages->bodies,
                  .body_count = messages->count,
                  .suffix = messages->envelope},
        .need.adds = true,
    };
    sq_journal_begin(engine->journal);
    publish->first_id = sq_change_gives_ids(engine->journal, &change, publish->count);
    SQ_TRY(sq_request_put(engine, request,
                          &(sq_record){.type = SQ_RECORD_PUBLISH, .publish = *publish}, &change,
                          call));
    if (messages->key)
        SQ_TRY(sq_request_put_keys(engine, request, publish, &change, call));
    change.has_notes = sq_note_ids(engine->state, publish->first_id, call);
    SQ_TRY(sq_journal_write(engine->journal, &change, call));
    publish->first_id = change.first;
    return SQ_OK;
}

static inline bool is_single(const sq_request *request)
{
    return request->queue_count == 1 && request->messages->count == 1 && !request->messages->key;
}

/* For a single message that has been accepted. */
static inline bool write_fast(sq_engine *engine, const sq_request *request, sq_publish *publish,
                              sq_status *status, sq_call *call)
{
    sq_operand only = {&request->queues[0]->state, sq_request_lane(request, 0),
                       .target = sq_request_target(request, 0, publish->enqueued_at)};
    publish->first_id = engine->state->next_id;
    return sq_fast_publish(engine->journal, publish, &only, request->messages->bodies[0],
                           request->messages->envelope, status, call);
}

static sq_status write_to_log(sq_engine *engine, const sq_request *request, sq_publish *publish,
                              sq_call *call)
{
    sq_status status;
    if (is_single(request) && request->verdicts[0] == SQ_ACCEPTED &&
        write_fast(engine, request, publish, &status, call))
        return status;
    return write_generally(engine, request, publish, call);
}

/* ---- Queues whose strategy keeps new messages in RAM ---- */

/* What is logged is the copy, since the caller's buffers may change meanwhile. */
static sq_status write_and_keep(sq_engine *engine, const sq_arrivals *arrivals, sq_publish *publish,
                                sq_call *call)
{
    sq_request request = *arrivals->request;
    sq_messages copies = *request.messages;
    copies.bodies = arrivals->bodies;
    copies.envelope = arrivals->envelope;
    request.messages = &copies;
    SQ_TRY(write_to_log(engine, &request, publish, call));
    sq_arrivals_keep(engine, arrivals, publish->first_id, call);
    return SQ_OK;
}

static sq_status place_among_stages(sq_engine *engine, const sq_request *request,
                                    sq_publish *publish, sq_call *call)
{
    sq_arrivals arrivals;
    SQ_TRY(sq_tell_strategies(engine->paging, call));
    sq_arrivals_prepare(engine, request, true, &arrivals, call);
    sq_status status = sq_check_healthy(engine->lock, call);
    if (status == SQ_OK && arrivals.count == 0)
        status = write_to_log(engine, request, publish, call);
    else if (status == SQ_OK && arrivals.memory_only)
        status = sq_arrivals_place_memory_only(engine, &arrivals, publish, call);
    else if (status == SQ_OK)
        status = write_and_keep(engine, &arrivals, publish, call);
    sq_arrivals_free(&arrivals);
    return status;
}

static inline bool has_stages(const sq_engine *engine, const sq_request *request, sq_call *call)
{
    for (size_t i = 0; engine->paging->lane_count > 0 && i < request->queue_count;
         i++, sq_count_target(request, call))
        if (sq_paged_of(&request->queues[i]->state))
            return true;
    return false;
}

/* ---- The verb ---- */

SQ_HOT static sq_status place(sq_engine *engine, void *arguments, sq_call *call)
{
    const enqueue *e = arguments;
    const sq_request *request = &e->request;
    SQ_TRY(sq_request_hold(engine, request, call));
    SQ_TRY(sq_request_judge(engine, request, call));
    sq_publish publish = sq_request_publish(request, 0, sq_now(engine), call);
    if (publish.count * publish.target_count == 0) {
        publish.first_id = engine->state->next_id;
        sq_skip_ids(engine->state, publish.count);
    } else if (has_stages(engine, request, call)) {
        SQ_TRY(place_among_stages(engine, request, &publish, call));
    } else {
        SQ_TRY(write_to_log(engine, request, &publish, call));
    }
    *e->first_id = publish.first_id;
    sq_request_placed(engine, request, &publish, call);
    return sq_request_trim(engine, request, call);
}

/* The same steps for one small message that needs no judging or trimming. The request is made
 * afresh so that the compiler can see its constants. */
static inline bool place_fast(sq_engine *engine, sq_queue *queue, const sq_messages *given,
                              uint64_t *id, sq_status *status, sq_call *call)
{
    const sq_messages one = {given->bodies,
                             1,
                             given->envelope,
                             given->ttl,
                             .priority = given->priority,
                             .persistent = given->persistent};
    const sq_request request = {&queue, 1, &one, &(uint8_t){SQ_ACCEPTED}, .is_letter = false};
    if (queue->engine != engine)
        return false;
    if (sq_has_many_queues(engine))
        sq_expect_enqueue(engine, queue, one.priority);
    if (!sq_needs_no_operation(engine, queue) || queue->obstacle != SQ_NO_OBSTACLE ||
        sq_needs_judging(queue, &one) ||
        !sq_queue_has_lane(&queue->state, sq_lane_for(queue, one.priority)))
        return false;
    sq_publish publish = sq_request_publish(&request, 0, sq_now(engine), call);
    sq_target target = sq_request_target(&request, 0, publish.enqueued_at);
    bool may_reserve = queue->subscriptions && (target.deadline <= publish.enqueued_at ||
                                                queue->sweep_at <= publish.enqueued_at);
    if (may_reserve || !write_fast(engine, &request, &publish, status, call))
        return false;
    *id = publish.first_id;
    sq_note_accepted(engine, queue, &publish, target);
    return true;
}

static inline bool is_one_small_message(const sq_messages *messages)
{
    return messages->count == 1 && !messages->key && (messages->delay | messages->window) == 0 &&
           messages->ttl >= 0 && (uint32_t)messages->priority <= UINT8_MAX &&
           (messages->bodies[0].size | messages->envelope.size) <= SQ_FAST_PAYLOAD;
}

SQ_HOT sq_status sq_enqueue(sq_store *store, sq_queue *const *queues, size_t queue_count,
                            const sq_messages *messages, uint8_t *verdicts, uint64_t *first_id,
                            sq_call *call)
{
    sq_engine *engine = sq_engine_of(store);
    bool is_small = queue_count == 1 && is_one_small_message(messages);
    sq_status status;
    if (!is_small)
        SQ_TRY(sq_request_check(&(sq_request){queues, queue_count, .messages = messages}, call));
    SQ_TRY(sq_enter(engine->lock, call));
    if (is_small && place_fast(engine, queues[0], messages, first_id, &status, call)) {
        verdicts[0] = SQ_ACCEPTED;
        return sq_leave(engine->lock, status, call);
    }
    enqueue e = {{queues, queue_count, messages, verdicts, .is_letter = false}, first_id};
    return sq_perform_and_leave(engine, place, &e, sq_confirms(engine, call), call);
}
