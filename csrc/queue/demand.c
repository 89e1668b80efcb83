/* Opening and closing a consumer's demand. */
#include <stdlib.h>

#include "base/watch_list.h"
#include "queue/perform.h"
#include "queue/reservations.h"
#include "queue/trim.h"

static void subscribe(sq_subscription *subscription, sq_demand *demand, sq_queue *queue)
{
    sq_subscription **list = &queue->subscriptions;
    *subscription = (sq_subscription){demand, sq_queue_retain(queue), *list, list};
    if (*list)
        (*list)->link = &subscription->next;
    *list = subscription;
}

static void unsubscribe(const sq_subscription *subscription)
{
    *subscription->link = subscription->next;
    if (subscription->next)
        subscription->next->link = subscription->link;
}

sq_status sq_demand_open(sq_store *store, sq_queue *const *queues, size_t queue_count,
                         uint64_t room, sq_demand **opened, sq_call *call)
{
    sq_engine *engine = sq_engine_of(store);
    for (size_t i = 0; i < queue_count; i++)
        SQ_TRY(sq_check_owner(engine, queues[i], call));
    SQ_TRY(sq_enter(engine->lock, call));
    sq_demand *demand = calloc(1, sizeof *demand + queue_count * sizeof(sq_subscription));
    if (!demand)
        return sq_leave(engine->lock, SQ_FAIL_MEMORY(call), call);
    demand->engine = engine;
    demand->waiter.place.count = ++engine->turns;
    demand->queue_count = queue_count;
    sq_demand_set_room(demand, room);
    for (size_t i = 0; i < queue_count; i++)
        subscribe(&demand->subscriptions[i], demand, queues[i]);
    *opened = demand;
    (void)sq_leave(engine->lock, SQ_OK, call);
    return SQ_OK;
}

static sq_status release_first(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    const sq_receipt *receipt = sq_reserved_at(queue, 0);
    sq_cursor *cursor = sq_unacked_cursor(queue, receipt);
    sq_item *entry;
    SQ_TRY(sq_get_entry(engine, queue, receipt, &entry, call));
    if (!entry)
        return sq_miscounted_queue(call);
    sq_tree_forget_claims(&engine->state->tree);
    sq_entry_claim(engine->state, cursor, entry);
    SQ_TRY(sq_ensure_pages(engine->journal->space, 0, call));
    sq_entry_mark(engine->state, &queue->state, cursor, entry, SQ_MARK_READY);
    entry->entry.due = 0;
    sq_reserved_remove(queue, 1);
    sq_became_ready(engine, queue, entry->deadline);
    return SQ_OK;
}

static bool has_unwanted(const sq_queue *queue)
{
    return !queue->state.deleted && !queue->subscriptions && queue->reserved.count > 0;
}

/* One that cannot be released stays reserved, and the next fetch takes it. */
static sq_status release_unwanted(sq_engine *engine, void *arguments, sq_call *call)
{
    const sq_demand *demand = arguments;
    for (size_t i = 0; i < demand->queue_count; i++) {
        sq_queue *queue = demand->subscriptions[i].queue;
        SQ_TRY(sq_wait_and_hold(engine->lock, &queue->state, call));
        sq_status status = SQ_OK;
        if (!has_unwanted(queue))
            continue;
        while (status == SQ_OK && has_unwanted(queue))
            status = release_first(engine, queue, call);
        SQ_TRY(sq_trim(engine, queue, call));
    }
    return SQ_OK;
}

/* A paused call may be about to reserve some. */
static bool may_have_reserved(const sq_demand *demand)
{
    bool found = false;
    for (size_t i = 0; i < demand->queue_count; i++) {
        const sq_queue *queue = demand->subscriptions[i].queue;
        found |= queue->reserved.count > 0 || sq_is_held(demand->engine->lock, &queue->state);
    }
    return found;
}

sq_status sq_demand_close(sq_demand *demand, sq_call *call)
{
    sq_engine *engine = demand->engine;
    if (sq_is_inherited(engine->lock))
        return SQ_OK;
    demand->room = 0;
    SQ_TRY(sq_try_lock(engine->lock, call));
    bool releases = sq_takes_calls(engine->lock) && may_have_reserved(demand);
    bool refused = releases && call->non_blocking;
    sq_watch_unlink(&demand->waiter.place);
    for (size_t i = 0; !refused && i < demand->queue_count; i++)
        unsubscribe(&demand->subscriptions[i]);
    sq_drop_lock(engine->lock);
    if (refused)
        return SQ_WOULD_BLOCK;
    if (releases)
        (void)sq_perform_unlogged(engine, release_unwanted, demand, true, call);
    sq_demand_free(demand);
    return SQ_OK;
}
