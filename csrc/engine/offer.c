#include "engine/offer.h"

#include "engine/admission.h"

sq_status sq_offer_check(const sq_offer *offer, sq_call *call)
{
    const sq_messages *messages = offer->messages;
    if (messages->count > SQ_MAX_BATCH || offer->queue_count > SQ_MAX_BATCH ||
        (uint64_t)messages->count * offer->queue_count > SQ_MAX_BATCH)
        return SQ_FAIL(call, SQ_INVALID, "one call can place at most %d messages: split the batch",
                       SQ_MAX_BATCH);
    if (messages->envelope.size > SQ_MAX_ENVELOPE)
        return SQ_FAIL(call, SQ_INVALID, "an envelope is at most 2 MiB");
    if (messages->ttl < 0 || (uint64_t)messages->delay > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a ttl or a delay is out of range");
    if (messages->key && messages->count != 1)
        return SQ_FAIL(call, SQ_INVALID, "a coalescing key is for one message");
    for (size_t i = 0; i < messages->count; i++)
        if (messages->bodies[i].size > SQ_MAX_BODY)
            return SQ_FAIL(call, SQ_INVALID,
                           "a body is at most 512 MiB, and this one has %zu bytes",
                           messages->bodies[i].size);
    return SQ_OK;
}

static sq_status check_target(sq_store *store, sq_queue *queue, sq_call *call)
{
    if (queue->runtime.store != store)
        return SQ_FAIL(call, SQ_INVALID, "a queue belongs to another store");
    if (queue->runtime.last_enqueue == store->enqueue_calls)
        return SQ_FAIL(call, SQ_INVALID, "a queue is named twice");
    queue->runtime.last_enqueue = store->enqueue_calls;
    return SQ_OK;
}

sq_status sq_offer_judge(sq_store *store, const sq_offer *offer, sq_call *call)
{
    const sq_messages *messages = offer->messages;
    store->enqueue_calls++;
    for (size_t i = 0; i < offer->queue_count; i++) {
        sq_queue *queue = offer->queues[i];
        uint8_t lane = sq_lane_for(queue, messages->priority);
        SQ_TRY(check_target(store, queue, call));
        offer->verdicts[i] = queue->deleted ? SQ_SKIPPED : SQ_ACCEPTED;
        if (queue->deleted && messages->skip_deleted)
            continue;
        SQ_TRY(sq_check_queue(queue, call));
        if (!sq_lane_find(&queue->lanes, lane))
            SQ_TRY(sq_open_lane(store, queue, lane, call));
        if (queue->runtime.policy.overflow != SQ_UNBOUNDED || queue->runtime.policy.max_wait > 0 ||
            messages->key)
            SQ_TRY(sq_judge(store, queue, messages, &offer->verdicts[i], call));
    }
    return SQ_OK;
}

sq_status sq_offer_put_targets(sq_store *store, const sq_offer *offer, const sq_publish *publish,
                               sq_change *change, sq_call *call)
{
    sq_tree *tree = &store->state.tree;
    for (size_t i = 0; i < offer->queue_count; i++) {
        if (!sq_offer_stores_on(offer, i))
            continue;
        sq_target target = sq_offer_target(offer, i, publish->enqueued_at);
        sq_cursor *tail = &sq_offer_lane(offer, i)->tail;
        SQ_TRY(sq_tree_seek(
            tree, tail, sq_entry_key(offer->queues[i]->generation, target.lane, publish->first_id),
            call));
        sq_tree_claim(tree, tail);
        sq_put_target(&store->records, publish, target);
        change->durable |= !target.transient;
        change->new_items += (uint32_t)publish->count + target.dying;
        change->places++;
    }
    change->new_items += publish->target_count > 1 ? (uint32_t)publish->count : 0;
    return SQ_OK;
}

void sq_offer_placed(sq_store *store, const sq_offer *offer, const sq_publish *publish,
                     sq_call *call)
{
    for (size_t i = 0; i < offer->queue_count && publish->count > 0; i++) {
        sq_queue *queue = offer->queues[i];
        sq_target target = sq_offer_target(offer, i, publish->enqueued_at);
        uint8_t verdict = offer->verdicts[i];
        if (verdict == SQ_COALESCED) {
            queue->runtime.removed[SQ_REMOVED_BY_COALESCING]++;
            sq_ready_left(store, queue);
        }
        if (sq_is_accepted(verdict))
            sq_note_placed(store, queue, publish, target);
        else if (verdict != SQ_SKIPPED && !(offer->messages->will_retry && sq_lacks_room(verdict)))
            queue->runtime.refused += publish->count;
        if (!sq_offer_stores_on(offer, i))
            continue;
        sq_note_unconfirmed(store, publish, target);
        if (target.dying)
            call->doomed = store->state.next_outbox_entry;
    }
}

sq_status sq_offer_trim(sq_store *store, const sq_offer *offer, sq_call *call)
{
    for (size_t i = 0; i < offer->queue_count; i++)
        SQ_TRY(sq_trim(store, offer->queues[i], call));
    return SQ_OK;
}
