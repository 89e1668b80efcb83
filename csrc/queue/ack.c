#include "queue/ack.h"

#include "queue/rates.h"
#include "queue/removal.h"
#include "wal/fast_path.h"

/* The receipts after one mostly name the entries after its own, whose leaf has been claimed.
 * Selects those, and returns how many. */
static size_t select_along_leaf(const sq_engine *engine, const sq_queue *queue,
                                const sq_receipt *receipt, size_t most, sq_cursor *cursor,
                                sq_selection *leaving, const sq_call *call)
{
    const sq_item *entry = sq_cursor_item(cursor);
    size_t count = 0;
    most = sq_min(most, sq_cursor_items_after(cursor));
    for (; count < most; count++, entry++, receipt++) {
        if (receipt[1].lane != receipt->lane || !sq_stands_alone(&entry[1]) ||
            !sq_key_equal(entry[1].key, (sq_key){entry->key.major, receipt[1].id}) ||
            !sq_is_named_by(engine, &entry[1], &receipt[1]) ||
            !sq_is_callers(engine->state, queue, receipt[1].id, call))
            break;
        sq_select(leaving, &entry[1]);
    }
    cursor->index += (unsigned)count;
    return count;
}

SQ_HOT SQ_OUTLINED static sq_status remove_batch(sq_engine *engine, const sq_unacked *unacked,
                                                 sq_removal reason, sq_call *call)
{
    sq_queue *queue = unacked->queue;
    sq_selection leaving = sq_select_removal(engine, queue, reason);
    for (size_t i = 0; i < unacked->count; i++) {
        const sq_receipt *receipt = &unacked->receipts[i];
        sq_cursor *cursor = sq_unacked_cursor(queue, receipt);
        sq_item *entry;
        SQ_TRY(sq_get_unacked_at(engine, unacked, i, &entry, call));
        bool stands_alone = sq_stands_alone(entry); /* and then selecting it does not pause */
        SQ_TRY(sq_select_to_remove(engine->journal, &leaving, cursor, entry, call));
        if (!stands_alone)
            continue;
        size_t more = select_along_leaf(engine, queue, receipt, unacked->count - i - 1, cursor,
                                        &leaving, call);
        i += more;
        sq_count_work(call, (uint32_t)more);
    }
    leaving.has_notes = sq_note_answer(engine->state, 0, call);
    return sq_write_removal(engine, queue, &leaving, call);
}

bool sq_ack_fast(sq_engine *engine, sq_queue *queue, const sq_receipt *receipt, sq_status *status,
                 sq_call *call)
{
    const sq_record record = {SQ_RECORD_REMOVE, queue->state.id, {.reason = SQ_REMOVED_BY_ACK}};
    sq_operand only = {&queue->state, .cursor = sq_unacked_cursor(queue, receipt)};
    sq_key key = sq_entry_key(queue->state.generation, receipt->lane, receipt->id);
    sq_item *entry;
    bool non_blocking = call->non_blocking;
    call->non_blocking = true;
    sq_status found = sq_entry_get(engine->state, &queue->state, only.cursor, key, &entry, call);
    call->non_blocking = non_blocking;
    if (found != SQ_OK || !sq_is_named_by(engine, entry, receipt) ||
        !sq_is_at_hand(engine->state, only.cursor, entry))
        return false;
    only.entry = entry;
    if (!sq_fast_change(engine->journal, &record, &only, status, call))
        return false;
    queue->removed[SQ_REMOVED_BY_ACK]++;
    sq_note_completion(engine, queue);
    return true;
}

sq_status sq_complete(sq_engine *engine, const sq_unacked *unacked, sq_removal reason,
                      sq_call *call)
{
    sq_status status;
    if (unacked->count == 1 && reason == SQ_REMOVED_BY_ACK &&
        sq_ack_fast(engine, unacked->queue, unacked->receipts, &status, call))
        return status;
    SQ_TRY(remove_batch(engine, unacked, reason, call));
    sq_note_completion(engine, unacked->queue);
    return SQ_OK;
}
