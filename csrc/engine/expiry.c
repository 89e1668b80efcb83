#include "engine/expiry.h"

#include "engine/demand.h"
#include "engine/exits.h"
#include "engine/limits.h"
#include "engine/upkeep.h"
#include "engine/waking.h"
#include "state/outbox.h"

enum {
    TIMER_QUEUES = 256, /* in one turn */
};

#define RETRY_AFTER SQ_SECOND

typedef struct sweep {
    sq_queue *queue; /* or NULL for all */
    int64_t now;
    uint64_t limit;
    uint64_t *expired;
} sweep;

static bool has_expired(const sq_exodus *exodus, const sq_item *entry)
{
    return entry->deadline <= exodus->now;
}

static bool is_exhausted(const sq_exodus *exodus, const sq_item *entry)
{
    return sq_is_exhausted(exodus->queue, entry->entry.deliveries);
}

static sq_exodus expiry_of(sq_queue *queue, int64_t now, bool at_head, uint64_t most)
{
    sq_exodus exodus = {queue, SQ_REMOVED_BY_EXPIRY, sq_query_ready(queue),
                        most,  has_expired,          .now = now};
    exodus.query.due = at_head ? SQ_NEVER : now;
    return exodus;
}

sq_status sq_clear_head(sq_store *store, sq_queue *queue, int64_t now, bool *more, sq_call *call)
{
    SQ_TRY(sq_reserve_at_risk(store, queue, call));
    sq_exodus exodus = expiry_of(queue, now, true, SQ_STEP);
    SQ_TRY(sq_exodus_run(store, &exodus, call));
    if (exodus.count == 0) {
        exodus = (sq_exodus){queue, SQ_REMOVED_BY_DELIVERY_LIMIT, sq_query_ready(queue), SQ_STEP,
                             .takes = is_exhausted};
        SQ_TRY(sq_exodus_run(store, &exodus, call));
    }
    *more = exodus.more;
    return SQ_OK;
}

/* A reopen or a new policy can leave ready messages past their delivery limit. Those that have been
 * delivered come first in each lane, unless a delay has put another ahead; a fetch finds the rest.
 */
static sq_status remove_spent(sq_store *store, sq_queue *queue, sq_call *call)
{
    sq_selection spent = sq_select_exit(store, queue, SQ_REMOVED_BY_DELIVERY_LIMIT);
    sq_query query = sq_query_ready(queue);
    bool more = true;
    sq_blocking(call);
    while (more && sq_step_has_room(store, &spent, spent.count, call)) {
        sq_item *entry;
        SQ_TRY(sq_entry_next(&store->state, queue, &queue->cursor, &query, &entry, call));
        more = entry != NULL;
        if (more && entry->entry.deliveries == 0)
            query.from = (sq_key){entry->key.major + 1, 0};
        else if (more && sq_is_exhausted(queue, entry->entry.deliveries))
            SQ_TRY(sq_select_to_remove(store, &spent, &queue->cursor, entry, call));
    }
    SQ_TRY(sq_write_exit(store, &spent, call));
    sq_ready_left(store, queue);
    if (!more)
        queue->runtime.limit_swept = queue->runtime.policy.max_deliveries;
    return SQ_OK;
}

static bool may_hold_spent(const sq_queue *queue)
{
    return queue->runtime.limit_swept != queue->runtime.policy.max_deliveries;
}

static sq_status next_deadline(sq_store *store, sq_queue *queue, int64_t *deadline, sq_call *call)
{
    sq_query query = sq_query_ready(queue);
    sq_item *head;
    if (!queue->runtime.policy.expire_at_head_only)
        return sq_entries_earliest(&store->state, queue, &query, deadline, call);
    SQ_TRY(sq_entry_find(&store->state, queue, &queue->lanes.top->head, &query, &head, call));
    *deadline = head ? head->deadline : SQ_NEVER;
    return SQ_OK;
}

/* Sets `*next` to when the queue is next due, which is now if it has more to do. */
static sq_status do_what_is_due(sq_store *store, sq_queue *queue, const sweep *s, int64_t *next,
                                sq_call *call)
{
    uint64_t sleepers = queue->counts.unacked + queue->counts.delayed;
    if (queue->runtime.wake_at <= s->now)
        SQ_TRY(sq_wake_step(store, queue, s->now, call));
    bool woke = queue->counts.unacked + queue->counts.delayed < sleepers;
    if (may_hold_spent(queue))
        SQ_TRY(remove_spent(store, queue, call));
    SQ_TRY(sq_trim_step(store, queue, call));
    sq_exodus due =
        expiry_of(queue, s->now, queue->runtime.policy.expire_at_head_only, s->limit - *s->expired);
    if (queue->counts.ready > 0)
        SQ_TRY(sq_exodus_run(store, &due, call));
    *s->expired += due.count;
    *next = s->now;
    if (due.more || may_hold_spent(queue) || sq_needs_trimming(queue) ||
        (woke && queue->runtime.wake_at <= s->now))
        return SQ_OK;
    *next = SQ_NEVER;
    if (queue->counts.ready > 0)
        SQ_TRY(next_deadline(store, queue, next, call));
    *next = (int64_t)sq_max(sq_min((uint64_t)*next, (uint64_t)queue->runtime.wake_at),
                            (uint64_t)s->now + 1);
    return SQ_OK;
}

