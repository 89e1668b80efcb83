#include "state/migration.h"

#include "state/outbox.h"

static sq_status move_outbox(sq_state *state, sq_call *call)
{
    sq_query query = sq_query_kind(SQ_KIND_OUTBOX);
    sq_cursor cursor = {0};
    state->next_outbox_entry = SQ_MIGRATED_OUTBOX;
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &cursor, &query, &item, call));
        if (!item)
            return SQ_OK;
        if (item->key.minor >= SQ_MIGRATED_OUTBOX)
            continue;
        sq_outbox_entry_value old = item->outbox_entry;
        sq_queue_state *queue = sq_queues_find(&state->queues, old.queue);
        sq_tree_remove(&state->tree, &cursor, call);
        if (queue)
            SQ_TRY(sq_outbox_add(state, queue, (sq_run){old.first, old.count, (int32_t)old.lane},
                                 call));
    }
}

sq_status sq_migrate(sq_state *state, const sq_root *root, sq_call *call)
{
    return root->version == 1 ? move_outbox(state, call) : SQ_OK;
}
