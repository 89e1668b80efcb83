#include "queue/perform.h"

#include "paging/plugins.h"
#include "queue/forwarding.h"

void sq_follow_up(sq_engine *engine, sq_call *call)
{
    sq_call inner;
    sq_begin_inner_call(&inner, call);
    call->task->awaits_queue = false;
    if (sq_needs_rebalancing(engine->paging))
        sq_rebalance(engine->paging, &inner);
    if (sq_operation_of(call)->sources.count > 0)
        (void)sq_forward_letters(engine, &inner);
    if (sq_needs_rebalancing(engine->paging))
        sq_rebalance(engine->paging, &inner);
    if (sq_task_of(call)->is_long && sq_task_of(call)->changes > 0 && sq_takes_calls(engine->lock))
        (void)sq_admit(engine->journal, &inner);
    if (sq_is_paced(engine->journal, call) && !sq_operation_of(call)->is_background)
        sq_keep_pace(engine->journal, &inner);
    sq_end_inner_call(call, &inner);
}

/* The change has been made, so a commit that fails in any way leaves its fate unknown. */
static sq_status confirm_since(sq_engine *engine, uint64_t wanted, sq_call *call)
{
    sq_commits *commits = engine->journal->commits;
    return commits->wanted == wanted || sq_commit(commits, commits->wanted, call) == SQ_OK
               ? SQ_OK
               : SQ_FAILED;
}

/* The call has ended as far as a close is concerned, since a hook may ask for one. */
static sq_status leave_after_plugins(sq_engine *engine, sq_call *call)
{
    sq_status status = sq_end_call(engine->lock, SQ_OK, call);
    if (status == SQ_OK)
        sq_consult_plugins(engine->paging, call);
    if (!sq_is_inherited(engine->lock))
        sq_drop_lock(engine->lock);
    return status;
}

SQ_HOT sq_status sq_perform_and_leave(sq_engine *engine, sq_action action, void *arguments,
                                      bool confirms, sq_call *call)
{
    sq_operation operation;
    uint64_t wanted = engine->journal->commits->wanted;
    sq_operation_begin(engine, &operation, call);
    sq_status status = sq_attempt(engine, action, arguments, call);
    sq_operation_end(engine, status, call);
    if (operation.shows_unconfirmed && status == SQ_OK)
        status = confirm_since(engine, 0, call);
    else if (confirms && status == SQ_OK)
        status = confirm_since(engine, operation.cites_the_log ? 0 : wanted, call);
    return engine->paging->due && status == SQ_OK ? leave_after_plugins(engine, call)
                                                  : sq_leave(engine->lock, status, call);
}

sq_status sq_perform_unlogged(sq_engine *engine, sq_action action, void *arguments, bool consults,
                              sq_call *call)
{
    sq_operation operation;
    SQ_TRY(sq_enter(engine->lock, call));
    sq_operation_begin(engine, &operation, call);
    sq_status status = action(engine, arguments, call);
    if (status == SQ_WOULD_BLOCK)
        status = sq_try_again(engine, action, arguments, status, call);
    sq_operation_end(engine, status, call);
    if (operation.shows_unconfirmed && status == SQ_OK)
        status = confirm_since(engine, 0, call);
    return consults && engine->paging->due && status == SQ_OK
               ? leave_after_plugins(engine, call)
               : sq_leave(engine->lock, status, call);
}
