/* Enqueue and fanout. */
#include "engine/arrivals.h"
#include "engine/express.h"
#include "state/coalescing.h"

typedef struct enqueue {
    sq_offer offer;
    uint64_t *first_id;
} enqueue;

static sq_status put_replacement(sq_store *store, sq_queue *queue, const sq_digest *key,
                                 sq_change *change, sq_call *call)
{
    sq_item *entry;
    SQ_TRY(sq_keyed_entry(&store->state, queue, key, &entry, call));
    if (!entry)
        return SQ_OK;
    sq_selection old = sq_select_more(store, queue, sq_removal_record(SQ_REMOVED_BY_COALESCING));
    SQ_TRY(sq_select_to_remove(store, &old, &queue->cursor, entry, call));
    sq_end_runs(&old.runs);
    change->durable |= old.durable;
    return SQ_OK;
}

SQ_OUTLINED static sq_status put_keys(sq_store *store, const sq_offer *offer, uint64_t id,
                                      sq_change *change, sq_call *call)
{
    const sq_digest *key = offer->messages->key;
    for (size_t i = 0; i < offer->queue_count; i++) {
        if (!sq_is_accepted(offer->verdicts[i]))
            continue;
        sq_record record = {.type = SQ_RECORD_KEY, .object = offer->queues[i]->id};
        record.message = (sq_run){id, 1, sq_offer_lane(offer, i)->number};
        record.digest = *key;
        SQ_TRY(put_replacement(store, offer->queues[i], key, change, call));
        sq_put_record(&store->records, &record);
        change->new_items++;
        change->places++;
    }
    return SQ_OK;
}

static sq_status apply(sq_store *store, const sq_offer *offer, const sq_publish *publish,
                       sq_frame *frame, sq_call *call)
{
    if (offer->messages->key)
        return sq_state_apply(&store->state, frame, call);
    for (size_t i = 0; i < offer->queue_count; i++)
        if (sq_offer_stores_on(offer, i))
            SQ_TRY(sq_apply_placement(&store->state, offer->queues[i], publish,
                                      sq_offer_target(offer, i, publish->enqueued_at), frame,
                                      call));
    return sq_apply_publication(&store->state, publish, publish->target_count, frame, call);
}

SQ_HOT SQ_OUTLINED static sq_status by_journal(sq_store *store, const sq_offer *offer,
                                               const sq_publish *publish, sq_call *call)
{
    const sq_messages *messages = offer->messages;
    sq_change change = {
        .draft = {.bodies = messages->bodies,
                  .body_count = messages->count,
                  .suffix = messages->envelope},
        .adds = true,
    };
    sq_frame frame;
    sq_put_record(sq_journal_begin(store),
                  &(sq_record){.type = SQ_RECORD_PUBLISH, .publish = *publish});
    SQ_TRY(sq_offer_put_targets(store, offer, publish, &change, call));
    if (messages->key)
        SQ_TRY(put_keys(store, offer, publish->first_id, &change, call));
    SQ_TRY(sq_journal_log(store, &change, &frame, call));
    return sq_journal_applied(store, change.durable, apply(store, offer, publish, &frame, call),
                              call);
}

static inline bool is_single(const sq_offer *offer)
{
    return offer->queue_count == 1 && offer->messages->count == 1 && !offer->messages->key;
}

static inline bool by_express(sq_store *store, const sq_offer *offer, const sq_publish *publish)
{
    return sq_express_publish(store, offer->queues[0], sq_offer_lane(offer, 0), publish,
                              sq_offer_target(offer, 0, publish->enqueued_at),
                              offer->messages->bodies[0], offer->messages->envelope);
}

static sq_status write_to_log(sq_store *store, const sq_offer *offer, const sq_publish *publish,
                              sq_call *call)
{
    if (is_single(offer) && offer->verdicts[0] == SQ_ACCEPTED && by_express(store, offer, publish))
        return SQ_OK;
    return by_journal(store, offer, publish, call);
}

/* What is logged is the copy, since the caller's buffers may change meanwhile. */
static sq_status write_and_keep(sq_store *store, const sq_arrivals *arrivals,
                                const sq_publish *publish, sq_call *call)
{
    sq_offer offer = *arrivals->offer;
    sq_messages copies = *offer.messages;
    copies.bodies = arrivals->bodies;
    copies.envelope = arrivals->envelope;
    offer.messages = &copies;
    SQ_TRY(write_to_log(store, &offer, publish, call));
    sq_arrivals_keep(store, arrivals, publish->first_id, call);
    return SQ_OK;
}

