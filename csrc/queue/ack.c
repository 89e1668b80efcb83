#include "queue/ack.h"

#include "queue/rates.h"
#include "queue/removal.h"
#include "wal/fast_path.h"

SQ_HOT SQ_OUTLINED static sq_status remove_batch(sq_engine *engine, const sq_unacked *unacked,
                                                 sq_removal reason, sq_call *call)
{
    sq_queue *queue = unacked->queue;
    sq_selection leaving = sq_select_removal(engine, queue, reason);
    for (size_t i = 0; i < unacked->count; i++) {
        sq_item *entry;
        SQ_TRY(sq_get_unacked_at(engine, unacked, i, &entry, call));
        SQ_TRY(sq_select_to_remove(engine->journal, &leaving,
                                   sq_unacked_cursor(queue, &unacked->receipts[i]), entry, call));
    }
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
