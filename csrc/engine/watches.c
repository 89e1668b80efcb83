#include "engine/watches.h"

#include "engine/commit.h"
#include "engine/limits.h"

/* Limits that have been lowered may never allow it. */
static bool room_is_settled(const sq_watch *watch)
{
    const sq_policy *policy = &watch->queue->runtime.policy;
    return !sq_refuses_overflow(watch->queue) || watch->count > policy->max_length ||
           watch->bytes > policy->max_bytes ||
           sq_limits_verdict(watch->queue, watch->count, watch->bytes) == SQ_ACCEPTED;
}

static bool has_come(const sq_store *store, const sq_watch *watch)
{
    if (store->failed || store->phase != SQ_PHASE_OPEN)
        return true;
    if (watch->queue)
        return watch->queue->deleted ||
               (watch->event == SQ_HAS_READY ? sq_fetchable(watch->queue) > 0
                                             : room_is_settled(watch));
    switch (watch->event) {
    case SQ_HAS_CONFIRMED:
        return sq_confirmed_id(store) >= watch->count;
    case SQ_HAS_SYNCED:
        return store->commits.done >= watch->count;
    default:
        return store->has_abandoned;
    }
}

static void unlink_watch(sq_watch *watch)
{
    *watch->link = watch->next;
    if (watch->next)
        watch->next->link = watch->link;
    watch->next = NULL;
    watch->link = NULL;
}

static void ring(sq_store *store, sq_watch *watch)
{
    store->has_abandoned &= watch->event != SQ_HAS_ABANDONED;
    watch->ring(watch);
}

void sq_watches_check(sq_store *store, sq_watch **list)
{
    for (sq_watch *watch = *list, *next; watch; watch = next) {
        next = watch->next;
        if (has_come(store, watch)) {
            unlink_watch(watch);
            ring(store, watch);
        }
    }
}

static sq_status start(sq_store *store, sq_watch *watch, sq_call *call)
{
    bool for_queue = watch->event == SQ_HAS_READY || watch->event == SQ_HAS_ROOM;
    if (for_queue ? !watch->queue || watch->queue->runtime.store != store : watch->queue != NULL)
        return SQ_FAIL(call, SQ_INVALID, "the watch does not name the right queue");
    if (watch->link)
        unlink_watch(watch);
    if (watch->event == SQ_HAS_SYNCED)
        watch->count = store->commits.wanted;
    if (has_come(store, watch)) {
        ring(store, watch);
        return SQ_OK;
    }
    watch->link = for_queue ? &watch->queue->runtime.watches : &store->watches;
    watch->next = *watch->link;
    if (watch->next)
        watch->next->link = &watch->next;
    *watch->link = watch;
    if (!for_queue && watch->event != SQ_HAS_ABANDONED &&
        store->commits.wanted > store->commits.done)
        sq_commit_at_once(store);
    return SQ_OK;
}

/* A change that was made just before a close can thus learn that it is on disk. */
static sq_status ring_if_closed_and_synced(sq_store *store, sq_watch *watch, sq_call *call)
{
    SQ_TRY(sq_lock_to_start(store, call));
    bool synced = store->phase == SQ_PHASE_CLOSED && store->commits.done >= store->commits.wanted;
    if (synced)
        ring(store, watch);
    sq_unlock(store);
    return synced ? SQ_OK : SQ_CLOSED;
}

sq_status sq_watch_start(sq_store *store, sq_watch *watch, sq_call *call)
{
    sq_status status = sq_enter(store, call);
    if (status == SQ_CLOSED && watch->event == SQ_HAS_SYNCED && !sq_is_inherited(store))
        return ring_if_closed_and_synced(store, watch, call);
    SQ_TRY(status);
    return sq_leave(store, start(store, watch, call), call);
}

sq_status sq_watch_stop(sq_store *store, sq_watch *watch, sq_call *call)
{
    if (sq_is_inherited(store))
        return SQ_OK;
    SQ_TRY(sq_lock_to_start(store, call));
    if (watch->link)
        unlink_watch(watch);
    sq_unlock(store);
    return SQ_OK;
}