static void put_off(sq_store *store, sq_queue *queue, int64_t now)
{
    queue->runtime.awaits_routing = store->state.sweeps_put_off = true;
    sq_schedule_set(&store->schedule, queue, now + RETRY_AFTER);
}

void sq_resume_sweeps(sq_store *store)
{
    sq_state *state = &store->state;
    if (sq_outbox_waiting(state) > 0)
        return;
    for (size_t i = 0; state->sweeps_put_off && i < state->queues.count; i++) {
        sq_queue *queue = state->queues.items[i];
        if (queue->runtime.awaits_routing)
            sq_sweep_by(store, queue, 0);
        queue->runtime.awaits_routing = false;
    }
    state->sweeps_put_off = false;
    state->ticketed = 0;
}

/* A queue that is damaged, or has no room for more dead letters, must not hold up the others. */
static sq_status sweep_step(sq_store *store, sq_queue *queue, const sweep *s, sq_call *call)
{
    int64_t next;
    sq_status status = do_what_is_due(store, queue, s, &next, call);
    if (status == SQ_DISK_FULL && store->reclaimed && queue->runtime.policy.dead_letters &&
        sq_routing_is_behind(store)) {
        put_off(store, queue, s->now);
        return SQ_OK;
    }
    if (status == SQ_CORRUPT)
        sq_schedule_set(&store->schedule, queue, s->now + RETRY_AFTER);
    else if (status == SQ_OK && next > s->now)
        sq_schedule_set(&store->schedule, queue, next);
    return status;
}

sq_status sq_sweep_once(sq_store *store, sq_queue *queue, sq_call *call)
{
    uint64_t expired = 0;
    sweep s = {queue, SQ_CLOCK_UNREAD, SQ_STEP, &expired};
    return sq_has_passed(store, queue->runtime.sweep_at, &s.now)
               ? sweep_step(store, queue, &s, call)
               : SQ_OK;
}

static sq_queue *due_queue(const sq_store *store, const sweep *s)
{
    if (s->queue)
        return s->queue->runtime.sweep_at <= s->now ? s->queue : NULL;
    return sq_schedule_next(&store->schedule) <= s->now ? store->schedule.items[0] : NULL;
}

static sq_status sweep_action(sq_store *store, void *arguments, sq_call *call)
{
    sweep *s = arguments;
    s->now = sq_now(store);
    if (s->queue)
        SQ_TRY(sq_check_queue(s->queue, call));
    else
        sq_tick_for_caller(store, call);
    SQ_TRY(sq_check_healthy(store, call));
    for (sq_queue *queue; *s->expired < s->limit && (queue = due_queue(store, s));) {
        SQ_TRY(sweep_step(store, queue, s, call));
        if (due_queue(store, s))
            SQ_TRY(sq_pause(store, call));
    }
    return SQ_OK;
}

sq_status sq_store_sweep(sq_store *store, uint64_t limit, uint64_t *expired, sq_call *call)
{
    *expired = 0;
    return sq_run_action(store, sweep_action, &(sweep){.limit = limit, .expired = expired}, call);
}

sq_status sq_queue_sweep(sq_queue *queue, uint64_t limit, uint64_t *expired, sq_call *call)
{
    *expired = 0;
    return sq_run_action(queue->runtime.store, sweep_action,
                         &(sweep){.queue = queue, .limit = limit, .expired = expired}, call);
}

/* The timer dooms messages no faster than they are routed. */
static sq_status timer_action(sq_store *store, void *arguments, sq_call *call)
{
    const sweep *s = arguments;
    sq_queue *queue;
    for (unsigned i = 0;
         i < TIMER_QUEUES && *s->expired < s->limit && (queue = due_queue(store, s)); i++) {
        if (queue->runtime.policy.dead_letters && store->state.ticketed >= SQ_STEP)
            put_off(store, queue, s->now);
        else
            SQ_TRY(sweep_step(store, queue, s, call));
        if (queue->runtime.sweep_at <= s->now)
            break;
    }
    return SQ_OK;
}

sq_status sq_sweep_some(sq_store *store, bool *worked, sq_call *call)
{
    uint64_t expired = 0;
    sweep s = {.now = sq_now(store), .limit = SQ_STEP, .expired = &expired};
    if (store->config.manual_clock || !due_queue(store, &s))
        return SQ_OK;
    *worked = true;
    call->doomed = 0;
    sq_status status = timer_action(store, &s, call);
    if (status == SQ_DISK_FULL)
        status = sq_retry_with_room(store, timer_action, &s, call);
    if (status == SQ_FAILED)
        sq_store_fail(store, call);
    sq_abandon_dead_letters(store, call);
    return status == SQ_OK ? sq_pause(store, call) : status;
}
