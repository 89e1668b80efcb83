/* Making callers wait when background work has fallen behind, which keeps a replay short.
 *
 * They wait once a checkpoint is overdue. But one long call can make it so by itself. Then that
 * call waits as it ends, and short ones go on until the checkpoint is long overdue.
 *
 * A checkpoint also has to write again each page that changes behind it. So while one has many to
 * write, it *paces* the calls that change pages: each waits, as it ends, until several times as
 * many have been written. */
#ifndef SQ_BACKPRESSURE_H
#define SQ_BACKPRESSURE_H

#include "wal/journal.h"

SQ_RARE sq_status sq_wait_for_background(sq_journal *journal, sq_call *call);

/* Calls for background work when it is due, and says whether callers may have to wait for that. */
static inline bool sq_is_behind(sq_journal *journal)
{
    const sq_checkpoints *checkpoints = journal->checkpoints;
    const sq_nodes *nodes = &journal->state->tree.nodes;
    if (sq_nodes_exceed_limit(nodes, SQ_CACHE_OVERRUN) || checkpoints->is_outrun)
        return true;
    if (!sq_checkpoint_is_wanted(checkpoints))
        return false;
    sq_wake(journal->lock, &journal->maintenance);
    return sq_checkpoint_is_due(checkpoints, SQ_CHECKPOINT_OVERDUE);
}

static inline bool sq_is_paced(const sq_journal *journal, const sq_call *call)
{
    return journal->checkpoints->is_pacing && sq_task_of(call)->pages_changed > 0;
}

/* For a call that is paced. It may drop the lock. */
SQ_RARE void sq_keep_pace(sq_journal *journal, sq_call *call);

/* It may drop the lock, and so hold no queue any more. */
static inline sq_status sq_admit(sq_journal *journal, sq_call *call)
{
    return sq_is_behind(journal) ? sq_wait_for_background(journal, call) : SQ_OK;
}

#endif
