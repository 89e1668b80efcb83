/* Puts messages into a store with the ids, times, counts and histories that they had elsewhere. */
#include <inttypes.h>

#include "engine/offer.h"
#include "engine/reading.h"
#include "inspect/source.h"
#include "state/coalescing.h"
#include "state/outbox.h"

/* The log counts deliveries one by one. Any beyond these reach the disk with the next checkpoint.
 */
#define LOGGED_DELIVERIES 1024

typedef struct restore {
    sq_queue *const *queues;
    sq_queue *lender;
    const sq_message_facts *message;
    sq_restored *restored;
} restore;

sq_status sq_restore_ids(sq_store *store, uint64_t next_id, sq_call *call)
{
    if (next_id > SQ_MAX_ID / 2)
        return SQ_FAIL(call, SQ_INVALID, "an id is at most %" PRIu64, SQ_MAX_ID / 2);
    SQ_TRY(sq_enter(store, call));
    store->state.next_id = sq_max(store->state.next_id, next_id);
    return sq_leave(store, sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call), call);
}

static bool is_dying(const sq_placement *placement)
{
    return placement->reason != SQ_REMOVED_BY_ACK;
}

static sq_status check_message(const sq_message_facts *message, sq_call *call)
{
    if (message->placement_count - 1 >= SQ_MAX_BATCH || message->body_size > SQ_MAX_BODY ||
        message->payload.size - message->body_size > SQ_MAX_ENVELOPE ||
        message->history.size > SQ_MAX_ENVELOPE)
        return SQ_FAIL(call, SQ_INVALID, "a message needs a queue, and must be within the limits");
    if (message->enqueued_at < 0 || message->enqueued_at > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "an enqueue time is out of range");
    for (size_t i = 0; i < message->placement_count; i++) {
        const sq_placement *placement = &message->placements[i];
        int64_t deadline = placement->deadline;
        if ((uint64_t)placement->due > 2 * SQ_MAX_TIME ||
            (unsigned)placement->reason >= SQ_REMOVALS ||
            (placement->due > 0 && is_dying(placement)))
            return SQ_FAIL(call, SQ_INVALID, "a due time or a reason is out of range");
        if (placement->keyed && (!sq_is_replaceable(placement) || message->history.size > 0))
            return SQ_FAIL(call, SQ_INVALID,
                           "only a message that waits for its first delivery has a key");
        if (deadline < message->enqueued_at ||
            (deadline != SQ_NEVER && deadline - message->enqueued_at > SQ_MAX_TIME))
            return SQ_FAIL(call, SQ_INVALID, "a deadline is out of range");
    }
    return SQ_OK;
}

static sq_status get_entry(sq_store *store, sq_queue *queue, uint8_t lane, uint64_t id,
                           sq_item **entry, sq_call *call)
{
    return sq_entry_get(&store->state, queue, &sq_lane_at(&queue->lanes, lane)->tail,
                        sq_entry_key(queue->generation, lane, id), entry, call);
}

static sq_status check_queue(const sq_store *store, const sq_queue *queue, sq_call *call)
{
    if (queue->runtime.store != store || !queue->durable)
        return SQ_FAIL(call, SQ_INVALID, "each queue must be durable, and of this store");
    return sq_check_queue(queue, call);
}

sq_status sq_restore_find_key(sq_store *store, sq_queue *queue, const sq_digest *key,
                              int64_t *enqueued_at, sq_call *call)
{
    sq_item *entry = NULL;
    SQ_TRY(sq_enter(store, call));
    sq_tree_forget_claims(&store->state.tree);
    sq_status status = check_queue(store, queue, call);
    if (status == SQ_OK)
        status = sq_keyed_entry(&store->state, queue, key, &entry, call);
    *enqueued_at = status == SQ_OK && entry ? entry->entry.enqueued_at : -1;
    return sq_leave(store, status, call);
}

/* ---- The records ---- */

static sq_status has_payload(sq_state *state, sq_queue *queue, const sq_item *entry,
                             sq_bytes wanted, bool *same, sq_call *call)
{
    sq_payload *payload;
    SQ_TRY(sq_read_payload(state, queue, entry, &payload, call));
    sq_bytes bytes = sq_payload_bytes(payload);
    *same = bytes.size == wanted.size &&
            (bytes.size == 0 || memcmp(bytes.data, wanted.data, bytes.size) == 0);
    sq_payload_release(payload);
    return SQ_OK;
}

/* Turns the PUBLISH into a MOVE, if the lender has the payload to give. */
static sq_status borrow(sq_store *store, const restore *r, sq_record *record, sq_call *call)
{
    sq_state *state = &store->state;
    uint64_t twin = r->message->twin;
    sq_item *entry, *shared;
    bool same;
    SQ_TRY(check_queue(store, r->lender, call));
    SQ_TRY(get_entry(store, r->lender, 0, twin, &entry, call));
    if (!entry || entry->reopened_mark != SQ_MARK_DYING)
        return SQ_OK;
    const sq_item source = *entry;
    SQ_TRY(sq_entry_claim_removal(state, &r->lender->lanes.plain.tail, entry, call));
    SQ_TRY(has_payload(state, r->lender, &source, r->message->payload, &same, call));
    if (!same)
        return SQ_OK;
    record->type = SQ_RECORD_MOVE;
    record->object = r->lender->id;
    record->transfer = (sq_transfer){{twin, 1, 0}, .address = sq_stable_address(&source)};
    SQ_TRY(sq_references_get_shared(state, record->transfer.address, &shared, call));
    sq_tree_claim(&state->tree, &state->shared_cursor);
    return sq_references_locate(state, &source, &record->transfer.payload, call);
}

