#include <sched.h>
#include <stdio.h>

#include "engine/watches.h"

#define GIVE_WAY_FOR 100 /* microseconds: enough for a sleeping thread to wake and get in */
#define PATIENCE 200     /* microseconds: about what it costs to hand a call to a thread */

void sq_wait_for_lock(sq_store *store, sq_call *call)
{
    sq_blocking(call);
    atomic_fetch_add(&store->contenders, 1);
    pthread_mutex_lock(&store->lock);
    atomic_fetch_sub(&store->contenders, 1);
}

sq_status sq_contend(sq_store *store, sq_call *call)
{
    if (!call->non_blocking) {
        sq_wait_for_lock(store, call);
        return SQ_OK;
    }
    int64_t until = sq_steady_time() + PATIENCE;
    bool locked = false;
    sq_blocking(call);
    atomic_fetch_add(&store->contenders, 1);
    while (!locked && sq_steady_time() < until) {
        sched_yield();
        locked = pthread_mutex_trylock(&store->lock) == 0;
    }
    atomic_fetch_sub(&store->contenders, 1);
    return locked ? SQ_OK : SQ_WOULD_BLOCK;
}

void sq_give_way(sq_store *store, sq_call *call)
{
    sq_blocking(call);
    /* Unlocking would not do: the mutex favours the thread that is already running. */
    if (atomic_load(&store->contenders) > 0)
        sq_condition_wait_until(&store->changed, &store->lock, sq_steady_time() + GIVE_WAY_FOR);
}

void sq_describe_refusal(const sq_store *store, sq_call *call)
{
    if (sq_is_inherited(store))
        sq_describe(call, "the store belongs to the process that this one was forked from");
    else if (store->phase != SQ_PHASE_OPEN && !store->failed)
        sq_describe(call, "the store is closed");
    else if (store->phase != SQ_PHASE_OPEN)
        sq_describe(call, "the store is closed, after it failed: %s", store->failure);
    else
        sq_describe(call, "%s", store->failure);
}

void sq_wake_everyone(sq_store *store)
{
    const sq_queues *queues = &store->state.queues;
    for (size_t i = 0; i < queues->count; i++) {
        if (queues->items[i]->runtime.waiters > 0)
            pthread_cond_broadcast(&queues->items[i]->runtime.became_ready);
        sq_tell_watches(store, &queues->items[i]->runtime.watches);
    }
    sq_tell_watches(store, &store->watches);
    pthread_cond_broadcast(&store->changed);
    pthread_cond_broadcast(&store->commits.ended[0]);
    pthread_cond_broadcast(&store->commits.ended[1]);
    pthread_cond_signal(&store->writer.wake);
    pthread_cond_signal(&store->committer.wake);
    pthread_cond_signal(&store->janitor.wake);
}

void sq_store_fail(sq_store *store, const sq_call *call)
{
    if (store->failed)
        return;
    store->failed = true;
    (void)snprintf(store->failure, sizeof store->failure, "%s", call->message);
    sq_wake_everyone(store);
}

sq_status sq_store_check(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, SQ_OK, call);
}

sq_clock sq_store_clock(const sq_store *store)
{
    return store->clock;
}

bool sq_store_is_inherited(const sq_store *store)
{
    return sq_is_inherited(store);
}
