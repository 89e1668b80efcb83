#include "paging/rebalance.h"

#include "paging/controller.h"
#include "paging/pager.h"
#include "paging/shedding.h"

static void check_counts(const sq_paged *paged)
{
    const sq_stage_size *stages = paged->residents.view.stages;
    uint64_t staged = 0;
    for (unsigned stage = 0; stage < SQ_STAGES; stage++)
        staged += stages[stage].messages;
    SQ_ASSERT(staged - stages[SQ_STAGE_HELD].messages == paged->residents.lane->ready);
    SQ_ASSERT(stages[SQ_STAGE_HELD].messages <= paged->residents.queue->counts.unacked);
}

/* Adds to what a plug-in has yet to be told, and makes it due if that is a batch. */
static void gather_for_plugin(sq_paging *paging, sq_paged *paged, const sq_activity *activity)
{
    sq_activity *sum = &paged->pending;
    sum->first_seq = sum->arrived > 0 ? sum->first_seq : activity->first_seq;
    sum->arrived += activity->arrived;
    sum->requeued += activity->requeued;
    sum->fetched += activity->fetched;
    sum->settled += activity->settled;
    sum->dropped += activity->dropped;
    sum->missed += activity->missed;
    sum->evicted += activity->evicted;
    sum->target_lowered |= activity->target_lowered;
    uint64_t messages = sum->arrived + sum->requeued + sum->fetched + sum->settled + sum->dropped;
    if (paged->strategy != &sq_strategy_v2 &&
        (paged->urgent || sum->evicted > 0 || sum->target_lowered || messages >= paged->batch))
        sq_plugin_make_due(paging, paged);
}

static void tell(sq_paging *paging, sq_paged *paged, sq_call *call)
{
    sq_residents *residents = &paged->residents;
    sq_activity activity = residents->activity;
    uint64_t user = residents->queue->user;
    residents->queue->user = call->task->serial;
    residents->stirred = false;
    residents->activity = (sq_activity){0};
    sq_control_count(paging, paged, &activity);
    residents->purged = 0;
    sq_visit visit = sq_visit_begin(paging, paged, call);
    if (paged->is_plugin)
        gather_for_plugin(paging, paged, &activity);
    else if (paged->strategy->rebalance)
        sq_visit_end(paged, paged->strategy->rebalance(paged->state, &visit.pager, &activity));
    if (!paging->lock->failed)
        check_counts(paged);
    residents->queue->user = user;
}

/* A paused call tells the strategies of its own queues, and of those whose targets its tick has
 * lowered. */
static bool belongs_to_another(const sq_lock *lock, const sq_residents *residents,
                               const sq_task *task)
{
    if (sq_is_held(lock, residents->queue))
        return true;
    bool is_for_tick = residents->activity.target_lowered && residents->queue->user != task->serial;
    const sq_task *other = lock->paused;
    while (other && !other->has_ticked)
        other = other->next_paused;
    return other && is_for_tick && !task->has_ticked;
}

void sq_tell_stirred(sq_paging *paging, sq_call *call)
{
    for (sq_residents **link = &paging->state->stirred; *link && !paging->lock->failed;) {
        sq_residents *residents = *link;
        if (belongs_to_another(paging->lock, residents, call->task)) {
            link = &residents->next_stirred;
            continue;
        }
        *link = residents->next_stirred;
        tell(paging, (sq_paged *)residents, call);
        link = &paging->state->stirred;
    }
}

void sq_rebalance(sq_paging *paging, sq_call *call)
{
    sq_tell_stirred(paging, call);
    if (!paging->lock->failed)
        sq_budget_enforce(paging, call);
    sq_tell_stirred(paging, call); /* of evictions */
}
