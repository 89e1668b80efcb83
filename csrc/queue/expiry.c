#include "queue/expiry.h"

#include "queue/removal.h"
#include "queue/reservations.h"
#include "queue/trim.h"
#include "queue/waking.h"

enum {
    TIMER_QUEUES = 256,  /* in one turn */
    TIMER_LETTERS = 256, /* of one queue, which are moved before any other queue's turn */
};

#define RETRY_AFTER SQ_SECOND
#define LOOK_AGAIN_AFTER SQ_MILLISECOND /* at a queue that has been passed over */
#define SLOWED_TURN (5 * SQ_MILLISECOND)

static bool has_expired(const sq_removal_step *step, const sq_item *entry)
{
    return entry->deadline <= step->now;
}

static bool is_exhausted(const sq_removal_step *step, const sq_item *entry)
{
    return sq_is_exhausted(step->queue, entry->entry.deliveries);
}

static sq_removal_step expiry_of(sq_queue *queue, int64_t now, bool at_head, uint64_t most)
{
    sq_removal_step step = {queue, SQ_REMOVED_BY_EXPIRY, sq_query_ready(&queue->state),
                            most,  has_expired,          .now = now};
    if (at_head)
        step.query = sq_query_next(queue);
    else
        step.query.due = now;
    return step;
}

sq_status sq_clear_head(sq_engine *engine, sq_queue *queue, int64_t now, bool *more, sq_call *call)
{
    SQ_TRY(sq_reserve_at_risk(engine, queue, call));
    sq_removal_step step = expiry_of(queue, now, true, SQ_STEP);
    SQ_TRY(sq_remove_ready(engine, &step, call));
    if (step.count == 0) {
        step = (sq_removal_step){queue, SQ_REMOVED_BY_DELIVERY_LIMIT, sq_query_next(queue), SQ_STEP,
                                 .takes = is_exhausted};
        SQ_TRY(sq_remove_ready(engine, &step, call));
    }
    *more = step.more;
    return SQ_OK;
}

/* A reopen or a new policy can leave ready messages past their delivery limit. Those that have been
 * delivered come first in each lane, unless a delay has put another ahead; a fetch finds the rest.
 * Where the newest goes first they may lie anywhere, so the steps go through the whole queue. */
static sq_status remove_exhausted(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    sq_selection exhausted = sq_select_removal(engine, queue, SQ_REMOVED_BY_DELIVERY_LIMIT);
    sq_query query = sq_query_ready(&queue->state);
    bool more = queue->policy.max_deliveries != 0;
    if (sq_key_less(query.from, queue->limit_swept_to))
        query.from = queue->limit_swept_to;
    for (unsigned examined = 0;
         more && examined < SQ_STEP && sq_step_has_room(engine, &exhausted, exhausted.count, call);
         examined++) {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, queue, &query, &entry, call));
        more = entry != NULL;
        if (more && entry->entry.deliveries == 0 && !queue->policy.newest_first)
            query.from = sq_next_lane(entry->key);
        else if (more && sq_is_exhausted(queue, entry->entry.deliveries))
            SQ_TRY(sq_select_to_remove(engine->journal, &exhausted, &queue->state.cursor, entry,
                                       call));
    }
    SQ_TRY(sq_write_removal(engine, queue, &exhausted, call));
    sq_ready_left(engine, queue, call);
    queue->limit_swept_to = more ? query.from : SQ_FIRST_KEY;
    if (!more)
        queue->limit_swept = queue->policy.max_deliveries;
    return SQ_OK;
}

static bool may_hold_exhausted(const sq_queue *queue)
{
    return queue->limit_swept != queue->policy.max_deliveries;
}

static sq_status next_deadline(sq_engine *engine, sq_queue *queue, int64_t *deadline, sq_call *call)
{
    sq_query query = sq_query_ready(&queue->state);
    sq_item *head;
    if (!queue->policy.expire_at_head_only)
        return sq_entries_earliest(engine->state, &queue->state, &query, deadline, call);
    SQ_TRY(sq_entry_find(engine->state, &queue->state, &queue->state.lanes.top->head, &query, &head,
                         call));
    *deadline = head ? head->deadline : SQ_NEVER;
    return SQ_OK;
}

bool sq_may_need_sweeps(sq_engine *engine, sq_queue *queue)
{
    sq_query ready = sq_query_ready(&queue->state);
    sq_call at_once = {.non_blocking = true};
    int64_t deadline;
    return may_hold_exhausted(queue) || sq_needs_trimming(queue) ||
           sq_entries_earliest(engine->state, &queue->state, &ready, &deadline, &at_once) !=
               SQ_OK ||
           deadline != SQ_NEVER;
}