static sq_status place_among_stages(sq_store *store, const sq_offer *offer,
                                    const sq_publish *publish, sq_call *call)
{
    sq_arrivals arrivals;
    sq_tell_strategies(store, call);
    sq_arrivals_prepare(store, offer, true, &arrivals, call);
    sq_status status = sq_check_healthy(store, call);
    if (status == SQ_OK && arrivals.count == 0)
        status = write_to_log(store, offer, publish, call);
    else if (status == SQ_OK && arrivals.memory_only)
        status = sq_arrivals_place_memory_only(store, &arrivals, publish, call);
    else if (status == SQ_OK)
        status = write_and_keep(store, &arrivals, publish, call);
    sq_arrivals_free(&arrivals);
    return status;
}

SQ_HOT static sq_status enqueue_action(sq_store *store, void *arguments, sq_call *call)
{
    const enqueue *e = arguments;
    const sq_offer *offer = &e->offer;
    SQ_TRY(sq_offer_judge(store, offer, call));
    sq_publish publish = sq_offer_publish(offer, store->state.next_id, sq_now(store));
    if (publish.count * publish.target_count == 0)
        sq_skip_ids(store, publish.count);
    else if (store->paging.count > 0)
        SQ_TRY(place_among_stages(store, offer, &publish, call));
    else
        SQ_TRY(write_to_log(store, offer, &publish, call));
    *e->first_id = publish.first_id;
    sq_offer_placed(store, offer, &publish, call);
    return sq_offer_trim(store, offer, call);
}

SQ_OUTLINED static sq_status enqueue_in_full(sq_store *store, enqueue e, sq_call *call)
{
    SQ_TRY(sq_offer_check(&e.offer, call));
    return sq_run_action(store, enqueue_action, &e, call);
}

/* The commonest call of all, with nothing to judge, to page or to trim. */
static inline bool enqueue_plainly(sq_store *store, sq_queue *queue, const sq_messages *given,
                                   uint64_t *id)
{
    const sq_messages messages = {given->bodies,
                                  1,
                                  given->envelope,
                                  given->ttl,
                                  .priority = given->priority,
                                  .persistent = given->persistent};
    const sq_offer offer = {&queue, 1, &messages, &(uint8_t){SQ_ACCEPTED}};
    const sq_policy *policy = &queue->runtime.policy;
    if (queue->runtime.store != store || queue->deleted || policy->max_wait > 0 ||
        (policy->overflow != SQ_UNBOUNDED &&
         sq_limits_verdict(queue, 1, messages.bodies[0].size) != SQ_ACCEPTED))
        return false;
    sq_lane *lane = sq_lane_find(&queue->lanes, sq_lane_for(queue, messages.priority));
    sq_publish publish = sq_offer_publish(&offer, store->state.next_id, sq_now(store));
    sq_target target = sq_offer_target(&offer, 0, publish.enqueued_at);
    if (!lane || target.deadline == publish.enqueued_at ||
        !sq_express_publish(store, queue, lane, &publish, target, messages.bodies[0],
                            messages.envelope))
        return false;
    sq_note_placed(store, queue, &publish, target);
    sq_note_unconfirmed(store, &publish, target);
    *id = publish.first_id;
    return true;
}

static inline bool is_plain(const sq_messages *messages)
{
    return messages->count == 1 && !messages->key && messages->delay == 0 && messages->ttl >= 0 &&
           (messages->bodies[0].size | messages->envelope.size) <= SQ_FAST_PAYLOAD;
}

SQ_HOT sq_status sq_enqueue(sq_store *store, sq_queue *const *queues, size_t queue_count,
                            const sq_messages *messages, uint8_t *verdicts, uint64_t *first_id,
                            sq_call *call)
{
    if (queue_count == 1 && is_plain(messages) && sq_enter_express(store)) {
        bool done = enqueue_plainly(store, queues[0], messages, first_id);
        sq_status status = sq_conclude(store, SQ_OK, call);
        sq_unlock(store);
        verdicts[0] = SQ_ACCEPTED;
        if (done)
            return status;
    }
    return enqueue_in_full(store, (enqueue){{queues, queue_count, messages, verdicts}, first_id},
                           call);
}
