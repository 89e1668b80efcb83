/* Removing one waiting message by its id. */
#include "engine/exits.h"
#include "engine/news.h"

typedef struct cancel {
    sq_queue *queue;
    uint64_t id;
    bool *removed;
} cancel;

static sq_status cancel_action(sq_store *store, void *arguments, sq_call *call)
{
    const cancel *c = arguments;
    sq_queue *queue = c->queue;
    sq_item *entry = NULL;
    SQ_TRY(sq_check_queue(queue, call));
    for (const sq_lane *lane = &queue->lanes.plain; lane && !entry; lane = lane->higher)
        SQ_TRY(sq_entry_get(&store->state, queue, &queue->cursor,
                            sq_entry_key(queue->generation, lane->number, c->id), &entry, call));
    if (!entry || !(entry->mark & (SQ_MARK_READY | SQ_MARK_DELAYED | SQ_MARK_DAMAGED)))
        return SQ_OK;
    sq_selection one = sq_select_begin(store, queue, sq_removal_record(SQ_REMOVED_BY_CANCEL));
    SQ_TRY(sq_select_to_remove(store, &one, &queue->cursor, entry, call));
    SQ_TRY(sq_write_exit(store, &one, call));
    sq_ready_left(store, queue);
    *c->removed = true;
    return SQ_OK;
}

sq_status sq_cancel(sq_queue *queue, uint64_t id, bool *removed, sq_call *call)
{
    *removed = false;
    return sq_run_action(queue->runtime.store, cancel_action, &(cancel){queue, id, removed}, call);
}
