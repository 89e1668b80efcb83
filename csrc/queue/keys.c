#include "queue/keys.h"

#include "queue/lookup.h"
#include "state/coalescing.h"
#include "state/seen_keys.h"
#include "state/trie.h"
#include "wal/selection.h"

/* ---- Judging ---- */

sq_status sq_find_waiting(sq_engine *engine, const sq_pending *pending, sq_queue *queue,
                          sq_selector which, sq_waiting *found, sq_call *call)
{
    const sq_pending_key *key =
        pending && which.key ? sq_pending_find_key(pending, queue, which.key) : NULL;
    sq_item *entry = NULL;
    bool is_pending = key && *key->latest.verdict != SQ_SUPERSEDED;
    *found = is_pending ? key->latest : (sq_waiting){0};
    if (!key)
        SQ_TRY(sq_look_up(engine, queue, which, &entry, call));
    if (!entry || (pending && sq_pending_removes(pending, queue, entry->key.minor)))
        return SQ_OK;
    *found = (sq_waiting){
        .exists = true,
        .is_ready = entry->mark == SQ_MARK_READY,
        .has_expired = sq_has_passed(engine, entry->deadline, &(int64_t){SQ_CLOCK_UNREAD}),
        .body_size = entry->entry.body_size,
        .freed = sq_bytes_freed_by(entry),
        .receipt = sq_receipt_of(entry),
    };
    return SQ_OK;
}

static bool is_durable_on(const sq_queue *queue, const sq_messages *messages)
{
    return queue->state.durable && messages->persistent;
}

/* A transient message cannot stand in for one that has to survive a reopen. */
static sq_status is_duplicate(sq_engine *engine, const sq_pending *pending, const sq_queue *queue,
                              const sq_messages *messages, bool *answer, sq_call *call)
{
    const sq_digest *digest = messages->key;
    const sq_pending_key *key = pending ? sq_pending_find_key(pending, queue, digest) : NULL;
    bool durably = is_durable_on(queue, messages);
    int64_t until;
    SQ_TRY_IO(call, sq_window_end(engine->state, &queue->state, digest, durably, &until, call));
    *answer = (key && (durably ? key->is_seen_durably : key->is_seen)) || until > sq_now(engine);
    return SQ_OK;
}

sq_status sq_judge_key(sq_engine *engine, const sq_pending *pending, sq_queue *queue,
                       const sq_messages *messages, uint8_t *verdict, sq_waiting *replaced,
                       sq_call *call)
{
    bool is_seen = false;
    if (messages->window > 0)
        SQ_TRY(is_duplicate(engine, pending, queue, messages, &is_seen, call));
    *verdict = is_seen ? SQ_DUPLICATE : SQ_ACCEPTED;
    *replaced = (sq_waiting){0};
    if (is_seen || messages->key_use == SQ_KEY_NAMES)
        return SQ_OK;
    SQ_TRY(sq_find_waiting(engine, pending, queue, (sq_selector){.key = messages->key}, replaced,
                           call));
    if (messages->key_use == SQ_KEY_IF_ABSENT && replaced->exists && !replaced->has_expired)
        *verdict = SQ_KEY_TAKEN;
    if (replaced->receipt.deliveries > 0)
        *replaced = (sq_waiting){0};
    return SQ_OK;
}

void sq_note_pending_key(sq_pending *pending, sq_queue *queue, const sq_messages *messages,
                         uint8_t *verdict, const sq_waiting *replaced)
{
    if (replaced->exists)
        sq_pending_remove(pending, queue, replaced, SQ_REMOVED_BY_COALESCING);
    sq_pending_key *key = sq_pending_add_key(pending, queue, messages->key);
    key->is_seen |= messages->window > 0;
    key->is_seen_durably |= messages->window > 0 && is_durable_on(queue, messages);
    key->latest = (sq_waiting){
        .exists = true,
        .is_ready = messages->delay == 0,
        .has_expired = messages->ttl == 0 || queue->policy.message_ttl == 0,
        .body_size = (uint32_t)messages->bodies[0].size,
    };
    key->latest.verdict = verdict;
}

/* ---- Records ---- */

