#include "wal/backpressure.h"

enum {
    WRITTEN_FOR_EACH_CHANGED = 4
};

static bool must_wait(const sq_journal *journal, const sq_call *call)
{
    const sq_checkpoints *checkpoints = journal->checkpoints;
    bool excused =
        journal->long_call_at >= checkpoints->root.checkpoint && !sq_task_of(call)->is_long;
    return checkpoints->is_outrun ||
           sq_checkpoint_is_due(checkpoints,
                                excused ? SQ_CHECKPOINT_LONG_OVERDUE : SQ_CHECKPOINT_OVERDUE);
}

sq_status sq_wait_for_background(sq_journal *journal, sq_call *call)
{
    sq_nodes *nodes = &journal->state->tree.nodes;
    if (!must_wait(journal, call) && !sq_nodes_exceed_limit(nodes, SQ_CACHE_OVERRUN))
        return SQ_OK;
    SQ_TRY(sq_may_wait(call));
    sq_blocking(call);
    sq_let_go(journal->lock, call);
    while (must_wait(journal, call)) {
        if (journal->checkpoints->running)
            sq_wait_for_change(journal->lock, call);
        else
            SQ_TRY(sq_checkpoint(journal->checkpoints, SQ_CHECKPOINT_BUSY, call));
        SQ_TRY(sq_check_healthy(journal->lock, call));
    }
    return sq_nodes_trim(nodes, call);
}

/* A few pages count only where changes are scattered, since then every call dirties one. A frame in
 * progress may hold the checkpoint up, and must hold up no one else. */
void sq_keep_pace(sq_journal *journal, sq_call *call)
{
    const sq_checkpoints *checkpoints = journal->checkpoints;
    uint64_t pages = sq_task_of(call)->pages_changed * WRITTEN_FOR_EACH_CHANGED;
    uint64_t until =
        checkpoints->batches + pages / SQ_EARLY_BATCH_PAGES + checkpoints->is_scattered;
    if (call->non_blocking || until == checkpoints->batches)
        return;
    sq_blocking(call);
    sq_let_go(journal->lock, call);
    while (checkpoints->is_pacing && checkpoints->batches < until &&
           journal->state->frames_in_progress == 0)
        sq_wait_for_change(journal->lock, call);
}
