#include "wal/backpressure.h"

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
    if (!must_wait(journal, call) && nodes->in_use <= nodes->limit + SQ_CACHE_OVERRUN)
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
