/* Giving a queue its rules: a policy, a route for its dead letters, and a paging strategy. */
#include <stdlib.h>

#include "paging/plugins.h"
#include "paging/strategy.h"
#include "queue/expiry.h"
#include "queue/forwarding.h"
#include "queue/letter_route.h"
#include "queue/notifications.h"
#include "queue/perform.h"
#include "queue/rates.h"
#include "queue/trim.h"

typedef struct setting {
    sq_queue *queue;
    sq_policy policy;
    sq_letter_route *route; /* swapped for the one that the queue had */
    sq_paged *successor;    /* NULL for v2, and once the queue has taken it */
    uint64_t ram_target;
    int64_t wait; /* of the route */
} setting;

/* Strategies and the estimate of a wait both take messages to leave in order of id, by lanes. */
static bool has_own_order(const sq_queue *queue, const sq_policy *policy)
{
    return policy->newest_first || policy->is_table || sq_is_wide(queue->state.generation);
}

static sq_status set_policy(sq_engine *engine, void *arguments, sq_call *call)
{
    const setting *s = arguments;
    sq_queue *queue = s->queue;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    if ((has_own_order(queue, &s->policy) &&
         (s->policy.max_wait > 0 || sq_paged_of(&queue->state))) ||
        (s->policy.newest_first && s->policy.expire_at_head_only))
        return SQ_FAIL(call, SQ_INVALID, "the queue's order rules out a part of that policy");
    if (s->policy.max_deliveries != queue->policy.max_deliveries)
        queue->limit_swept_to = SQ_FIRST_KEY;
    queue->policy = s->policy;
    engine->state->has_tables |= s->policy.is_table;
    sq_sample_rates(queue, sq_now(engine));
    if (s->policy.dead_letters)
        engine->state->log.spares.kept = 2;
    if (queue->state.counts.ready > 0 && sq_may_need_sweeps(engine, queue))
        sq_sweep_by(engine, queue, 0);
    if (queue->state.counts.delayed > 0 || queue->wake_at == 0)
        sq_wake_by(engine, queue, 0);
    sq_room_made(engine, queue, call);
    return sq_trim(engine, queue, call);
}

sq_status sq_queue_set_policy(sq_queue *queue, sq_policy policy, sq_call *call)
{
    if (policy.message_ttl < 0 || policy.max_wait < 0 || (unsigned)policy.overflow > SQ_BLOCK)
        return SQ_FAIL(call, SQ_INVALID, "message_ttl, max_wait or overflow is out of range");
    return sq_perform_unlogged(queue->engine, set_policy, &(setting){queue, .policy = policy}, true,
                               call);
}

static sq_status set_route(sq_engine *engine, void *arguments, sq_call *call)
{
    setting *s = arguments;
    /* Letters go by the route that they died under. */
    SQ_TRY(s->queue->route ? sq_hold_after_letters(engine, s->queue, call)
                           : sq_hold_queue(engine, s->queue, call));
    sq_letter_route *old = s->queue->route;
    if (s->route && s->wait > 0)
        s->route->wait_until = s->wait > SQ_MAX_TIME ? SQ_NEVER : sq_now(engine) + s->wait;
    s->queue->route = s->route;
    s->route = old;
    if (s->queue->state.counts.dying > 0)
        sq_adopt_letters(engine, s->queue, call);
    return SQ_OK;
}

sq_status sq_queue_set_dead_letter_route(sq_queue *queue, const sq_dead_letter_route *route,
                                         sq_call *call)
{
    setting s = {queue, .wait = route ? route->wait : 0};
    if (route)
        SQ_TRY(sq_letter_route_new(route, &s.route, call));
    sq_status status = sq_perform_unlogged(queue->engine, set_route, &s, false, call);
    free(s.route);
    return status;
}

/* ---- Paging ---- */

static sq_status page_by(sq_engine *engine, void *arguments, sq_call *call)
{
    setting *s = arguments;
    SQ_TRY(sq_hold_queue(engine, s->queue, call));
    if (s->successor && has_own_order(s->queue, &s->queue->policy))
        return SQ_FAIL(call, SQ_INVALID, "the queue's order rules out any paging but v2");
    SQ_TRY(sq_replace_strategy(engine->paging, &s->queue->state, &s->successor, call));
    const sq_paged *paged = sq_paged_of(&s->queue->state);
    s->queue->has_prefetching_plugin = paged && paged->is_plugin && paged->strategy->prefetch;
    return SQ_OK;
}

sq_status sq_queue_page_by(sq_queue *queue, const sq_strategy *strategy, const void *settings,
                           sq_call *call)
{
    setting s = {.queue = queue};
    if (strategy != &sq_strategy_v2)
        SQ_TRY(sq_strategy_open(strategy, settings, &s.successor, call));
    sq_status status = sq_perform(queue->engine, page_by, &s, call);
    if (s.successor)
        sq_paged_free(s.successor);
    return status;
}

static sq_status pin_ram_target(sq_engine *engine, void *arguments, sq_call *call)
{
    const setting *s = arguments;
    SQ_TRY(sq_hold_queue(engine, s->queue, call));
    sq_pin_ram_target(engine->paging, &s->queue->state, s->ram_target);
    sq_rebalance(engine->paging, call);
    sq_budget_return_memory(engine->paging, call);
    return sq_check_healthy(engine->lock, call);
}

sq_status sq_queue_pin_ram_target(sq_queue *queue, uint64_t target, sq_call *call)
{
    return sq_perform(queue->engine, pin_ram_target, &(setting){queue, .ram_target = target}, call);
}

static sq_status page_out(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_queue *queue = arguments;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    SQ_TRY(sq_page_out(engine->paging, &queue->state, call));
    sq_budget_return_memory(engine->paging, call);
    return sq_check_healthy(engine->lock, call);
}

sq_status sq_queue_page_out(sq_queue *queue, sq_call *call)
{
    return sq_perform(queue->engine, page_out, queue, call);
}
