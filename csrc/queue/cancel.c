/* Removing one waiting message by its id. */
#include "queue/perform.h"
#include "queue/removal.h"

typedef struct cancel {
    sq_queue *queue;
    uint64_t id;
    bool *removed;
} cancel;

static sq_status cancel_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const cancel *c = arguments;
    sq_queue *queue = c->queue;
    sq_item *entry = NULL;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    for (const sq_lane *lane = &queue->state.lanes.plain; lane && !entry; lane = lane->higher)
        SQ_TRY(sq_entry_get(engine->state, &queue->state, &queue->state.cursor,
                            sq_entry_key(queue->state.generation, lane->number, c->id), &entry,
                            call));
    if (!entry || !(entry->mark & (SQ_MARK_READY | SQ_MARK_DELAYED | SQ_MARK_DAMAGED)))
        return SQ_OK;
    sq_selection one =
        sq_select_begin(engine->journal, &queue->state, sq_removal_record(SQ_REMOVED_BY_CANCEL));
    SQ_TRY(sq_select_to_remove(engine->journal, &one, &queue->state.cursor, entry, call));
    SQ_TRY(sq_write_removal(engine, queue, &one, call));
    sq_ready_left(engine, queue, call);
    *c->removed = true;
    return SQ_OK;
}

sq_status sq_cancel(sq_queue *queue, uint64_t id, bool *removed, sq_call *call)
{
    *removed = false;
    return sq_perform(queue->engine, cancel_action, &(cancel){queue, id, removed}, call);
}
