/* Removing one waiting message by its id or its key. */
#include "queue/lookup.h"
#include "queue/perform.h"
#include "queue/removal.h"

typedef struct cancel {
    sq_queue *queue;
    sq_selector which;
    bool *removed;
} cancel;

static sq_status cancel_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const cancel *c = arguments;
    sq_queue *queue = c->queue;
    sq_item *entry = NULL;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    SQ_TRY(sq_look_up(engine, queue, c->which, &entry, call));
    if (!entry)
        return SQ_OK;
    bool counts = !queue->policy.is_table || entry->deadline > sq_now(engine);
    sq_selection one =
        sq_select_begin(engine->journal, &queue->state, sq_removal_record(SQ_REMOVED_BY_CANCEL));
    SQ_TRY(sq_select_to_remove(engine->journal, &one, &queue->state.cursor, entry, call));
    one.has_notes = sq_note_answer(engine->state, counts, call);
    SQ_TRY(sq_write_removal(engine, queue, &one, call));
    sq_ready_left(engine, queue, call);
    *c->removed = counts;
    return SQ_OK;
}

sq_status sq_cancel(sq_queue *queue, sq_selector which, bool *removed, sq_call *call)
{
    *removed = false;
    return sq_perform(queue->engine, cancel_action, &(cancel){queue, which, removed}, call);
}