/* Sets `*next` to when the queue is next due, which is now if it has more to do. */
static sq_status do_what_is_due(sq_engine *engine, sq_queue *queue, const sq_sweep *s,
                                int64_t *next, sq_call *call)
{
    uint64_t sleepers = queue->state.counts.unacked + queue->state.counts.delayed;
    if (queue->wake_at <= s->now)
        SQ_TRY(sq_wake_step(engine, queue, s->now, call));
    bool woke = queue->state.counts.unacked + queue->state.counts.delayed < sleepers;
    if (may_hold_exhausted(queue))
        SQ_TRY(remove_exhausted(engine, queue, call));
    SQ_TRY(sq_trim_step(engine, queue, call));
    sq_removal_step due =
        expiry_of(queue, s->now, queue->policy.expire_at_head_only, s->limit - *s->expired);
    if (queue->state.counts.ready > 0)
        SQ_TRY(sq_remove_ready(engine, &due, call));
    *s->expired += due.count;
    *next = s->now;
    if (due.more || may_hold_exhausted(queue) || sq_needs_trimming(queue) ||
        (woke && queue->wake_at <= s->now))
        return SQ_OK;
    *next = SQ_NEVER;
    if (queue->state.counts.ready > 0)
        SQ_TRY_IO(call, next_deadline(engine, queue, next, call));
    *next =
        (int64_t)sq_max(sq_min((uint64_t)*next, (uint64_t)queue->wake_at), (uint64_t)s->now + 1);
    return SQ_OK;
}

void sq_resume_sweeps(sq_engine *engine)
{
    const sq_queue_table *queues = &engine->state->queues;
    if (!engine->has_put_off_sweeps || sq_outbox_is_crowded(engine))
        return;
    engine->has_put_off_sweeps = false;
    for (size_t i = 0; i < queues->count; i++) {
        sq_queue *queue = sq_queue_of(queues->items[i]);
        if (queue->sweep_is_put_off)
            sq_sweep_by(engine, queue, 0);
        queue->sweep_is_put_off = false;
    }
}

/* A queue that is damaged, has no room for more dead letters, or has much more to do must not hold
 * up the others. The last goes behind those that are due by now. */
static sq_status sweep_step(sq_engine *engine, sq_queue *queue, const sq_sweep *s, sq_call *call)
{
    int64_t next;
    sq_status status = do_what_is_due(engine, queue, s, &next, call);
    bool put_off = status == SQ_DISK_FULL && sq_task_of(call)->reclaimed &&
                   queue->policy.dead_letters && sq_outbox_is_crowded(engine);
    if (put_off)
        queue->sweep_is_put_off = engine->has_put_off_sweeps = true;
    if (put_off || status == SQ_CORRUPT)
        sq_set_sweep(engine, queue, s->now + RETRY_AFTER);
    else if (status == SQ_OK)
        sq_set_sweep(engine, queue, next);
    sq_end_turns(queue, s->now);
    return put_off ? SQ_OK : status;
}

sq_status sq_sweep_once(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    uint64_t expired = 0;
    sq_sweep s = {queue, SQ_STEP, &expired, SQ_CLOCK_UNREAD};
    return sq_has_passed(engine, queue->sweep_at, &s.now) ? sweep_step(engine, queue, &s, call)
                                                          : SQ_OK;
}

static sq_queue *due_queue(const sq_engine *engine, const sq_sweep *s)
{
    if (s->queue)
        return s->queue->sweep_at <= s->now ? s->queue : NULL;
    if (sq_schedule_next(&engine->schedule) > s->now)
        return NULL;
    sq_timer *first = engine->schedule.items[0];
    SQ_ASSERT(first);
    return (sq_queue *)((char *)first - offsetof(sq_queue, timer));
}

sq_status sq_sweep_fully(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_sweep *s = arguments;
    s->now = sq_now(engine);
    if (s->queue)
        SQ_TRY(sq_hold_queue(engine, s->queue, call));
    for (sq_queue *queue; *s->expired < s->limit && (queue = due_queue(engine, s));) {
        SQ_TRY(sq_hold(engine->lock, &queue->state, call));
        SQ_TRY(sweep_step(engine, queue, s, call));
        if (due_queue(engine, s))
            SQ_TRY(sq_between_steps(engine, NULL, call));
    }
    return SQ_OK;
}

sq_status sq_sweep_some(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_sweep s = *(const sq_sweep *)arguments;
    const uint64_t limit = s.limit;
    sq_queue *queue;
    s.now = sq_now(engine);
    for (unsigned i = 0; i < TIMER_QUEUES && *s.expired < limit && (queue = due_queue(engine, &s));
         i++) {
        if (sq_is_held(engine->lock, &queue->state)) {
            sq_schedule_set(&engine->schedule, &queue->timer, s.now + LOOK_AGAIN_AFTER);
            continue;
        }
        sq_let_go(engine->lock, call);
        SQ_TRY(sq_hold(engine->lock, &queue->state, call));
        s.limit = queue->policy.dead_letters ? sq_min(limit, *s.expired + TIMER_LETTERS) : limit;
        SQ_TRY(sweep_step(engine, queue, &s, call));
        if (queue->sweep_at > s.now)
            continue;
        if (sq_timer_is_slowed(engine))
            sq_schedule_set(&engine->schedule, &queue->timer, s.now + SLOWED_TURN);
        break;
    }
    return SQ_OK;
}