static sq_status put_removal_at(sq_engine *engine, sq_queue *queue, const sq_cursor *cursor,
                                const sq_item *entry, sq_removal reason, sq_change *change,
                                sq_call *call)
{
    sq_selection one = sq_select_more(engine->journal, &queue->state, sq_removal_record(reason));
    SQ_TRY(sq_select_to_remove(engine->journal, &one, cursor, entry, call));
    sq_end_runs(&one.runs);
    change->durable |= one.durable;
    return SQ_OK;
}

sq_status sq_put_removal(sq_engine *engine, sq_queue *queue, sq_receipt message, sq_removal reason,
                         sq_change *change, sq_call *call)
{
    sq_item *entry;
    SQ_TRY(sq_get_entry(engine, queue, &message, &entry, call));
    if (!entry)
        return SQ_OK;
    return put_removal_at(engine, queue, sq_unacked_cursor(queue, &message), entry, reason, change,
                          call);
}

sq_status sq_put_replacement(sq_engine *engine, sq_queue *queue, const sq_digest *key,
                             sq_change *change, sq_call *call)
{
    sq_item *entry;
    SQ_TRY(sq_look_up(engine, queue, (sq_selector){.key = key}, &entry, call));
    if (!entry || entry->entry.deliveries > 0)
        return SQ_OK;
    return put_removal_at(engine, queue, &queue->state.cursor, entry, SQ_REMOVED_BY_COALESCING,
                          change, call);
}

static void put_item(sq_engine *engine, const sq_record *record, sq_change *change)
{
    sq_put_record(&engine->journal->records, record);
    change->need.new_items++;
    change->need.places++;
}

static sq_status put_listing(sq_engine *engine, sq_queue *table, sq_run row, sq_bytes envelope,
                             sq_change *change, sq_call *call)
{
    sq_record record = {SQ_RECORD_LIST, table->state.id, {.message = row}};
    if (!sq_envelope_find(envelope, SQ_ENVELOPE_KEY, &record.key_text) || !record.key_text.data ||
        record.key_text.size > SQ_MAX_TABLE_KEY || row.lane != 0)
        return SQ_FAIL(call, SQ_INVALID, "a row needs a key of at most %d bytes, and no priority",
                       SQ_MAX_TABLE_KEY);
    SQ_TRY_IO(call, sq_trie_claim_addition(engine->state, table->state.generation, record.key_text,
                                           call));
    put_item(engine, &record, change);
    change->need.new_items += sq_trie_items(record.key_text.size);
    change->need.places += 2 + record.key_text.size / SQ_CHUNK_SIZE;
    return SQ_OK;
}

sq_status sq_put_takeover(sq_engine *engine, sq_queue *queue, sq_run message, const sq_digest *key,
                          sq_change *change, sq_call *call)
{
    sq_item *holder = NULL;
    sq_count_work(call, 2);
    if (!change->durable && queue->state.durable)
        SQ_TRY_IO(call, sq_key_holder(engine->state, &queue->state, key, &holder, call));
    change->durable |= holder && sq_entry_is_durable(holder); /* since it loses the key */
    SQ_TRY_IO(call, sq_key_claim_giving(engine->state, &queue->state, key, call));
    put_item(engine,
             &(sq_record){SQ_RECORD_KEY, queue->state.id, {.message = message, .digest = *key}},
             change);
    return SQ_OK;
}

sq_status sq_put_key(sq_engine *engine, sq_queue *queue, sq_run message, const sq_digest *key,
                     sq_bytes envelope, sq_change *change, sq_call *call)
{
    SQ_TRY(sq_put_takeover(engine, queue, message, key, change, call));
    return queue->policy.is_table ? put_listing(engine, queue, message, envelope, change, call)
                                  : SQ_OK;
}

sq_status sq_put_window(sq_engine *engine, sq_queue *queue, const sq_digest *key, int64_t until,
                        bool is_transient, sq_change *change, sq_call *call)
{
    sq_count_work(call, 2);
    SQ_TRY_IO(call, sq_seen_until(engine->state, &queue->state, key, &(int64_t){0}, call));
    put_item(engine,
             &(sq_record){SQ_RECORD_SEEN,
                          queue->state.id,
                          {.digest = *key, .until = until, .is_transient = is_transient}},
             change);
    change->durable |= !is_transient;
    change->need.adds = true;
    return SQ_OK;
}
