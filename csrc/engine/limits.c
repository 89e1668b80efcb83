#include "engine/limits.h"

#include "engine/demand.h"
#include "engine/exits.h"
#include "engine/news.h"

static bool is_still_over(const sq_exodus *exodus, const sq_item *entry)
{
    (void)entry;
    return sq_limits_verdict(exodus->queue, -exodus->count, -exodus->bytes) != SQ_ACCEPTED;
}

/* Sets `*more` if the lane or the queue that it took from has more to drop. */
static sq_status drop(sq_store *store, sq_queue *queue, bool *more, sq_call *call)
{
    const sq_lane *lowest = sq_lanes_bottom(&queue->lanes);
    bool from_lowest = lowest && queue->runtime.policy.overflow == SQ_DROP_LOWEST;
    sq_exodus exodus = {queue, SQ_REMOVED_BY_OVERFLOW,
                        from_lowest ? sq_query_ready_in(queue, lowest) : sq_query_ready(queue),
                        SQ_STEP, .takes = is_still_over};
    SQ_TRY(sq_exodus_run(store, &exodus, call));
    *more = exodus.more;
    return exodus.count > 0 ? SQ_OK : sq_miscounted_queue(call);
}

sq_status sq_trim_step(sq_store *store, sq_queue *queue, sq_call *call)
{
    SQ_TRY(sq_reserve_at_risk(store, queue, call));
    for (bool more = false; !more && sq_needs_trimming(queue);)
        SQ_TRY(drop(store, queue, &more, call));
    return SQ_OK;
}

static sq_status trim_in_steps(sq_store *store, sq_queue *queue, sq_call *call)
{
    sq_tell_strategies(store, call);
    SQ_TRY(sq_check_healthy(store, call));
    for (;;) {
        SQ_TRY(sq_trim_step(store, queue, call));
        if (!sq_needs_trimming(queue))
            return SQ_OK;
        SQ_TRY(sq_pause(store, call));
    }
}

sq_status sq_trim_fully(sq_store *store, sq_queue *queue, sq_call *call)
{
    sq_status status = trim_in_steps(store, queue, call);
    if (status == SQ_OK || status == SQ_FAILED)
        return status;
    call->unfinished |= status == SQ_WOULD_BLOCK;
    if (!queue->deleted)
        sq_sweep_by(store, queue, 0);
    return sq_check_healthy(store, call);
}
