/* Puts messages and windows into a store with the ids, times, counts and histories that they had
 * elsewhere. */
#include <inttypes.h>

#include "paging/strategy.h"
#include "queue/keys.h"
#include "queue/limits.h"
#include "queue/notifications.h"
#include "queue/perform.h"
#include "spillq_inspect.h"
#include "state/outbox.h"
#include "state/reading.h"
#include "state/seen_keys.h"
#include "wal/notes.h"

/* The log counts deliveries one by one. Any beyond these reach the disk with the next checkpoint.
 */
#define LOGGED_DELIVERIES 1024

typedef struct restore {
    sq_queue *const *queues;
    sq_queue *lender;
    const sq_message_facts *message;
    sq_restored *restored;
} restore;

static sq_status set_ids_aside(sq_engine *engine, void *next_id, sq_call *call)
{
    engine->state->next_id = sq_max(engine->state->next_id, *(const uint64_t *)next_id);
    return sq_checkpoint(engine->journal->checkpoints, SQ_CHECKPOINT_TIDY, call);
}

sq_status sq_restore_ids(sq_store *store, uint64_t next_id, sq_call *call)
{
    if (next_id > SQ_MAX_ID / 2)
        return SQ_FAIL(call, SQ_INVALID, "an id is at most %" PRIu64, SQ_MAX_ID / 2);
    return sq_perform_query(sq_engine_of(store), set_ids_aside, &next_id, call);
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
        if (placement->keyed && (is_dying(placement) || message->history.size > 0))
            return SQ_FAIL(call, SQ_INVALID, "no key finds a message that has died");
        if (deadline < message->enqueued_at ||
            (deadline != SQ_NEVER && deadline - message->enqueued_at > SQ_MAX_TIME))
            return SQ_FAIL(call, SQ_INVALID, "a deadline is out of range");
    }
    return SQ_OK;
}

static sq_status get_entry(sq_engine *engine, sq_queue *queue, int32_t lane, uint64_t id,
                           sq_item **entry, sq_call *call)
{
    return sq_entry_get(engine->state, &queue->state, &sq_lane_at(&queue->state.lanes, lane)->tail,
                        sq_entry_key(queue->state.generation, lane, id), entry, call);
}

static sq_status hold_queue(const sq_engine *engine, sq_queue *queue, sq_call *call)
{
    if (queue->engine != engine || !queue->state.durable)
        return SQ_FAIL(call, SQ_INVALID, "each queue must be durable, and of this store");
    return sq_hold_queue(engine, queue, call);
}

typedef struct window {
    sq_queue *queue;
    const sq_digest *key;
    int64_t until;
} window;

static sq_status window_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const window *w = arguments;
    sq_change change = {.need.adds = true};
    int64_t until;
    sq_allow_pauses(call, false);
    sq_journal_begin(engine->journal);
    SQ_TRY(hold_queue(engine, w->queue, call));
    SQ_TRY(sq_seen_until(engine->state, &w->queue->state, w->key, &until, call));
    if (until >= w->until)
        return SQ_OK;
    SQ_TRY(sq_put_window(engine, w->queue, w->key, w->until, false, &change, call));
    return sq_journal_write(engine->journal, &change, call);
}

sq_status sq_restore_window(sq_store *store, sq_queue *queue, const sq_digest *key, int64_t until,
                            sq_call *call)
{
    if (until <= 0 || until > 2 * SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "the end of a window is out of range");
    return sq_perform(sq_engine_of(store), window_action, &(window){queue, key, until}, call);
}

/* ---- The records ---- */

static sq_status has_payload(sq_state *state, sq_queue *queue, const sq_item *entry,
                             sq_bytes wanted, bool *same, sq_call *call)
{
    sq_payload *payload;
    SQ_TRY(sq_read_payload(state, &queue->state, entry, &payload, call));
    sq_bytes bytes = sq_payload_bytes(payload);
    *same = bytes.size == wanted.size &&
            (bytes.size == 0 || memcmp(bytes.data, wanted.data, bytes.size) == 0);
    sq_payload_release(payload);
    return SQ_OK;
}

