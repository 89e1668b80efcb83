/* Enqueue and fanout. Read it from the bottom up: check, hold, judge, store, note, trim. */
#include "queue/arrivals.h"
#include "queue/perform.h"
#include "state/coalescing.h"
#include "wal/fast_path.h"
#include "wal/selection.h"

typedef struct enqueue {
    sq_request request;
    uint64_t *first_id;
} enqueue;

/* ---- Coalescing keys ---- */

static sq_status put_replacement(sq_engine *engine, sq_queue_state *queue, const sq_digest *key,
                                 sq_change *change, sq_call *call)
{
    sq_item *entry;
    SQ_TRY(sq_keyed_entry(engine->state, queue, key, &entry, call));
    if (!entry)
        return SQ_OK;
    sq_selection old =
        sq_select_more(engine->journal, queue, sq_removal_record(SQ_REMOVED_BY_COALESCING));
    sq_select(&old, entry);
    sq_end_runs(&old.runs);
    change->durable |= old.durable;
    return sq_entry_claim_removal(engine->state, &queue->cursor, entry, call);
}

/* It never pauses, since the id has been chosen. */
SQ_OUTLINED static sq_status put_keys(sq_engine *engine, const sq_request *request, uint64_t id,
                                      sq_change *change, sq_call *call)
{
    const sq_digest *key = request->messages->key;
    for (size_t i = 0; i < request->queue_count; i++) {
        sq_queue_state *queue = &request->queues[i]->state;
        if (!sq_is_accepted(request->verdicts[i]))
            continue;
        sq_record record = {.type = SQ_RECORD_KEY, .object = queue->id};
        record.message = (sq_run){id, 1, sq_request_lane(request, i)->number};
        record.digest = *key;
        SQ_TRY(put_replacement(engine, queue, key, change, call));
        sq_put_record(&engine->journal->records, &record);
        change->need.new_items++;
        change->need.places++;
    }
    return SQ_OK;
}

/* ---- Writing to the log. Each of these takes the ids, and sets them in `publish`. ---- */

static sq_status write_change(sq_engine *engine, const sq_request *request, sq_publish *publish,
                              sq_call *call)
{
    const sq_messages *messages = request->messages;
    sq_change change = {
        .draft = {.bodies = messages->bodies,
                  .body_count = messages->count,
                  .suffix = messages->envelope},
        .need.adds = true,
    };
    sq_buffer *records = sq_journal_begin(engine->journal);
    SQ_TRY(sq_request_put_targets(engine, request, publish, true, &change, call));
    publish->first_id = engine->state->next_id;
    sq_insert_record(records, &(sq_record){.type = SQ_RECORD_PUBLISH, .publish = *publish},
                     records->size);
    if (change.durable)
        sq_count_persistent(&change, publish);
    if (messages->key)
        SQ_TRY(put_keys(engine, request, publish->first_id, &change, call));
    return sq_journal_write(engine->journal, &change, call);
}

/* It is given copies, so that the fast path can keep the originals in registers. */
SQ_HOT SQ_OUTLINED static sq_status write_generally(sq_engine *engine, sq_request request,
                                                    sq_messages messages, sq_publish publish,
                                                    uint64_t *first_id, sq_call *call)
{
    request.messages = &messages;
    SQ_TRY_IO(call, write_change(engine, &request, &publish, call));
    *first_id = publish.first_id;
    return SQ_OK;
}

static inline bool is_single(const sq_request *request)
{
    return request->queue_count == 1 && request->messages->count == 1 && !request->messages->key;
}

static inline sq_status write_to_log(sq_engine *engine, const sq_request *request,
                                     sq_publish *publish, sq_call *call)
{
    const sq_messages *messages = request->messages;
    sq_status status;
    publish->first_id = engine->state->next_id;
    if (is_single(request) && request->verdicts[0] == SQ_ACCEPTED) {
        const sq_record record = {.type = SQ_RECORD_PUBLISH, .publish = *publish};
        const sq_operand only = {&request->queues[0]->state,
                                 .target = sq_request_target(request, 0, publish->enqueued_at)};
        if (sq_fast_publish(engine->journal, &record, &only, sq_request_lane(request, 0),
                            messages->bodies[0], messages->envelope, &status, call))
            return status;
    }
    uint64_t first_id = 0;
    status = write_generally(engine, *request, *messages, *publish, &first_id, call);
    publish->first_id = first_id;
    return status;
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

SQ_HOT SQ_OUTLINED static sq_status place_among_stages(sq_engine *engine, const sq_request *request,
                                                       sq_publish publish, uint64_t *first_id,
                                                       sq_call *call)
{
    sq_arrivals arrivals;
    SQ_TRY(sq_tell_strategies(engine->paging, call));
    sq_arrivals_prepare(engine, request, true, &arrivals, call);
    sq_status status = sq_check_healthy(engine->lock, call);
    if (status == SQ_OK && arrivals.count == 0)
        status = write_to_log(engine, request, &publish, call);
    else if (status == SQ_OK && arrivals.memory_only)
        status = sq_arrivals_place_memory_only(engine, &arrivals, &publish, call);
    else if (status == SQ_OK)
        status = write_and_keep(engine, &arrivals, &publish, call);
    sq_arrivals_free(&arrivals);
    *first_id = publish.first_id;
    return status;
}

static inline bool has_stages(const sq_engine *engine, const sq_request *request)
{
    for (size_t i = 0; engine->paging->lane_count > 0 && i < request->queue_count; i++)
        if (sq_paged_of(&request->queues[i]->state))
            return true;
    return false;
}

/* ---- The verb ---- */

static inline sq_status place(sq_engine *engine, const sq_request *request, uint64_t *first_id,
                              sq_call *call)
{
    SQ_TRY(sq_request_hold(engine, request, call));
    SQ_TRY(sq_request_judge(engine, request, call));
    sq_publish publish = sq_request_publish(request, engine->state->next_id, sq_now(engine));
    if (publish.count * publish.target_count == 0) {
        *first_id = publish.first_id;
        sq_skip_ids(engine->state, publish.count);
    } else if (has_stages(engine, request)) {
        SQ_TRY(place_among_stages(engine, request, publish, first_id, call));
    } else {
        SQ_TRY(write_to_log(engine, request, &publish, call));
        *first_id = publish.first_id;
    }
    sq_request_placed(engine, request, &publish, call);
    return sq_request_trim(engine, request, call);
}

SQ_HOT static sq_status enqueue_any(sq_engine *engine, void *arguments, sq_call *call)
{
    const enqueue *e = arguments;
    return place(engine, &e->request, e->first_id, call);
}

/* The same code, compiled for the commonest request so that its loops fold away. */
SQ_HOT static sq_status enqueue_one(sq_engine *engine, void *arguments, sq_call *call)
{
    const enqueue *e = arguments;
    sq_messages one = *e->request.messages;
    one.count = 1;
    one.key = NULL;
    return place(engine, &(sq_request){e->request.queues, 1, &one, e->request.verdicts, false},
                 e->first_id, call);
}

SQ_HOT sq_status sq_enqueue(sq_store *store, sq_queue *const *queues, size_t queue_count,
                            const sq_messages *messages, uint8_t *verdicts, uint64_t *first_id,
                            sq_call *call)
{
    enqueue e = {{queues, queue_count, messages, verdicts, false}, first_id};
    SQ_TRY(sq_request_check(&e.request, call));
    return sq_perform(sq_engine_of(store), is_single(&e.request) ? enqueue_one : enqueue_any, &e,
                      call);
}
