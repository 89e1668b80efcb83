/* Watches, which are kept by the part whose event they wait for. */
#include "base/watch_list.h"
#include "queue/notices.h"
#include "queue/notifications.h"
#include "store/store.h"

static sq_status start(sq_store *store, sq_watch *watch, bool *wakes_committer, sq_call *call)
{
    bool for_queue = watch->event <= SQ_HAS_ROOM;
    if (for_queue ? !watch->queue || watch->queue->engine != &store->engine : watch->queue != NULL)
        return SQ_FAIL(call, SQ_INVALID, "the watch does not name the right queue");
    sq_watch_unlink(watch);
    if (for_queue)
        sq_queue_watch(watch);
    else if (watch->event == SQ_HAS_NOTICES)
        sq_watch_notices(&store->engine, watch);
    else
        *wakes_committer = sq_commits_watch(&store->commits, watch);
    return SQ_OK;
}

/* A change that was made just before a close can thus learn that it is on disk. */
static sq_status notify_if_closed_and_synced(sq_store *store, sq_watch *watch, sq_call *call)
{
    SQ_TRY(sq_try_lock(&store->lock, call));
    bool synced =
        store->lock.phase == SQ_PHASE_CLOSED && store->commits.done >= store->commits.wanted;
    if (synced)
        watch->notify(watch);
    sq_drop_lock(&store->lock);
    return synced ? SQ_OK : SQ_CLOSED;
}

sq_status sq_watch_start(sq_store *store, sq_watch *watch, sq_call *call)
{
    sq_status status = sq_enter(&store->lock, call);
    if (status == SQ_CLOSED && watch->event == SQ_HAS_SYNCED && !sq_is_inherited(&store->lock))
        return notify_if_closed_and_synced(store, watch, call);
    SQ_TRY(status);
    bool wakes_committer = false;
    status = sq_leave(&store->lock, start(store, watch, &wakes_committer, call), call);
    if (wakes_committer)
        sq_wake_committer(&store->commits);
    return status;
}

sq_status sq_watch_stop(sq_store *store, sq_watch *watch, sq_call *call)
{
    if (sq_is_inherited(&store->lock))
        return SQ_OK;
    SQ_TRY(sq_try_lock(&store->lock, call));
    sq_watch_unlink(watch);
    sq_drop_lock(&store->lock);
    return SQ_OK;
}