/* Turns the PUBLISH into a MOVE, if the lender has the payload to give. */
static sq_status borrow(sq_engine *engine, const restore *r, sq_record *record, sq_call *call)
{
    sq_state *state = engine->state;
    uint64_t twin = r->message->twin;
    sq_item *entry, *shared;
    bool same;
    SQ_TRY(hold_queue(engine, r->lender, call));
    SQ_TRY(get_entry(engine, r->lender, 0, twin, &entry, call));
    if (!entry || entry->reopened_mark != SQ_MARK_DYING)
        return SQ_OK;
    const sq_item source = *entry;
    SQ_TRY(sq_entry_claim_removal(state, &r->lender->state.lanes.plain.tail, entry, call));
    SQ_TRY(has_payload(state, r->lender, &source, r->message->payload, &same, call));
    if (!same)
        return SQ_OK;
    record->type = SQ_RECORD_MOVE;
    record->object = r->lender->state.id;
    record->transfer = (sq_transfer){{twin, 1, 0}, .address = sq_stable_address(&source)};
    SQ_TRY(sq_references_get_shared(state, record->transfer.address, &shared, call));
    sq_tree_claim(&state->tree, &state->shared_cursor);
    return sq_references_locate(state, &source, &record->transfer.payload, call);
}

static sq_status claim_place(sq_engine *engine, sq_queue *queue, const sq_placement *placement,
                             uint64_t id, sq_call *call)
{
    int32_t lane = placement->lane;
    sq_item *entry;
    SQ_TRY(hold_queue(engine, queue, call));
    if (lane != (uint8_t)lane && !sq_is_wide(queue->state.generation))
        return SQ_FAIL(call, SQ_INVALID, "the queue's priorities are from 0 to 255");
    if (queue->policy.is_table &&
        (!placement->keyed || placement->deliveries > 0 || placement->due > 0))
        return SQ_FAIL(call, SQ_INVALID, "a row has a key, and is never delivered or delayed");
    if (queue->last_request == engine->requests)
        return SQ_FAIL(call, SQ_INVALID, "a queue is named twice");
    queue->last_request = engine->requests;
    if (!sq_queue_has_lane(&queue->state, lane))
        SQ_TRY(sq_open_lane(engine->paging, &queue->state, lane, call));
    SQ_TRY(get_entry(engine, queue, lane, id, &entry, call));
    if (entry)
        return SQ_FAIL(call, SQ_INVALID, "message %" PRIu64 " is there already", id);
    sq_tree_claim(&engine->state->tree, &sq_lane_at(&queue->state.lanes, lane)->tail);
    return SQ_OK;
}

static void put_with_targets(sq_buffer *records, const restore *r, const sq_record *record)
{
    sq_put_record(records, record);
    for (size_t i = 0; i < r->message->placement_count; i++) {
        const sq_placement *placement = &r->message->placements[i];
        int64_t deadline = record->type == SQ_RECORD_HISTORY ? SQ_NEVER : placement->deadline;
        sq_put_target(records, &record->publish,
                      (sq_target){r->queues[i]->state.id, deadline, .lane = placement->lane});
    }
}

static void put_with_runs(sq_buffer *records, sq_record record, int32_t lane, uint64_t id,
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

static sq_status put_key(sq_engine *engine, const restore *r, size_t i, uint64_t id,
                         sq_change *change, sq_call *call)
{
    const sq_message_facts *message = r->message;
    const sq_placement *placement = &message->placements[i];
    sq_bytes envelope = {(const uint8_t *)message->payload.data + message->body_size,
                         message->payload.size - message->body_size};
    if (placement->replaces || r->queues[i]->policy.is_table)
        SQ_TRY(sq_put_replacement(engine, r->queues[i], &placement->key, change, call));
    return sq_put_key(engine, r->queues[i], (sq_run){id, 1, placement->lane}, &placement->key,
                      envelope, change, call);
}

static sq_status write_frame(sq_engine *engine, const restore *r, uint64_t id, sq_call *call)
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
    sq_buffer *records = sq_journal_begin(engine->journal);
    if (r->lender && message->twin)
        SQ_TRY(borrow(engine, r, &record, call));
    bool borrows = record.type == SQ_RECORD_MOVE, is_letter = message->history.size > 0;
    const sq_bytes payloads[] = {message->payload, message->history};
    sq_change change = {
        .draft = {.bodies = payloads + borrows, .body_count = (size_t)!borrows + is_letter},
        .need = {.new_items = count + (count > 1 || borrows) + is_letter,
                 .places = count + is_letter,
                 .adds = true},
        .first_persistent = id,
        .persistent_count = 1,
        .durable = true,
    };
    engine->requests++;
    for (size_t i = 0; i < count; i++) {
        const sq_placement *placement = &message->placements[i];
        SQ_TRY(claim_place(engine, r->queues[i], placement, id, call));
        if (placement->due == 0 && sq_exceeds_limits(r->queues[i], 1, message->body_size))
            return SQ_FAIL(call, SQ_REFUSED, "a queue is full");
        change.need.new_items += is_dying(placement); /* for its outbox entry */
        change.need.places += is_dying(placement);
    }
    put_with_targets(records, r, &record);
    if (is_letter)
        put_with_targets(records, r,
                         &(sq_record){.type = SQ_RECORD_HISTORY, .publish = record.publish});
    for (size_t i = 0; i < count; i++) {
        if (message->placements[i].keyed)
            SQ_TRY(put_key(engine, r, i, id, &change, call));
        put_standing(records, r->queues[i]->state.id, id, &message->placements[i]);
    }
    change.has_notes = sq_note_answer(engine->state, id, call);
    return sq_journal_write(engine->journal, &change, call);
}

