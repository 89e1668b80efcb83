/* When strategies run. A change only records activity; the hooks run once it is complete, since
 * a move may be a change of its own. No call fails for what goes wrong in a hook. */
#ifndef SQ_REBALANCE_H
#define SQ_REBALANCE_H

#include "paging/budget.h"

/* Tells the built-in strategies what has happened, and notes it for the plug-ins. No other hook may
 * run before that: the call that made the change may have dropped the lock. It may pause. */
SQ_OUTLINED void sq_tell_stirred(sq_paging *paging, sq_call *call);

static inline sq_status sq_tell_strategies(sq_paging *paging, sq_call *call)
{
    if (!paging->state->stirred)
        return SQ_OK;
    sq_tell_stirred(paging, call);
    return sq_check_healthy(paging->lock, call);
}

/* Does that, and enforces the budget. */
SQ_OUTLINED void sq_rebalance(sq_paging *paging, sq_call *call);

/* A queue that nobody uses makes this true only when the index takes memory from it. */
static inline bool sq_needs_rebalancing(const sq_paging *paging)
{
    return paging->lane_count > 0 &&
           (paging->state->stirred || paging->room != sq_room_for_stages(paging));
}

#endif
