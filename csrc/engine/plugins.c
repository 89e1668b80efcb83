#include "engine/plugins.h"

#include <stdlib.h>

#include "engine/budget.h"
#include "engine/journal.h"

/* What a plug-in's hooks are given: a pager that takes the lock, and a copy of the view. */
typedef struct consultation {
    sq_pager pager;
    sq_store *store;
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

void sq_plugin_make_due(sq_store *store, sq_paged *paged)
{
    if (paged->due)
        return;
    paged->due = true;
    paged->next_due = store->paging.due;
    store->paging.due = paged;
}

void sq_plugin_gather(sq_store *store, sq_paged *paged, const sq_activity *activity)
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
        sq_plugin_make_due(store, paged);
}

/* ---- The pager ---- */

static bool enter(consultation *c, sq_call *call)
{
    if (sq_enter(c->store, call) != SQ_OK)
        return false;
    if (sq_admit(c->store, call) == SQ_OK && !c->paged->detached)
        return true;
    (void)sq_leave(c->store, SQ_OK, call);
    return false;
}

static void leave(consultation *c, sq_call *call)
{
    c->view = c->paged->residents.view;
    (void)sq_leave(c->store, SQ_OK, call);
}

static sq_moved move_with_lock(sq_pager *pager, const sq_move *move)
{
    consultation *c = (consultation *)pager;
    sq_call call = {0};
    if (!move)
        return (sq_moved){.outcome = SQ_MOVE_INVALID};
    if (!enter(c, &call))
        return (sq_moved){.outcome = SQ_MOVE_FAILED};
    sq_visit visit = sq_visit_begin(c->store, c->paged, &call);
    sq_moved moved = visit.pager.move(&visit.pager, move);
    leave(c, &call);
    return moved;
}

static int64_t list_with_lock(sq_pager *pager, const sq_choice *choice, sq_message *messages)
{
    consultation *c = (consultation *)pager;
    sq_call call = {0};
    if (!choice || !messages || !enter(c, &call))
        return -1;
    sq_visit visit = sq_visit_begin(c->store, c->paged, &call);
    int64_t count = visit.pager.list(&visit.pager, choice, messages);
    leave(c, &call);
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

/* Returns false, without the lock, in a forked child. */
static bool consult(sq_store *store, sq_paged *paged, consultation *c, sq_call *call)
{
    const sq_strategy *strategy = paged->strategy;
    sq_budget_note(store, paged);
    c->pager = (sq_pager){&c->view, move_with_lock, list_with_lock};
    c->store = store;
    c->paged = paged;
    c->view = paged->residents.view;
    sq_unlock(store);
    const char *error = run_hooks(c, strategy, paged->state);
    if (sq_is_inherited(store))
        return false;
    sq_lock(store, call);
    sq_visit_end(paged, error);
    if (store->phase == SQ_PHASE_OPEN)
        sq_rebalance(store, call);
    return true;
}

/* It is asked to shed before the limit, at which the engine would choose for it. */
static uint64_t bytes_to_shed(const sq_store *store, const sq_paged *paged)
{
    uint64_t used = sq_memory_in_stages(store), room = sq_room_for_stages(store);
    return sq_budget_is_heavy(store, paged) ? used - sq_min(used, room - room / 8) : 0;
}

static bool serve(sq_store *store, sq_paged *paged, sq_call *call)
{
    paged->due = false;
    if (paged->detached) {
        store->paging.count--;
        sq_unlock(store);
        sq_paged_free(paged);
        sq_lock(store, call);
        return true;
    }
    consultation c = {
        .rebalance = true,
        .settle = paged->wants_settling,
        .activity = paged->pending,
        .shed = bytes_to_shed(store, paged),
    };
    paged->pending = (sq_activity){0};
    paged->urgent = paged->wants_settling = false;
    return consult(store, paged, &c, call);
}

/* Those that fall due meanwhile wait for the next call, unless there will be none. */
static bool serve_all(sq_store *store, sq_call *call)
{
    do {
        sq_paged *due = store->paging.due;
        store->paging.due = NULL;
        for (sq_paged *next; due; due = next) {
            next = due->next_due;
            if (!serve(store, due, call))
                return false;
        }
    } while (store->paging.due && store->phase == SQ_PHASE_CLOSED);
    return true;
}

void sq_consult_plugins(sq_store *store, sq_call *call)
{
    if (store->paging.consulting || !store->paging.due)
        return;
    sq_blocking(call);
    store->paging.consulting = true;
    if (serve_all(store, call))
        store->paging.consulting = false;
}

void sq_plugin_prefetch(sq_queue *queue, const sq_fetch_limits *limits, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    if (sq_enter(store, call) != SQ_OK)
        return;
    sq_paged *paged = sq_paged_of(queue);
    consultation c = {0};
    sq_forecast forecast = sq_forecast_begin(queue, limits);
    bool wanted =
        paged && paged->is_plugin && paged->strategy->prefetch && !store->paging.consulting;
    paged = wanted ? sq_forecast_next(store, &forecast, &c.prefetch, call) : NULL;
    sq_end_call(store);
    if (paged) {
        sq_blocking(call);
        store->paging.consulting = true;
        if (!consult(store, paged, &c, call) || !serve_all(store, call))
            return;
        store->paging.consulting = false;
    }
    sq_unlock(store);
}
