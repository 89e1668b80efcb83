#include "paging/prefetch.h"

#include "paging/pager.h"
#include "paging/rebalance.h"

/* Whether the first ready message is in a resident list, as far as the floor shows. */
static bool is_head_resident(const sq_residents *residents)
{
    for (unsigned stage = SQ_STAGES - 1; stage != SQ_STAGE_DISK; stage--) {
        const sq_resident *first =
            sq_resident_list_at(&residents->resident_lists[stage], (sq_place){0});
        if (stage != SQ_STAGE_HELD && first && first->id < residents->disk_floor)
            return true;
    }
    return false;
}

static bool may_meet_disk(sq_paging *paging, sq_paged *paged, uint64_t count, sq_call *call)
{
    if (paged->residents.view.stages[SQ_STAGE_DISK].messages == 0)
        return false;
    if (count > 1 || is_head_resident(&paged->residents))
        return count > 1;
    sq_message oldest;
    sq_visit visit = sq_visit_begin(paging, paged, call);
    visit.pager.list(&visit.pager, &(sq_choice){SQ_STAGE_DISK, .most = 1},
                     &oldest); /* raises the floor */
    return !is_head_resident(&paged->residents);
}

sq_forecast sq_forecast_begin(sq_queue_state *queue, const sq_fetch_limits *limits)
{
    const sq_queue_counts *counts = &queue->counts;
    uint64_t count = sq_min(limits->count, counts->ready);
    if (count > 1 && limits->body_bytes < counts->ready_bytes)
        count = sq_min(count,
                       sq_max(1, limits->body_bytes / (counts->ready_bytes / counts->ready + 1)));
    return (sq_forecast){queue, (unsigned)queue->lanes.top->number + 1, count};
}

sq_paged *sq_forecast_next(sq_paging *paging, sq_forecast *forecast, uint64_t *count, sq_call *call)
{
    const sq_lane *lane;
    while (forecast->wanted > 0 &&
           (lane = sq_lanes_below(&forecast->queue->lanes, forecast->below))) {
        *count = sq_min(forecast->wanted, lane->ready);
        forecast->wanted -= *count;
        forecast->below = (unsigned)lane->number;
        if (lane->residents && may_meet_disk(paging, sq_paged_in(lane), *count, call))
            return sq_paged_in(lane);
    }
    return NULL;
}

sq_status sq_prefetch(sq_paging *paging, sq_queue_state *queue, const sq_fetch_limits *limits,
                      sq_call *call)
{
    sq_paged *paged = sq_paged_of(queue);
    if (paged->is_plugin || !paged->strategy->prefetch)
        return SQ_OK;
    SQ_TRY(sq_tell_strategies(paging, call));
    sq_forecast forecast = sq_forecast_begin(queue, limits);
    uint64_t count;
    while ((paged = sq_forecast_next(paging, &forecast, &count, call)) &&
           paged->strategy->prefetch) {
        sq_visit visit = sq_visit_begin(paging, paged, call);
        sq_visit_end(paged, paged->strategy->prefetch(paged->state, &visit.pager, count));
    }
    return sq_check_healthy(paging->lock, call);
}
