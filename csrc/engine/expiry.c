#include "engine/expiry.h"

#include "engine/journal.h"
#include "engine/space.h"
#include "engine/upkeep.h"
#include "state/entries.h"

enum {
    STEP = 2048,
    TIMER_QUEUES = 256, /* in one turn */
};

#define RETRY_AFTER SQ_SECOND

typedef struct sweep {
    sq_queue *queue; /* or NULL for all */
    int64_t now;
    uint64_t limit;
    uint64_t *expired;
} sweep;

/* Removes up to `most` due messages in one frame. Sets `*more` if it stopped short of the end. */
static sq_status expire(sq_store *store, sq_queue *queue, int64_t now, bool at_head, uint64_t most,
                        bool *more, sq_call *call)
{
    sq_state *state = &store->state;
    sq_selection due = sq_select_removal(store, queue, SQ_REMOVED_BY_EXPIRY);
    sq_query query = sq_query_ready(queue);
    query.due = at_head ? SQ_NEVER : now;
    for (*more = true; due.count < most && (due.count == 0 || sq_has_room_to_claim(store, call));) {
        sq_item *entry;
        SQ_TRY(sq_entry_next(state, queue, &queue->held_cursor, &query, &entry, call));
        *more = entry && entry->deadline <= now;
        if (!*more)
            break;
        sq_select(&due, entry);
        SQ_TRY(sq_entry_claim_removal(state, &queue->held_cursor, entry, call));
    }
    SQ_TRY(sq_select_write(store, &due, call));
    queue->runtime.expired += due.count;
    return SQ_OK;
}

sq_status sq_expire_at_head(sq_store *store, sq_queue *queue, int64_t now, bool *more,
                            sq_call *call)
{
    return expire(store, queue, now, true, STEP, more, call);
}

static sq_status next_deadline(sq_store *store, sq_queue *queue, int64_t *deadline, sq_call *call)
{
    sq_query query = sq_query_ready(queue);
    sq_item *head;
    if (!queue->runtime.policy.expire_at_head_only)
        return sq_entries_earliest(&store->state, queue, deadline, call);
    SQ_TRY(sq_entry_find(&store->state, queue, &queue->head_cursor, &query, &head, call));
    *deadline = head ? head->deadline : SQ_NEVER;
    return SQ_OK;
}

/* Leaves the queue due if it has more to expire. */
static sq_status sweep_step(sq_store *store, sq_queue *queue, const sweep *s, sq_call *call)
{
    uint64_t before = queue->runtime.expired;
    int64_t next = SQ_NEVER;
    bool more = false;
    sq_status status = SQ_OK;
    if (queue->counts.ready > 0)
        status = expire(store, queue, s->now, queue->runtime.policy.expire_at_head_only,
                        sq_min(STEP, s->limit - *s->expired), &more, call);
    *s->expired += queue->runtime.expired - before;
    if (status == SQ_OK && !more && queue->counts.ready > 0)
        status = next_deadline(store, queue, &next, call);
    if (status == SQ_CORRUPT) /* one damaged queue must not hold up the others */
        sq_schedule_set(&store->schedule, queue, s->now + RETRY_AFTER);
    else if (status == SQ_OK && !more)
        sq_schedule_set(&store->schedule, queue, next > s->now ? next : s->now + 1);
    return status;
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

static sq_status timer_action(sq_store *store, void *arguments, sq_call *call)
{
    const sweep *s = arguments;
    sq_queue *queue;
    for (unsigned i = 0;
         i < TIMER_QUEUES && *s->expired < s->limit && (queue = due_queue(store, s)); i++)
        SQ_TRY(sweep_step(store, queue, s, call));
    return SQ_OK;
}

sq_status sq_sweep_some(sq_store *store, bool *worked, sq_call *call)
{
    uint64_t expired = 0;
    sweep s = {.now = sq_now(store), .limit = STEP, .expired = &expired};
    if (store->config.manual_clock || !due_queue(store, &s))
        return SQ_OK;
    *worked = true;
    sq_status status = timer_action(store, &s, call);
    if (status == SQ_DISK_FULL)
        status = sq_retry_with_room(store, timer_action, &s, call);
    if (status == SQ_FAILED)
        sq_store_fail(store, call);
    return status == SQ_OK ? sq_pause(store, call) : status;
}
