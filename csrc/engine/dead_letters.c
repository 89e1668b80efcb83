/* Handing dying messages to the caller in order, and moving each to where the caller routes it. */
#include "engine/expiry.h"
#include "engine/offer.h"
#include "engine/reading.h"
#include "engine/space.h"
#include "state/outbox.h"

enum {
    /* A move may pass `disk_limit` while its queues hold fewer messages than this. Otherwise a
     * store that held only dying messages could never be drained. */
    FEW_MESSAGES = 64
};

/* ---- The next letter ---- */

/* Damage does not stop it: the letter goes on, for the fetch that meets it to report. */
static sq_status read_letter(sq_state *state, sq_queue *queue, sq_item entry,
                             sq_dead_letter *letter, sq_call *call)
{
    sq_delivery *message = &letter->message;
    sq_status history = SQ_OK, payload = SQ_OK;
    sq_describe_entry(&entry, message);
    if (sq_history_of(&entry))
        history = sq_read_history(state, entry.entry.history, &message->history, call);
    SQ_TRY(history == SQ_CORRUPT ? SQ_OK : history);
    if (entry.entry.size > entry.entry.body_size)
        payload = sq_read_payload(state, queue, &entry, &message->payload, call);
    if (payload != SQ_OK && payload != SQ_CORRUPT) {
        sq_payload_release(message->history);
        message->history = NULL;
        return payload;
    }
    letter->queue = queue->id;
    letter->reason = entry.seq < SQ_REMOVALS ? (sq_removal)entry.seq : SQ_REMOVED_BY_REJECT;
    letter->damaged = history != SQ_OK || payload != SQ_OK;
    return SQ_OK;
}

/* Where there is no room to remove it, it is only passed over. */
static sq_status discard_outbox_entry(sq_store *store, sq_call *call)
{
    sq_tree_forget_claims(&store->state.tree);
    if (sq_has_room_to_claim(store, call))
        return sq_outbox_discard(&store->state, call);
    sq_outbox_skip(&store->state);
    return SQ_OK;
}

static sq_status find_letter(sq_store *store, uint64_t doomed, sq_dead_letter *letter,
                             sq_call *call)
{
    for (;;) {
        sq_item *outbox_entry, *entry;
        sq_queue *queue;
        SQ_TRY(sq_outbox_first(&store->state, doomed, &outbox_entry, call));
        if (!outbox_entry) {
            sq_resume_sweeps(store);
            return SQ_OK;
        }
        sq_status status =
            sq_outbox_entry_follow(&store->state, outbox_entry->outbox_entry, &queue, &entry, call);
        if (status == SQ_CORRUPT)
            sq_outbox_skip(&store->state);
        SQ_TRY(status);
        if (entry)
            return read_letter(&store->state, queue, *entry, letter, call);
        SQ_TRY(discard_outbox_entry(store, call));
    }
}

sq_status sq_dead_letter_next(sq_store *store, uint64_t doomed, sq_dead_letter *letter,
                              sq_call *call)
{
    *letter = (sq_dead_letter){0};
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, find_letter(store, doomed, letter, call), call);
}

/* ---- Moving it ---- */

typedef struct move {
    sq_dead_letter *letter;
    sq_offer offer;
    sq_messages messages;
    sq_bytes body; /* only its size */
    sq_bytes history;
    sq_queue *home;
    sq_item source;
    sq_payload *copy; /* if it is written afresh */
} move;

static sq_status get_source(sq_store *store, move *m, sq_item **entry, sq_call *call)
{
    const sq_receipt *receipt = &m->letter->message.receipt;
    return sq_entry_get(&store->state, m->home, &m->home->cursor,
                        sq_entry_key(m->home->generation, receipt->lane, receipt->id), entry, call);
}

static sq_status claim_source(sq_store *store, move *m, sq_call *call)
{
    sq_item *entry;
    SQ_TRY(get_source(store, m, &entry, call));
    SQ_ASSERT(entry);
    m->source = *entry;
    return sq_entry_claim_removal(&store->state, &m->home->cursor, entry, call);
}

static void put_removal(sq_store *store, const move *m)
{
    sq_selection one = sq_select_more(store, m->home, sq_removal_record(m->letter->reason));
    sq_select(&one, &m->source);
    sq_end_runs(&one.runs);
}

static sq_status put_reference(sq_store *store, const move *m, sq_record *record, sq_call *call)
{
    sq_state *state = &store->state;
    sq_item *shared;
    record->type = SQ_RECORD_MOVE;
    record->object = m->home->id;
    record->transfer.source = (sq_run){m->source.key.minor, 1, sq_lane_of(m->source.key)};
    record->transfer.address = sq_stable_address(&m->source);
    SQ_TRY(sq_references_locate(state, &m->source, &record->transfer.payload, call));
    SQ_TRY(sq_references_get_shared(state, record->transfer.address, &shared, call));
    sq_tree_claim(&state->tree, &state->shared_cursor);
    return SQ_OK;
}

static void put_history(sq_store *store, const sq_offer *offer, const sq_publish *publish)
{
    sq_put_record(&store->records, &(sq_record){.type = SQ_RECORD_HISTORY, .publish = *publish});
    for (size_t i = 0; i < offer->queue_count; i++) {
        sq_target target = sq_offer_target(offer, i, publish->enqueued_at);
        if (sq_offer_stores_on(offer, i))
            sq_put_target(
                &store->records, publish,
                (sq_target){target.queue, SQ_NEVER, target.lane, .transient = target.transient});
    }
}

