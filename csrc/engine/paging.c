#include "engine/paging.h"

#include "engine/budget.h"
#include "engine/controller.h"
#include "engine/plugins.h"

static void check_counts(const sq_paged *paged)
{
    const sq_stage_size *stages = paged->residents.view.stages;
    uint64_t staged = 0;
    for (unsigned stage = 0; stage < SQ_STAGES; stage++)
        staged += stages[stage].messages;
    SQ_ASSERT(staged - stages[SQ_STAGE_HELD].messages == paged->residents.lane->ready);
    SQ_ASSERT(stages[SQ_STAGE_HELD].messages <= paged->residents.queue->counts.unacked);
}

void sq_tell_strategies(sq_store *store, sq_call *call)
{
    while (store->state.stirred) {
        sq_residents *residents = store->state.stirred;
        sq_paged *paged = (sq_paged *)residents;
        sq_activity activity = residents->activity;
        store->state.stirred = residents->next_stirred;
        residents->stirred = false;
        residents->activity = (sq_activity){0};
        sq_control_count(store, paged, &activity);
        residents->purged = 0;
        sq_visit visit = sq_visit_begin(store, paged, call);
        if (paged->is_plugin)
            sq_plugin_gather(store, paged, &activity);
        else if (paged->strategy->rebalance)
            sq_visit_end(paged, paged->strategy->rebalance(paged->state, &visit.pager, &activity));
        if (!store->failed)
            check_counts(paged);
    }
}

void sq_rebalance(sq_store *store, sq_call *call)
{
    if (store->failed)
        return;
    sq_tell_strategies(store, call);
    sq_budget_enforce(store, call);
    if (!store->failed)
        sq_tell_strategies(store, call); /* of evictions */
}

sq_status sq_leave_paged(sq_store *store, sq_status status, sq_call *call)
{
    if (status == SQ_FAILED)
        return sq_leave(store, status, call);
    if (status != SQ_OK) {
        sq_call aside = sq_aside(call);
        sq_rebalance(store, &aside);
        return sq_leave(store, status, call);
    }
    sq_rebalance(store, call);
    status = sq_conclude(store, SQ_OK, call);
    if (status != SQ_OK || !store->paging.due)
        return sq_leave(store, status, call);
    /* The call has ended as far as a close is concerned, since a hook may ask for one. */
    sq_end_call(store);
    sq_consult_plugins(store, call);
    if (!sq_is_inherited(store))
        sq_unlock(store);
    return SQ_OK;
}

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

static bool may_meet_disk(sq_store *store, sq_paged *paged, uint64_t count, sq_call *call)
{
    if (paged->residents.view.stages[SQ_STAGE_DISK].messages == 0)
        return false;
    if (count > 1 || is_head_resident(&paged->residents))
        return count > 1;
    sq_message oldest;
    sq_visit visit = sq_visit_begin(store, paged, call);
    visit.pager.list(&visit.pager, &(sq_choice){SQ_STAGE_DISK, .most = 1},
                     &oldest); /* raises the floor */
    return !is_head_resident(&paged->residents);
}

sq_forecast sq_forecast_begin(sq_queue *queue, const sq_fetch_limits *limits)
{
    const sq_queue_counts *counts = &queue->counts;
    uint64_t count = sq_min(limits->count, counts->ready);
    if (count > 1 && limits->body_bytes < counts->ready_bytes)
        count = sq_min(count,
                       sq_max(1, limits->body_bytes / (counts->ready_bytes / counts->ready + 1)));
    return (sq_forecast){queue, queue->lanes.top->number + 1U, count};
}

sq_paged *sq_forecast_next(sq_store *store, sq_forecast *forecast, uint64_t *count, sq_call *call)
{
    const sq_lane *lane;
    while (forecast->wanted > 0 &&
           (lane = sq_lanes_below(&forecast->queue->lanes, forecast->below))) {
        *count = sq_min(forecast->wanted, lane->ready);
        forecast->wanted -= *count;
        forecast->below = lane->number;
        if (lane->residents && may_meet_disk(store, sq_paged_in(lane), *count, call))
            return sq_paged_in(lane);
    }
    return NULL;
}

sq_status sq_prefetch(sq_store *store, sq_queue *queue, const sq_fetch_limits *limits,
                      sq_call *call)
{
    sq_paged *paged = sq_paged_of(queue);
    if (paged->is_plugin || !paged->strategy->prefetch)
        return SQ_OK;
    sq_tell_strategies(store, call);
    sq_forecast forecast = sq_forecast_begin(queue, limits);
    uint64_t count;
    while ((paged = sq_forecast_next(store, &forecast, &count, call)) &&
           paged->strategy->prefetch) {
        sq_visit visit = sq_visit_begin(store, paged, call);
        sq_visit_end(paged, paged->strategy->prefetch(paged->state, &visit.pager, count));
    }
    return sq_check_healthy(store, call);
}
