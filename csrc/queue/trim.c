#include "queue/trim.h"

#include "queue/removal.h"
#include "queue/reservations.h"

static bool is_still_over(const sq_removal_step *step, const sq_item *entry)
{
    (void)entry;
    return sq_limits_verdict(step->queue, -step->count, -step->bytes) != SQ_ACCEPTED;
}

/* Narrows a query of the ready messages down to those of the lowest priority. */
static sq_status keep_lowest(sq_engine *engine, sq_queue_state *queue, sq_query *query,
                             sq_call *call)
{
    const sq_lane *lowest = sq_lanes_bottom(&queue->lanes);
    sq_item *last = NULL;
    if (sq_is_wide(queue->generation))
        SQ_TRY_IO(call,
                  sq_tree_find_last(&engine->state->tree, &queue->cursor, query, &last, call));
    else if (lowest)
        *query = sq_query_ready_in(queue, lowest);
    if (last)
        query->from = (sq_key){last->key.major, 0};
    return SQ_OK;
}

/* Sets `*more` if the lane or the queue that it took from has more to drop. */
static sq_status drop(sq_engine *engine, sq_queue *queue, bool *more, sq_call *call)
{
    sq_removal_step step = {queue, SQ_REMOVED_BY_OVERFLOW, sq_query_ready(&queue->state), SQ_STEP,
                            .takes = is_still_over};
    if (queue->policy.overflow == SQ_DROP_LOWEST)
        SQ_TRY(keep_lowest(engine, &queue->state, &step.query, call));
    SQ_TRY(sq_remove_ready(engine, &step, call));
    *more = step.more;
    return step.count > 0 ? SQ_OK : sq_miscounted_queue(call);
}

sq_status sq_trim_step(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    SQ_TRY(sq_reserve_at_risk(engine, queue, call));
    for (bool more = false; !more && sq_needs_trimming(queue);)
        SQ_TRY(drop(engine, queue, &more, call));
    return SQ_OK;
}

static sq_status trim_in_steps(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    SQ_TRY(sq_wait_and_hold(engine->lock, &queue->state, call));
    SQ_TRY(sq_tell_strategies(engine->paging, call));
    for (;;) {
        SQ_TRY(sq_trim_step(engine, queue, call));
        if (!sq_needs_trimming(queue))
            return SQ_OK;
        SQ_TRY(sq_between_steps(engine, queue, call));
    }
}

sq_status sq_trim_fully(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    sq_status status = trim_in_steps(engine, queue, call);
    if (status == SQ_OK || status == SQ_FAILED)
        return status;
    call->unfinished |= status == SQ_WOULD_BLOCK;
    engine->has_unfinished_trims |= status == SQ_WOULD_BLOCK;
    if (!queue->state.deleted)
        sq_sweep_by(engine, queue, 0);
    return sq_check_healthy(engine->lock, call);
}
