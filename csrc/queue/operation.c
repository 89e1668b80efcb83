#include "queue/operation.h"

#include "state/seen_keys.h"

static sq_status retry_after_waits(sq_engine *engine, sq_action action, void *arguments,
                                   sq_status status, sq_call *call)
{
    sq_task *task = call->task;
    uint8_t retries = task->retries;
    while (status == SQ_WOULD_BLOCK &&
           !(task->awaits_queue && sq_operation_of(call)->is_background)) {
        if (task->awaits_queue)
            status = sq_await_holder(engine->lock, call);
        else if (sq_prepare_retry(call))
            status = sq_check_healthy(engine->lock, call);
        if (status != SQ_OK)
            break;
        status = action(engine, arguments, call);
    }
    task->retries = retries;
    return status;
}

static sq_status retry_with_what_room_there_is(sq_engine *engine, sq_action action, void *arguments,
                                               sq_call *call)
{
    sq_journal_task *task = sq_task_of(call);
    bool reclaimed = task->reclaimed;
    SQ_TRY(sq_admit(engine->journal, call));
    task->reclaimed = true;
    sq_status status =
        retry_after_waits(engine, action, arguments, action(engine, arguments, call), call);
    task->reclaimed = reclaimed;
    return status;
}

/* For as long as that lets it get further. Free pages are given up last: a large ack needs them,
 * and the disk may not give them back. */
static sq_status retry_with_room(sq_engine *engine, sq_action action, void *arguments,
                                 sq_call *call)
{
    sq_space *space = engine->journal->space;
    SQ_TRY(sq_may_wait(call));
    sq_end_windows(engine->state, sq_now(engine));
    for (bool stuck = false;;) {
        SQ_TRY(sq_free_dead_space(space, call));
        if (stuck) {
            SQ_TRY(sq_shrink_log(space, call));
            SQ_TRY(sq_give_back_pages(space, call));
        }
        uint64_t changes = sq_task_of(call)->changes;
        sq_status status = retry_with_what_room_there_is(engine, action, arguments, call);
        bool advanced = sq_task_of(call)->changes != changes;
        if (status != SQ_DISK_FULL || (stuck && !advanced))
            return status;
        stuck = !advanced;
    }
}

sq_status sq_try_again(sq_engine *engine, sq_action action, void *arguments, sq_status status,
                       sq_call *call)
{
    status = retry_after_waits(engine, action, arguments, status, call);
    return status == SQ_DISK_FULL ? retry_with_room(engine, action, arguments, call) : status;
}

sq_status sq_between_steps(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    SQ_TRY(sq_may_wait(call));
    if (sq_needs_rebalancing(engine->paging))
        sq_rebalance(engine->paging, call);
    sq_let_go(engine->lock, call);
    sq_give_way(engine->lock, call);
    SQ_TRY(sq_check_healthy(engine->lock, call));
    SQ_TRY(sq_admit(engine->journal, call));
    return queue ? sq_wait_and_hold(engine->lock, &queue->state, call) : SQ_OK;
}
