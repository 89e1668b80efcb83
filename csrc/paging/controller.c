#include "paging/controller.h"

#include <math.h>

#include "paging/budget.h"

#define REPORT_EVERY (5 * SQ_SECOND)
#define MONITOR_EVERY (2500 * SQ_MILLISECOND)
#define IDLE_AFTER SQ_SECOND
#define HALF_LIFE 5.0 /* seconds */
#define NO_RATE 0.01
#define MOST_TARGET (UINT64_C(1) << 62)

enum {
    EVENTS_TO_A_REFRESH = 100
};

void sq_control_begin(sq_paging *paging, sq_paged *paged)
{
    int64_t now = sq_control_time(paging);
    paged->residents.view.ram_target = SQ_UNLIMITED;
    paged->control = (sq_control_state){
        .refreshed_at = now,
        .reported = INFINITY,
        .received = INFINITY,
        .idle = true,
    };
    if (paging->lane_count == 0) {
        paging->monitor_at = now + MONITOR_EVERY;
        paging->desired_duration = INFINITY;
    }
}

static void refresh_rates(sq_paged *paged, int64_t now)
{
    sq_control_state *control = &paged->control;
    sq_rates *rates = &paged->residents.view.rates;
    if (now <= control->refreshed_at)
        return;
    double seconds = (double)(now - control->refreshed_at) / SQ_SECOND;
    double kept = exp2(-seconds / HALF_LIFE), gain = (1 - kept) / seconds;
    rates->readied = kept * rates->readied + gain * (double)control->readied;
    rates->fetched = kept * rates->fetched + gain * (double)control->fetched;
    rates->settled = kept * rates->settled + gain * (double)control->settled;
    double *drop_rate = &paged->residents.view.drop_rate;
    *drop_rate = kept * *drop_rate + gain * (double)control->dropped;
    control->readied = control->fetched = control->dropped = control->settled = 0;
    control->refreshed_at = now;
}

void sq_control_count(const sq_paging *paging, sq_paged *paged, const sq_activity *activity)
{
    sq_control_state *control = &paged->control;
    uint64_t readied = activity->arrived + activity->requeued;
    uint64_t dropped = activity->dropped - paged->residents.purged;
    control->readied += readied;
    control->fetched += activity->fetched;
    control->dropped += dropped;
    control->settled += activity->settled;
    control->active |= readied + activity->fetched + dropped + activity->settled > 0;
    if (control->active && control->idle) {
        control->idle = false;
        control->report_at = sq_control_time(paging) + REPORT_EVERY;
    }
    if (control->readied + control->fetched + control->dropped > EVENTS_TO_A_REFRESH)
        refresh_rates(paged, sq_control_time(paging));
}

static double out_rate(const sq_view *view)
{
    return view->rates.fetched + view->drop_rate;
}

/* V, the sum of in, out, ack-in and ack-out. Every fetch becomes unacked, so fetches are ack-in. */
static double total_rate(const sq_view *view)
{
    return view->rates.readied + out_rate(view) + view->rates.fetched + view->rates.settled;
}

void sq_set_ram_target(sq_paging *paging, sq_paged *paged, uint64_t target)
{
    sq_residents *residents = &paged->residents;
    if (target != SQ_UNLIMITED)
        target = sq_min(target, MOST_TARGET);
    if (target < residents->view.ram_target) {
        residents->activity.target_lowered = true;
        sq_residents_stir(paging->state, residents);
    }
    residents->view.ram_target = target;
}

static void receive(sq_paging *paging, sq_paged *paged)
{
    double duration = paged->control.received = paging->desired_duration;
    double target = duration * total_rate(&paged->residents.view);
    if (!paged->control.pinned)
        sq_set_ram_target(paging, paged,
                          target < (double)MOST_TARGET ? (uint64_t)target : SQ_UNLIMITED);
}

static void report(sq_paging *paging, sq_paged *paged, int64_t now)
{
    const sq_view *view = &paged->residents.view;
    const sq_rates *rates = &view->rates;
    uint64_t bodies = 0;
    refresh_rates(paged, now);
    for (unsigned stage = 0; stage < SQ_STAGES; stage++)
        bodies += view->stages[stage].bodies;
    bool still = rates->readied < NO_RATE && out_rate(view) < NO_RATE && rates->settled < NO_RATE;
    paged->control.reported = still ? INFINITY : (double)bodies / (4 * total_rate(view));
    receive(paging, paged);
}

/* An idle queue makes no report. Its rates only decay, so it would report an ever longer duration,
 * and the mean of the reports would be of no use to the others. */
static void report_if_due(sq_paging *paging, sq_paged *paged, int64_t now)
{
    sq_control_state *control = &paged->control;
    if (control->idle)
        return;
    if (control->active)
        control->active_at = now;
    control->active = false;
    control->idle = now - control->active_at >= IDLE_AFTER;
    if (control->idle || now >= control->report_at)
        report(paging, paged, now);
    if (now >= control->report_at)
        control->report_at = now + REPORT_EVERY;
}

static double desired_duration(const sq_paging *paging)
{
    double used = (double)sq_memory_in_all(paging) / (double)sq_max(paging->memory_budget, 1);
    double sum = 0, finite = 0;
    for (size_t i = 0; i < paging->lane_count; i++) {
        double reported = paging->lanes[i]->control.reported;
        sum += isinf(reported) ? 0 : reported;
        finite += !isinf(reported);
    }
    /* On a disk that is nearly full, paging out would only take what space is left. */
    if (used < 0.5 || finite == 0 || sq_is_short_of_disk(paging->journal->space))
        return INFINITY;
    return (used < 0.95 ? sum + 1 : sum) / finite / used;
}

static void monitor(sq_paging *paging)
{
    double before = paging->desired_duration, desired = desired_duration(paging);
    paging->desired_duration = desired;
    for (size_t i = 0; desired < before && i < paging->lane_count; i++) {
        const sq_control_state *control = &paging->lanes[i]->control;
        if (control->reported > desired && control->received > desired)
            receive(paging, paging->lanes[i]);
    }
}

void sq_control(sq_paging *paging, sq_call *call)
{
    call->task->has_ticked = true;
    int64_t now = sq_control_time(paging);
    for (size_t i = 0; i < paging->lane_count; i++)
        report_if_due(paging, paging->lanes[i], now);
    if (now >= paging->monitor_at) {
        paging->monitor_at = now + MONITOR_EVERY;
        monitor(paging);
    }
}
