#include "queue/request.h"

#include "paging/strategy.h"
#include "queue/admission.h"
#include "queue/keys.h"
#include "queue/operation.h"
#include "queue/trim.h"

sq_status sq_request_check(const sq_request *request, sq_call *call)
{
    const sq_messages *messages = request->messages;
    if (messages->count > SQ_MAX_BATCH || request->queue_count > SQ_MAX_BATCH ||
        (uint64_t)messages->count * request->queue_count > SQ_MAX_BATCH)
        return SQ_FAIL(call, SQ_INVALID, "one call can place at most %d messages: split the batch",
                       SQ_MAX_BATCH);
    if (messages->envelope.size > SQ_MAX_ENVELOPE)
        return SQ_FAIL(call, SQ_INVALID, "an envelope is at most 2 MiB");
    if (messages->ttl < 0 || (uint64_t)messages->delay > SQ_MAX_TIME ||
        (uint64_t)messages->due_at > SQ_MAX_TIME || (uint64_t)messages->window > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a ttl, a delay or a window is out of range");
    if (messages->key ? messages->count != 1 : messages->window > 0)
        return SQ_FAIL(call, SQ_INVALID, "a key is for one message, and a window needs one");
    for (size_t i = 0; i < messages->count; i++)
        if (messages->bodies[i].size > SQ_MAX_BODY)
            return SQ_FAIL(call, SQ_INVALID,
                           "a body is at most 512 MiB, and this one has %zu bytes",
                           messages->bodies[i].size);
    return SQ_OK;
}

sq_status sq_request_hold(sq_engine *engine, const sq_request *request, sq_call *call)
{
    uint64_t number = request->queue_count > 1 ? ++engine->requests : 0;
    bool takes_priority = (uint32_t)request->messages->priority <= UINT8_MAX ||
                          request->queue_count == 0 || request->is_letter;
    for (size_t i = 0; i < request->queue_count; i++) {
        sq_queue *queue = request->queues[i];
        sq_count_target(request, call);
        SQ_TRY(sq_check_owner(engine, queue, call));
        SQ_TRY(sq_hold(engine->lock, &queue->state, call));
        if (!request->messages->skip_deleted)
            SQ_TRY(sq_check_queue(queue, call));
        takes_priority |= sq_is_wide(queue->state.generation);
        if (number == 0)
            continue;
        if (queue->last_request == number)
            return SQ_FAIL(call, SQ_INVALID, "a queue is named twice");
        queue->last_request = number;
    }
    return takes_priority ? SQ_OK
                          : SQ_FAIL(call, SQ_INVALID,
                                    "priority must be from 0 to 255, unless the queue has "
                                    "max_priority=None");
}

sq_status sq_request_judge(sq_engine *engine, const sq_request *request, sq_call *call)
{
    const sq_messages *messages = request->messages;
    for (size_t i = 0; i < request->queue_count; i++) {
        sq_queue *queue = request->queues[i];
        int32_t lane = sq_lane_for(queue, messages->priority);
        sq_count_target(request, call);
        request->verdicts[i] = queue->state.deleted ? SQ_SKIPPED : SQ_ACCEPTED;
        if (queue->state.deleted)
            continue;
        if (!sq_queue_has_lane(&queue->state, lane))
            SQ_TRY(sq_open_lane(engine->paging, &queue->state, lane, call));
        if (sq_has_too_many_letters(queue) && !request->is_letter && messages->count > 0) {
            request->verdicts[i] = SQ_TOO_MANY_LETTERS;
            call->retry_after = SQ_BLIND_RETRY;
        } else if (sq_needs_judging(queue, messages)) {
            SQ_TRY(
                sq_judge(engine, request->pending, queue, messages, &request->verdicts[i], call));
        }
    }
    return SQ_OK;
}

sq_status sq_request_put_keys(sq_engine *engine, const sq_request *request,
                              const sq_publish *publish, sq_change *change, sq_call *call)
{
    const sq_messages *messages = request->messages;
    for (size_t i = 0; i < request->queue_count; i++, sq_count_target(request, call)) {
        sq_queue *queue = request->queues[i];
        uint8_t verdict = request->verdicts[i];
        sq_target target = sq_request_target(request, i, publish->enqueued_at);
        sq_run message = {publish->first_id, 1, target.lane};
        if (verdict == SQ_COALESCED)
            SQ_TRY(sq_put_replacement(engine, queue, messages->key, change, call));
        if (sq_is_accepted(verdict))
            SQ_TRY(sq_put_key(engine, queue, message, messages->key, messages->envelope, change,
                              call));
        else if (verdict == SQ_SUPERSEDED)
            SQ_TRY(sq_put_takeover(engine, queue, message, messages->key, change, call));
        if (messages->window > 0 && verdict <= SQ_SUPERSEDED)
            SQ_TRY(sq_put_window(engine, queue, messages->key,
                                 publish->enqueued_at + messages->window, target.transient, change,
                                 call));
    }
    return SQ_OK;
}

SQ_OUTLINED static void note_not_placed(sq_engine *engine, const sq_request *request, size_t i,
                                        sq_call *call)
{
    uint8_t verdict = request->verdicts[i];
    sq_queue *queue = request->queues[i];
    if (verdict == SQ_DUPLICATE || verdict == SQ_KEY_TAKEN) {
        queue->duplicates++;
        sq_operation_of(call)->cites_the_log = true;
    } else if (verdict == SQ_SUPERSEDED) {
        queue->enqueued++;
    } else if (!(request->messages->will_retry &&
                 (sq_lacks_room(verdict) || verdict == SQ_TOO_MANY_LETTERS))) {
        queue->refused += request->messages->count;
    }
    if (sq_request_stores_on(request, i))
        sq_adopt_letters(engine, queue, call);
}

void sq_request_placed(sq_engine *engine, const sq_request *request, const sq_publish *publish,
                       sq_call *call)
{
    for (size_t i = 0; i < request->queue_count && publish->count > 0; i++) {
        sq_count_target(request, call);
        if (request->verdicts[i] == SQ_COALESCED) {
            request->queues[i]->removed[SQ_REMOVED_BY_COALESCING]++;
            sq_ready_left(engine, request->queues[i], call);
        }
        if (sq_is_accepted(request->verdicts[i]))
            sq_note_accepted(engine, request->queues[i], publish,
                             sq_request_target(request, i, publish->enqueued_at));
        else if (request->verdicts[i] != SQ_SKIPPED)
            note_not_placed(engine, request, i, call);
    }
}

sq_status sq_request_trim(sq_engine *engine, const sq_request *request, sq_call *call)
{
    for (size_t i = 0; i < request->queue_count; i++) {
        sq_count_target(request, call);
        SQ_TRY(sq_trim(engine, request->queues[i], call));
    }
    return SQ_OK;
}
