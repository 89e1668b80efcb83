/* The frame of every call on the queues: take the lock, attempt an action, follow it up, and leave.
 *
 * Following up means moving the dead letters that the action has made, running the strategies, and
 * under `sync_always` waiting for the commit. */
#ifndef SQ_PERFORM_H
#define SQ_PERFORM_H

#include "queue/operation.h"

/* ---- For a thread that has the lock already ---- */

static inline void sq_operation_begin(sq_engine *engine, sq_operation *operation, sq_call *call)
{
    sq_task_begin(engine->journal, &operation->task, call);
    operation->sources.count = 0;
    operation->is_background = false;
}

/* No error here is the caller's, since the action has had its effect. */
SQ_OUTLINED void sq_follow_up(sq_engine *engine, sq_call *call);

static inline void sq_operation_end(sq_engine *engine, sq_status status, sq_call *call)
{
    const sq_operation *operation = sq_operation_of(call);
    if (status == SQ_FAILED)
        sq_fail_store(engine->lock, call);
    if (operation->sources.count > 0 || operation->task.is_long ||
        sq_needs_rebalancing(engine->paging))
        sq_follow_up(engine, call);
    sq_task_end(call);
}

/* ---- Whole calls ---- */

SQ_OUTLINED sq_status sq_leave_after_plugins(sq_engine *engine, sq_call *call);

/* With `confirms`, it returns only once its change is on disk. */
static inline sq_status sq_perform_and_confirm(sq_engine *engine, sq_action action, void *arguments,
                                               bool confirms, sq_call *call)
{
    sq_commits *commits = engine->journal->commits;
    sq_operation operation;
    SQ_TRY(sq_enter(engine->lock, call));
    uint64_t before = commits->wanted;
    sq_operation_begin(engine, &operation, call);
    sq_status status = sq_attempt(engine, action, arguments, call);
    uint64_t after = commits->wanted;
    sq_operation_end(engine, status, call);
    /* The change has been made, so a commit that fails in any way leaves its fate unknown. */
    if (confirms && status == SQ_OK && after != before && sq_commit(commits, after, call) != SQ_OK)
        status = SQ_FAILED;
    return engine->paging->due && status == SQ_OK ? sq_leave_after_plugins(engine, call)
                                                  : sq_leave(engine->lock, status, call);
}

static inline sq_status sq_perform(sq_engine *engine, sq_action action, void *arguments,
                                   sq_call *call)
{
    return sq_perform_and_confirm(engine, action, arguments,
                                  engine->sync_always && !call->non_blocking, call);
}

/* For an action that logs nothing, or can do without. It waits for no checkpoint and no commit, so
 * it works on any store that opens. With `consults`, it calls the plug-ins that are due. */
sq_status sq_perform_unlogged(sq_engine *engine, sq_action action, void *arguments, bool consults,
                              sq_call *call);

/* The same for one that only reads. */
static inline sq_status sq_perform_query(sq_engine *engine, sq_action action, void *arguments,
                                         sq_call *call)
{
    return sq_perform_unlogged(engine, action, arguments, false, call);
}

#endif