static sq_status claim_place(sq_store *store, sq_queue *queue, uint8_t lane, uint64_t id,
                             sq_call *call)
{
    sq_item *entry;
    SQ_TRY(check_queue(store, queue, call));
    if (queue->runtime.last_enqueue == store->enqueue_calls)
        return SQ_FAIL(call, SQ_INVALID, "a queue is named twice");
    queue->runtime.last_enqueue = store->enqueue_calls;
    if (!sq_lane_find(&queue->lanes, lane))
        SQ_TRY(sq_open_lane(store, queue, lane, call));
    SQ_TRY(get_entry(store, queue, lane, id, &entry, call));
    if (entry)
        return SQ_FAIL(call, SQ_INVALID, "message %" PRIu64 " is there already", id);
    sq_tree_claim(&store->state.tree, &sq_lane_at(&queue->lanes, lane)->tail);
    return SQ_OK;
}

static void put_with_targets(sq_buffer *records, const restore *r, const sq_record *record)
{
    sq_put_record(records, record);
    for (size_t i = 0; i < r->message->placement_count; i++) {
        const sq_placement *placement = &r->message->placements[i];
        int64_t deadline = record->type == SQ_RECORD_HISTORY ? SQ_NEVER : placement->deadline;
        sq_put_target(records, &record->publish,
                      (sq_target){r->queues[i]->id, deadline, .lane = placement->lane});
    }
}

static void put_with_runs(sq_buffer *records, sq_record record, uint8_t lane, uint64_t id,
                          uint64_t times)
{
    sq_run_writer runs = {.buffer = records};
    sq_put_record(records, &record);
    for (uint64_t i = 0; i < times; i++)
        sq_add_to_runs(&runs, lane, id);
    sq_end_runs(&runs);
}

static void put_standing(sq_buffer *records, uint64_t queue, uint64_t id, const sq_placement *p)
{
    if (p->deliveries > 0)
        put_with_runs(records, (sq_record){.type = SQ_RECORD_DELIVER, .object = queue}, p->lane, id,
                      sq_min(p->deliveries, LOGGED_DELIVERIES));
    if (is_dying(p))
        put_with_runs(records, (sq_record){SQ_RECORD_DEAD_LETTER, queue, {.reason = p->reason}},
                      p->lane, id, 1);
    if (p->due > 0)
        put_with_runs(records, (sq_record){SQ_RECORD_DELAY, queue, {.due = p->due}}, p->lane, id,
                      1);
}

static sq_status put_key(sq_store *store, sq_queue *queue, uint64_t id, const sq_placement *p,
                         sq_call *call)
{
    sq_record record = {.type = SQ_RECORD_KEY, .object = queue->id};
    sq_item *old;
    SQ_TRY(sq_keyed_entry(&store->state, queue, &p->key, &old, call));
    if (old) {
        put_with_runs(
            &store->records,
            (sq_record){SQ_RECORD_REMOVE, queue->id, {.reason = SQ_REMOVED_BY_COALESCING}},
            sq_lane_of(old->key), old->key.minor, 1);
        SQ_TRY(sq_entry_claim_removal(&store->state, &queue->cursor, old, call));
    }
    record.message = (sq_run){id, 1, p->lane};
    record.digest = p->key;
    sq_put_record(&store->records, &record);
    return SQ_OK;
}

static sq_status write_frame(sq_store *store, const restore *r, uint64_t id, sq_call *call)
{
    const sq_message_facts *message = r->message;
    size_t count = message->placement_count;
    sq_record record = {.type = SQ_RECORD_PUBLISH};
    record.publish = (sq_publish){
        .first_id = id,
        .count = 1,
        .target_count = count,
        .enqueued_at = message->enqueued_at,
        .envelope_size = (uint32_t)(message->payload.size - message->body_size),
        .priority = message->priority,
    };
    sq_buffer *records = sq_journal_begin(store);
    if (r->lender && message->twin)
        SQ_TRY(borrow(store, r, &record, call));
    bool borrows = record.type == SQ_RECORD_MOVE, is_letter = message->history.size > 0;
    const sq_bytes payloads[] = {message->payload, message->history};
    sq_change change = {
        .draft = {.bodies = payloads + borrows, .body_count = (size_t)!borrows + is_letter},
        .new_items = (uint32_t)count + (count > 1 || borrows) + is_letter,
        .places = (uint32_t)count + is_letter,
        .durable = true,
        .adds = true,
    };
    store->enqueue_calls++;
    for (size_t i = 0; i < count; i++) {
        const sq_placement *placement = &message->placements[i];
        bool has_item = is_dying(placement) || placement->keyed; /* an outbox entry, or a key */
        SQ_TRY(claim_place(store, r->queues[i], placement->lane, id, call));
        change.new_items += has_item;
        change.places += has_item;
    }
    put_with_targets(records, r, &record);
    if (is_letter)
        put_with_targets(records, r,
                         &(sq_record){.type = SQ_RECORD_HISTORY, .publish = record.publish});
    for (size_t i = 0; i < count; i++) {
        if (message->placements[i].keyed)
            SQ_TRY(put_key(store, r->queues[i], id, &message->placements[i], call));
        put_standing(records, r->queues[i]->id, id, &message->placements[i]);
    }
    return sq_journal_write(store, &change, call);
}

