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

static inline sq_status acknowledge_one(sq_engine *engine, const sq_unacked *unacked, sq_call *call)
{
    sq_queue *queue = unacked->queue;
    const sq_record record = {SQ_RECORD_REMOVE, queue->state.id, {.reason = SQ_REMOVED_BY_ACK}};
    sq_status status;
    sq_item *entry;
    SQ_TRY(sq_get_unacked_at(engine, unacked, 0, &entry, call));
    if (!sq_is_at_hand(engine->state, sq_unacked_cursor(queue, unacked->receipts), entry) ||
        !sq_fast_change(engine->journal, &record, &queue->state, entry, &status, call))
        return remove_batch(engine, unacked, SQ_REMOVED_BY_ACK, call);
    queue->removed[SQ_REMOVED_BY_ACK]++;
    return status;
}

sq_status sq_complete(sq_engine *engine, const sq_unacked *unacked, sq_removal reason,
                      sq_call *call)
{
    SQ_TRY(unacked->count == 1 && reason == SQ_REMOVED_BY_ACK
               ? acknowledge_one(engine, unacked, call)
               : remove_batch(engine, unacked, reason, call));
    sq_note_completion(engine, unacked->queue);
    return SQ_OK;
}
