#include "paging/plugins.h"

#include <stdlib.h>

#include "paging/pager.h"
#include "paging/prefetch.h"
#include "paging/rebalance.h"
#include "wal/backpressure.h"

/* What a plug-in's hooks are given: a pager that takes the lock, and a copy of the view. */
typedef struct consultation {
    sq_pager pager;
    sq_paging *paging;
    sq_paged *paged;
    sq_view view;
    /* Which hooks to call: */
    bool rebalance, settle;
    sq_activity activity;
    uint64_t prefetch, shed;
} consultation;

void sq_paged_free(sq_paged *paged)
{
    if (paged->close)
        paged->close(paged->state);
    free(paged->error);
    free(paged);
}

/* ---- The pager ---- */

/* False if the lane is gone. A lane that is not detached keeps its queue alive. */
static bool hold_lane(sq_paging *paging, const sq_paged *paged, sq_call *call)
{
    while (!paged->detached && sq_hold(paging->lock, paged->residents.queue, call) != SQ_OK)
        if (sq_await_holder(paging->lock, call) != SQ_OK)
            return false;
    return !paged->detached;
}

static void leave(sq_paging *paging, sq_call *call)
{
    sq_task_end(call);
    (void)sq_leave(paging->lock, SQ_OK, call);
}

static bool enter(const consultation *c, sq_journal_task *task, sq_call *call)
{
    sq_paging *paging = c->paging;
    if (sq_enter(paging->lock, call) != SQ_OK)
        return false;
    sq_task_begin(paging->journal, task, call);
    if (sq_admit(paging->journal, call) == SQ_OK && hold_lane(paging, c->paged, call))
        return true;
    leave(paging, call);
    return false;
}

static sq_moved move_with_lock(sq_pager *pager, const sq_move *move)
{
    consultation *c = (consultation *)pager;
    sq_call call = {0};
    sq_journal_task task;
    if (!move)
        return (sq_moved){.outcome = SQ_MOVE_INVALID};
    if (!enter(c, &task, &call))
        return (sq_moved){.outcome = SQ_MOVE_FAILED};
    sq_visit visit = sq_visit_begin(c->paging, c->paged, &call);
    sq_moved moved = visit.pager.move(&visit.pager, move);
    c->view = c->paged->residents.view;
    leave(c->paging, &call);
    return moved;
}

static int64_t list_with_lock(sq_pager *pager, const sq_choice *choice, sq_message *messages)
{
    consultation *c = (consultation *)pager;
    sq_call call = {0};
    sq_journal_task task;
    if (!choice || !messages || !enter(c, &task, &call))
        return -1;
    sq_visit visit = sq_visit_begin(c->paging, c->paged, &call);
    int64_t count = visit.pager.list(&visit.pager, choice, messages);
    c->view = c->paged->residents.view;
    leave(c->paging, &call);
    return count;
}

/* ---- Hooks ---- */

static const char *run_hooks(consultation *c, const sq_strategy *strategy, void *state)
{
    const char *error = NULL;
    if (c->rebalance && strategy->rebalance)
        error = strategy->rebalance(state, &c->pager, &c->activity);
    if (!error && c->shed > 0 && strategy->shed)
        error = strategy->shed(state, &c->pager, c->shed);
    if (!error && c->settle && strategy->settle)
        error = strategy->settle(state, &c->pager);
    if (!error && c->prefetch > 0 && strategy->prefetch)
        error = strategy->prefetch(state, &c->pager, c->prefetch);
    return error;
}

/* It counts as a call again, since it may pause, and a close must then wait. */
static void follow_hooks(sq_paging *paging, sq_paged *paged, const char *error, sq_call *call)
{
    sq_journal_task task;
    paging->lock->calls++;
    sq_task_begin(paging->journal, &task, call);
    if (error && hold_lane(paging, paged, call))
        sq_visit_end(paged, error);
    sq_rebalance(paging, call);
    sq_task_end(call);
    (void)sq_end_call(paging->lock, SQ_OK, call);
}