/* ---- What follows them ---- */

/* Its deliveries have left it unacked, unless it is dying or delayed. */
static sq_status finish_placing(sq_store *store, sq_queue *queue, uint64_t id,
                                const sq_placement *placement, sq_call *call)
{
    sq_lane *lane = sq_lane_at(&queue->lanes, placement->lane);
    if (placement->deliveries > 0) {
        sq_item *entry;
        if (get_entry(store, queue, lane->number, id, &entry, call) != SQ_OK)
            return SQ_FAILED;
        SQ_ASSERT(entry);
        sq_entry_mark(&store->state, queue, &lane->tail, entry, entry->reopened_mark);
        entry->entry.deliveries = placement->deliveries;
    }
    if (lane->residents) /* its id may be older than those in the stages */
        lane->residents->activity.evicted++;
    if (placement->due > 0)
        sq_wake_by(store, queue, placement->due);
    else if (!is_dying(placement))
        sq_became_ready(store, queue, placement->deadline);
    return SQ_OK;
}

static sq_status restore_action(sq_store *store, void *arguments, sq_call *call)
{
    const restore *r = arguments;
    const sq_message_facts *message = r->message;
    uint64_t id = message->id ? message->id : store->state.next_id;
    *r->restored = (sq_restored){id, store->state.next_outbox_entry};
    if (message->id >= store->state.next_id)
        return SQ_FAIL(call, SQ_INVALID, "id %" PRIu64 " has not been set aside", id);
    SQ_TRY(write_frame(store, r, id, call));
    if (store->commits.first_id_waiting == 0)
        store->commits.first_id_waiting = id;
    for (size_t i = 0; i < message->placement_count; i++)
        SQ_TRY(finish_placing(store, r->queues[i], id, &message->placements[i], call));
    return SQ_OK;
}

sq_status sq_restore_message(sq_store *store, sq_queue *const *queues, sq_queue *lender,
                             const sq_message_facts *message, sq_restored *restored, sq_call *call)
{
    SQ_TRY(check_message(message, call));
    return sq_run_action(store, restore_action, &(restore){queues, lender, message, restored},
                         call);
}

/* ---- The order of deaths ---- */

static sq_status get_outbox_entry(sq_state *state, uint64_t number, sq_item **outbox_entry,
                                  sq_call *call)
{
    return sq_tree_get(&state->tree, &state->outbox_cursor,
                       sq_key_of(SQ_KIND_OUTBOX, state->tree.nodes.epoch, number), outbox_entry,
                       call);
}

/* A second DEAD_LETTER gives the message a new outbox entry, and shows the order to a salvage of
 * the log. No record discards the old outbox entry, so a kill can cost the order, but never the
 * death. */
static sq_status death_action(sq_store *store, void *arguments, sq_call *call)
{
    sq_state *state = &store->state;
    uint64_t number = *(const uint64_t *)arguments;
    sq_buffer *records = sq_journal_begin(store);
    sq_item *outbox_entry, *entry = NULL;
    sq_queue *queue;
    SQ_TRY(get_outbox_entry(state, number, &outbox_entry, call));
    if (outbox_entry) {
        sq_tree_claim(&state->tree, &state->outbox_cursor);
        SQ_TRY(sq_outbox_entry_follow(state, outbox_entry->outbox_entry, &queue, &entry, call));
    }
    if (!entry)
        return SQ_FAIL(call, SQ_INVALID, "no dying message has outbox entry %" PRIu64, number);
    sq_entry_claim(state, &queue->cursor, entry);
    put_with_runs(records,
                  (sq_record){SQ_RECORD_DEAD_LETTER, queue->id, {.reason = (sq_removal)entry->seq}},
                  sq_lane_of(entry->key), entry->key.minor, 1);
    sq_change change = {.new_items = 1, .places = 1, .durable = true};
    SQ_TRY(sq_journal_write(store, &change, call));
    if (get_outbox_entry(state, number, &outbox_entry, call) != SQ_OK)
        return SQ_FAILED;
    sq_tree_remove(&state->tree, &state->outbox_cursor, call);
    state->ticketed--;
    return SQ_OK;
}

sq_status sq_restore_death(sq_store *store, uint64_t outbox_entry, sq_call *call)
{
    return sq_run_action(store, death_action, &outbox_entry, call);
}