/* ---- What follows them ---- */

/* Its deliveries have left it unacked, unless it is dying or delayed. */
static sq_status finish_placing(sq_engine *engine, sq_queue *queue, uint64_t id,
                                const sq_placement *placement, sq_call *call)
{
    sq_lane *lane = sq_lane_at(&queue->state.lanes, placement->lane);
    if (placement->deliveries > 0) {
        sq_item *entry;
        if (get_entry(engine, queue, placement->lane, id, &entry, call) != SQ_OK)
            return SQ_FAILED;
        SQ_ASSERT(entry);
        sq_entry_mark(engine->state, &queue->state, &lane->tail, entry, entry->reopened_mark);
        entry->entry.deliveries = placement->deliveries;
    }
    if (lane->residents) /* its id may be older than those in the stages */
        lane->residents->activity.evicted++;
    if (placement->due > 0)
        sq_wake_by(engine, queue, placement->due);
    else if (!is_dying(placement))
        sq_became_ready(engine, queue, placement->deadline);
    return SQ_OK;
}

/* It never pauses, so its id stays the next one. */
static sq_status restore_action(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_allow_pauses(call, false);
    const restore *r = arguments;
    const sq_message_facts *message = r->message;
    uint64_t id = message->id ? message->id : engine->state->next_id;
    *r->restored = (sq_restored){id, engine->state->next_outbox_entry};
    if (message->id >= engine->state->next_id)
        return SQ_FAIL(call, SQ_INVALID, "id %" PRIu64 " has not been set aside", id);
    SQ_TRY(write_frame(engine, r, id, call));
    for (size_t i = 0; i < message->placement_count; i++)
        SQ_TRY(finish_placing(engine, r->queues[i], id, &message->placements[i], call));
    return SQ_OK;
}

sq_status sq_restore_message(sq_store *store, sq_queue *const *queues, sq_queue *lender,
                             const sq_message_facts *message, sq_restored *restored, sq_call *call)
{
    SQ_TRY(check_message(message, call));
    return sq_perform(sq_engine_of(store), restore_action,
                      &(restore){queues, lender, message, restored}, call);
}

/* ---- The order of deaths ---- */

/* A second DEAD_LETTER gives the message a new outbox entry, and shows the order to a salvage of
 * the log. No record discards the old outbox entry, so a kill can cost the order, but never the
 * death. */
static sq_status death_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const sq_key key = *(const sq_key *)arguments;
    sq_state *state = engine->state;
    sq_buffer *records = sq_journal_begin(engine->journal);
    sq_queue_state *queue = sq_queues_find(&state->queues, sq_owner_of(key));
    sq_item *outbox_entry = NULL, *entry = NULL;
    sq_allow_pauses(call, false);
    if (queue) {
        SQ_TRY(sq_hold(engine->lock, queue, call));
        SQ_TRY(sq_tree_get(&state->tree, &state->outbox_cursor, key, &outbox_entry, call));
    }
    if (outbox_entry) {
        sq_tree_claim(&state->tree, &state->outbox_cursor);
        SQ_TRY(sq_outbox_follow(state, queue, outbox_entry->outbox_entry, &entry, call));
    }
    if (!entry)
        return SQ_FAIL(call, SQ_INVALID, "no dying message has outbox entry %" PRIu64, key.minor);
    sq_entry_claim(state, &queue->cursor, entry);
    put_with_runs(records,
                  (sq_record){SQ_RECORD_DEAD_LETTER, queue->id, {.reason = (sq_removal)entry->seq}},
                  sq_lane_of(entry->key), entry->key.minor, 1);
    sq_change change = {.need = {.new_items = 1, .places = 1}, .durable = true};
    SQ_TRY(sq_journal_write(engine->journal, &change, call));
    return sq_outbox_discard(state, key, call) == SQ_OK ? SQ_OK : SQ_FAILED;
}

sq_status sq_restore_death(sq_store *store, uint64_t queue, uint64_t outbox_entry, sq_call *call)
{
    sq_key key = sq_outbox_key(queue % SQ_MAX_OBJECT, outbox_entry);
    return sq_perform(sq_engine_of(store), death_action, &key, call);
}