/* Returns false, without the lock, in a forked child. */
static bool consult(sq_paging *paging, sq_paged *paged, consultation *c, sq_call *call)
{
    const sq_strategy *strategy = paged->strategy;
    sq_budget_note(paging, paged);
    c->pager = (sq_pager){&c->view, move_with_lock, list_with_lock};
    c->paging = paging;
    c->paged = paged;
    c->view = paged->residents.view;
    sq_drop_lock(paging->lock);
    const char *error = run_hooks(c, strategy, paged->state);
    if (sq_is_inherited(paging->lock))
        return false;
    sq_take_lock(paging->lock, call);
    if (paging->lock->phase == SQ_PHASE_OPEN)
        follow_hooks(paging, paged, error, call);
    return true;
}

/* It is asked to shed before the limit, at which the engine would choose for it. */
static uint64_t bytes_to_shed(const sq_paging *paging, const sq_paged *paged)
{
    uint64_t used = sq_memory_in_stages(paging), room = sq_room_for_stages(paging);
    return sq_budget_is_heavy(paging, paged) ? used - sq_min(used, room - room / 8) : 0;
}

static bool serve(sq_paging *paging, sq_paged *paged, sq_call *call)
{
    paged->due = false;
    if (paged->detached) {
        sq_drop_lock(paging->lock);
        sq_paged_free(paged);
        sq_take_lock(paging->lock, call);
        return true;
    }
    consultation c = {
        .rebalance = true,
        .settle = paged->wants_settling,
        .activity = paged->pending,
        .shed = bytes_to_shed(paging, paged),
    };
    paged->pending = (sq_activity){0};
    paged->urgent = paged->wants_settling = false;
    return consult(paging, paged, &c, call);
}

/* Those that fall due meanwhile wait for the next call, unless there will be none. */
static bool serve_all(sq_paging *paging, sq_call *call)
{
    do {
        sq_paged *due = paging->due;
        paging->due = NULL;
        for (sq_paged *next; due; due = next) {
            next = due->next_due;
            if (!serve(paging, due, call))
                return false;
        }
    } while (paging->due && paging->lock->phase == SQ_PHASE_CLOSED);
    return true;
}

void sq_consult_plugins(sq_paging *paging, sq_call *call)
{
    if (paging->consulting || !paging->due)
        return;
    sq_blocking(call);
    paging->consulting = true;
    if (serve_all(paging, call))
        paging->consulting = false;
}

/* The lane in which a fetch will first meet the disk, if its plug-in can be told; or NULL. */
static sq_paged *lane_to_prefetch(sq_paging *paging, sq_queue_state *queue,
                                  const sq_fetch_limits *limits, uint64_t *count, sq_call *call)
{
    if (sq_wait_and_hold(paging->lock, queue, call) != SQ_OK)
        return NULL;
    sq_paged *paged = sq_paged_of(queue);
    sq_forecast forecast = sq_forecast_begin(queue, limits);
    if (!paged || !paged->is_plugin || !paged->strategy->prefetch || paging->consulting)
        return NULL;
    paged = sq_forecast_next(paging, &forecast, count, call);
    return paging->consulting ? NULL : paged;
}

void sq_plugin_prefetch(sq_paging *paging, sq_queue_state *queue, const sq_fetch_limits *limits,
                        sq_call *call)
{
    consultation c = {0};
    sq_journal_task task;
    if (sq_enter(paging->lock, call) != SQ_OK)
        return;
    sq_task_begin(paging->journal, &task, call);
    sq_paged *paged = lane_to_prefetch(paging, queue, limits, &c.prefetch, call);
    sq_task_end(call);
    (void)sq_end_call(paging->lock, SQ_OK, call);
    if (paged) {
        sq_blocking(call);
        paging->consulting = true;
        if (!consult(paging, paged, &c, call) || !serve_all(paging, call))
            return;
        paging->consulting = false;
    }
    sq_drop_lock(paging->lock);
}
