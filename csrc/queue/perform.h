/* The frame of every call on the queues: take the lock, attempt an action, follow it up, and leave.
 *
 * Following up means moving the dead letters that the action has made, running the strategies, and
 * under `sync_always` waiting for the commit. */
#ifndef SQ_PERFORM_H
#define SQ_PERFORM_H

#include "queue/operation.h"
#include "state/seen_keys.h"

/* ---- For a thread that has the lock already ---- */

static inline void sq_operation_begin(sq_engine *engine, sq_operation *operation, sq_call *call)
{
    sq_task_begin(engine->journal, &operation->task, call);
    operation->sources.count = 0;
    operation->is_background = operation->cites_the_log = operation->shows_unconfirmed = false;
}

/* No error here is the caller's, since the action has had its effect. */
SQ_OUTLINED void sq_follow_up(sq_engine *engine, sq_call *call);

/* Whether the maintenance thread has anything to do by the clock: a log of more than one small
 * segment to tidy, RAM targets to steer, dead letters to try again, windows of keys to end, or
 * free space to measure. */
static inline bool sq_needs_ticks(const sq_engine *engine)
{
    const sq_log *log = &engine->state->log;
    return log->segments.count > 1 || log->segments.file_bytes > log->sizes.least_segment ||
           engine->paging->lane_count > 0 || engine->first_waiting ||
           sq_has_windows(engine->state) || engine->journal->space->min_free_disk > 0;
}

static inline void sq_operation_end(sq_engine *engine, sq_status status, sq_call *call)
{
    const sq_operation *operation = sq_operation_of(call);
    if (status == SQ_FAILED)
        sq_fail_store(engine->lock, call);
    if (operation->sources.count > 0 || operation->task.is_long ||
        sq_is_paced(engine->journal, call) || sq_needs_rebalancing(engine->paging))
        sq_follow_up(engine, call);
    if (engine->journal->maintenance.is_unstarted && sq_needs_ticks(engine))
        sq_wake(engine->lock, &engine->journal->maintenance);
    sq_task_end(call);
}

/* ---- Whole calls ---- */

/* For a call that has entered, and leaves here. With `confirms`, it returns only once its change is
 * on disk. */
SQ_OUTLINED sq_status sq_perform_and_leave(sq_engine *engine, sq_action action, void *arguments,
                                           bool confirms, sq_call *call);

static inline bool sq_confirms(const sq_engine *engine, const sq_call *call)
{
    return engine->sync_always && !call->non_blocking;
}

static inline sq_status sq_perform_and_confirm(sq_engine *engine, sq_action action, void *arguments,
                                               bool confirms, sq_call *call)
{
    SQ_TRY(sq_enter(engine->lock, call));
    return sq_perform_and_leave(engine, action, arguments, confirms, call);
}

static inline sq_status sq_perform(sq_engine *engine, sq_action action, void *arguments,
                                   sq_call *call)
{
    return sq_perform_and_confirm(engine, action, arguments, sq_confirms(engine, call), call);
}

/* Whether a call that has entered may take its verb's fast path at once, with no operation. That
 * path never pauses, and on such a queue it leaves nothing to follow up. Any other call can still
 * take it from within its action. */
static inline bool sq_needs_no_operation(sq_engine *engine, const sq_queue *queue)
{
    return !(engine->sync_always | queue->state.deleted | queue->blocks_letters) &&
           !sq_paged_of(&queue->state) &&
           !(engine->lock->paused && sq_is_held(engine->lock, &queue->state)) &&
           !sq_is_behind(engine->journal);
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