static bool may_pass_limits(const sq_offer *offer)
{
    bool few = true;
    for (size_t i = 0; few && i < offer->queue_count; i++)
        few = offer->queues[i]->counts.ready + offer->queues[i]->counts.unacked < FEW_MESSAGES;
    return few;
}

static sq_status write_move(sq_store *store, move *m, const sq_publish *publish, sq_call *call)
{
    sq_bytes payloads[] = {m->copy ? sq_payload_bytes(m->copy) : (sq_bytes){0}, m->history};
    sq_record record = {.type = SQ_RECORD_PUBLISH, .publish = *publish};
    sq_change change = {
        .draft = {.bodies = m->copy ? payloads : payloads + 1, .body_count = m->copy ? 2 : 1},
        .new_items = 2,
        .places = 2,
        .durable = sq_entry_is_durable(&m->source),
        .adds = true,
        .moves = true,
        .passes_limits = may_pass_limits(&m->offer),
    };
    sq_journal_begin(store);
    SQ_TRY(claim_source(store, m, call));
    if (!m->copy)
        SQ_TRY(put_reference(store, m, &record, call));
    sq_put_record(&store->records, &record);
    SQ_TRY(sq_offer_put_targets(store, &m->offer, publish, &change, call));
    put_history(store, &m->offer, publish);
    if (m->copy)
        put_removal(store, m);
    return sq_journal_write(store, &change, call);
}

static sq_status write_loss(sq_store *store, move *m, sq_call *call)
{
    sq_journal_begin(store);
    SQ_TRY(claim_source(store, m, call));
    put_removal(store, m);
    return sq_journal_write(store, &(sq_change){.durable = sq_entry_is_durable(&m->source)}, call);
}

/* A replay knows nothing of a transient message, so one that is to last from here on is written
 * again, as is one that has never been written. If it cannot be read, it stays transient. */
static sq_status copy_if_need_be(sq_store *store, move *m, sq_call *call)
{
    bool needed = sq_is_memory_only(&m->source);
    for (size_t i = 0; i < m->offer.queue_count && !sq_entry_is_durable(&m->source); i++)
        needed |= sq_offer_stores_on(&m->offer, i) && !sq_offer_target(&m->offer, i, 0).transient;
    sq_status status =
        needed ? sq_read_payload(&store->state, m->home, &m->source, &m->copy, call) : SQ_OK;
    m->messages.persistent &= status != SQ_CORRUPT;
    return status == SQ_CORRUPT ? SQ_OK : status;
}

static sq_status place(sq_store *store, move *m, sq_call *call)
{
    SQ_TRY(sq_offer_judge(store, &m->offer, call));
    sq_publish publish = sq_offer_publish(&m->offer, store->state.next_id, sq_now(store));
    if (publish.target_count > 0)
        SQ_TRY(copy_if_need_be(store, m, call));
    SQ_TRY(publish.target_count > 0 ? write_move(store, m, &publish, call)
                                    : write_loss(store, m, call));
    m->letter->moved = true;
    m->home->runtime.dead_lettered += publish.target_count > 0;
    m->home->runtime.unroutable += publish.target_count == 0;
    sq_offer_placed(store, &m->offer, &publish, call);
    return sq_offer_trim(store, &m->offer, call);
}

/* Another thread may have passed over it already, and then the first outbox entry is not its own.
 */
static void pass_over(sq_state *state, const sq_dead_letter *letter, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_item *first;
    if (sq_outbox_first(state, UINT64_MAX, &first, &aside) == SQ_OK && first &&
        first->outbox_entry.queue == letter->queue &&
        letter->message.receipt.id - first->outbox_entry.first < first->outbox_entry.count)
        sq_outbox_skip(state);
}

static sq_status move_action(sq_store *store, void *arguments, sq_call *call)
{
    move *m = arguments;
    sq_item *entry = NULL;
    m->home = sq_queues_find(&store->state.queues, m->letter->queue);
    sq_status status = m->home ? get_source(store, m, &entry, call) : SQ_OK;
    if (entry && entry->mark == SQ_MARK_DYING) {
        m->source = *entry;
        m->body.size = entry->entry.body_size;
        m->messages.envelope.size = entry->entry.size - entry->entry.body_size;
        m->messages.priority = entry->priority;
        m->messages.persistent = sq_was_persistent(entry);
        status = place(store, m, call);
    }
    sq_payload_release(m->copy);
    m->copy = NULL;
    if (status == SQ_CORRUPT)
        pass_over(&store->state, m->letter, call);
    return status;
}

sq_status sq_dead_letter_move(sq_store *store, sq_dead_letter *letter, sq_queue *const *queues,
                              size_t queue_count, sq_bytes history, uint8_t *verdicts,
                              sq_call *call)
{
    move m = {letter,
              {queues, queue_count, &m.messages, verdicts},
              {.bodies = &m.body, .count = 1, .ttl = SQ_NEVER, .skip_deleted = true},
              .history = history};
    if (history.size > SQ_MAX_ENVELOPE)
        return SQ_FAIL(call, SQ_INVALID, "a dead letter's history is at most 2 MiB");
    SQ_TRY(sq_offer_check(&m.offer, call));
    for (size_t i = 0; i < queue_count; i++)
        verdicts[i] = SQ_SKIPPED;
    return sq_run_action_and_commit(store, move_action, &m, false, call);
}
