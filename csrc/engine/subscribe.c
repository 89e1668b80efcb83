/* Opening and closing a consumer's demand. */
#include <stdlib.h>

#include "engine/demand.h"
#include "engine/held.h"
#include "engine/limits.h"
#include "engine/news.h"
#include "engine/space.h"

static void subscribe(sq_subscription *subscription, sq_demand *demand, sq_queue *queue)
{
    sq_subscription **list = &queue->runtime.subscriptions;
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
    for (size_t i = 0; i < queue_count; i++)
        if (queues[i]->runtime.store != store)
            return SQ_FAIL(call, SQ_INVALID, "a queue belongs to another store");
    SQ_TRY(sq_enter(store, call));
    sq_demand *demand = calloc(1, sizeof *demand + queue_count * sizeof(sq_subscription));
    if (!demand)
        return sq_leave(store, SQ_FAIL_MEMORY(call), call);
    demand->store = store;
    demand->queue_count = queue_count;
    sq_demand_set_room(demand, room);
    for (size_t i = 0; i < queue_count; i++)
        subscribe(&demand->subscriptions[i], demand, queues[i]);
    *opened = demand;
    sq_end_call(store);
    sq_unlock(store);
    return SQ_OK;
}

void sq_demand_set_room(sq_demand *demand, uint64_t room)
{
    if (room > 0 && demand->room == 0)
        demand->since = sq_now(demand->store);
    demand->room = sq_min(room, SQ_MAX_RESERVED);
}

static sq_status release_first(sq_store *store, sq_queue *queue, sq_call *call)
{
    const sq_receipt *receipt = sq_reserved_at(queue, 0);
    sq_cursor *cursor = sq_held_cursor(queue, receipt);
    sq_item *entry;
    SQ_TRY(sq_get_entry_of(store, queue, receipt, &entry, call));
    if (!entry)
        return sq_miscounted_queue(call);
    sq_tree_forget_claims(&store->state.tree);
    sq_entry_claim(&store->state, cursor, entry);
    SQ_TRY(sq_ensure_pages(store, sq_pages_needed(store), call));
    sq_entry_mark(&store->state, queue, cursor, entry, SQ_MARK_READY);
    entry->entry.due = 0;
    sq_reserved_remove(queue, 1);
    sq_became_ready(store, queue, entry->deadline);
    return SQ_OK;
}

static bool has_unwanted(const sq_queue *queue)
{
    return !queue->deleted && !queue->runtime.subscriptions && queue->runtime.reserved.count > 0;
}

/* One that cannot be released stays reserved, and the next fetch takes it. */
static sq_status release_unwanted(sq_store *store, const sq_demand *demand, sq_call *call)
{
    for (size_t i = 0; i < demand->queue_count; i++) {
        sq_queue *queue = demand->subscriptions[i].queue;
        sq_status status = SQ_OK;
        if (!has_unwanted(queue))
            continue;
        sq_blocking(call);
        while (status == SQ_OK && has_unwanted(queue))
            status = release_first(store, queue, call);
        SQ_TRY(sq_trim(store, queue, call));
    }
    return SQ_OK;
}

static bool has_reserved(const sq_demand *demand)
{
    bool found = false;
    for (size_t i = 0; i < demand->queue_count; i++)
        found |= demand->subscriptions[i].queue->runtime.reserved.count > 0;
    return found;
}

sq_status sq_demand_close(sq_demand *demand, sq_call *call)
{
    sq_store *store = demand->store;
    if (sq_is_inherited(store))
        return SQ_OK;
    demand->room = 0;
    SQ_TRY(sq_lock_to_start(store, call));
    bool releases = store->phase == SQ_PHASE_OPEN && !store->failed && has_reserved(demand);
    if (releases && call->non_blocking) {
        sq_unlock(store);
        return SQ_WOULD_BLOCK;
    }
    for (size_t i = 0; i < demand->queue_count; i++)
        unsubscribe(&demand->subscriptions[i]);
    if (releases) {
        store->calls++;
        (void)sq_leave_paged(store, release_unwanted(store, demand, call), call);
    } else {
        sq_unlock(store);
    }
    for (size_t i = 0; i < demand->queue_count; i++)
        sq_queue_release(demand->subscriptions[i].queue);
    free(demand);
    return SQ_OK;
}
