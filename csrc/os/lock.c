#include "os/lock.h"

#include <sched.h>
#include <stdio.h>

#define GIVE_WAY_FOR 50  /* microseconds: about as long as a turn of work */
#define LONGEST_NAP 1000 /* microseconds */
#define LONGEST_SPIN 60  /* microseconds: a few calls on batches */
#define MOST_SPINNERS 2
#define PATIENCE 200 /* microseconds: about what it costs to hand a call to a thread */

void sq_lock_init(sq_lock *lock, const sq_disk *disk, void (*wake_all)(void *), void *owner)
{
    *lock = (sq_lock){
        .fork_generation = sq_fork_generation, .disk = disk, .wake_all = wake_all, .owner = owner};
    pthread_mutex_init(&lock->drop_mutex, NULL);
    sq_condition_init(&lock->dropped);
    pthread_mutex_init(&lock->wait_mutex, NULL);
    sq_condition_init(&lock->changed);
}

void sq_lock_destroy(sq_lock *lock)
{
    pthread_cond_destroy(&lock->changed);
    pthread_mutex_destroy(&lock->wait_mutex);
    pthread_cond_destroy(&lock->dropped);
    pthread_mutex_destroy(&lock->drop_mutex);
}

static bool spin_for(sq_lock *lock)
{
    for (int64_t until = sq_steady_time() + LONGEST_SPIN; sq_steady_time() < until; sq_relax())
        if (!atomic_load_explicit(&lock->is_taken, memory_order_relaxed) && sq_take_if_free(lock))
            return true;
    return false;
}

/* A drop has no fence, so one that comes just as this thread marks the lock as awaited can miss the
 * mark. That is why it never sleeps for long. The mark stays set when it takes the lock, for the
 * sake of those still asleep. */
static void sleep_for(sq_lock *lock)
{
    pthread_mutex_lock(&lock->drop_mutex);
    for (;;) {
        atomic_store(&lock->is_awaited, true);
        int64_t until = sq_steady_time() + LONGEST_NAP;
        if (sq_take_if_free(lock))
            break;
        sq_condition_wait_until(&lock->dropped, &lock->drop_mutex, until);
    }
    pthread_mutex_unlock(&lock->drop_mutex);
}

/* The calls of other processes meet here all the time, since no GIL makes them take turns. */
void sq_wait_for_lock(sq_lock *lock, sq_call *call)
{
    sq_blocking(call);
    unsigned others = atomic_fetch_add(&lock->contenders, 1);
    if (!call->has_caller || others >= MOST_SPINNERS || !spin_for(lock))
        sleep_for(lock);
    atomic_fetch_sub(&lock->contenders, 1);
}

void sq_wake_contender(sq_lock *lock)
{
    pthread_mutex_lock(&lock->drop_mutex);
    atomic_store(&lock->is_awaited, false);
    pthread_mutex_unlock(&lock->drop_mutex);
    pthread_cond_signal(&lock->dropped);
}

sq_status sq_contend(sq_lock *lock, sq_call *call)
{
    if (!call->non_blocking) {
        sq_wait_for_lock(lock, call);
        return SQ_OK;
    }
    int64_t until = sq_steady_time() + PATIENCE;
    bool locked = false;
    sq_blocking(call);
    atomic_fetch_add(&lock->contenders, 1);
    while (!locked && sq_steady_time() < until) {
        sched_yield();
        locked = sq_take_if_free(lock);
    }
    atomic_fetch_sub(&lock->contenders, 1);
    return locked ? SQ_OK : SQ_WOULD_BLOCK;
}

void sq_take_lock_last(sq_lock *lock, sq_call *call)
{
    if (atomic_load(&lock->contenders) > 0)
        sq_sleep(GIVE_WAY_FOR);
    sq_take_lock(lock, call);
}

void sq_give_way(sq_lock *lock, sq_call *call)
{
    sq_blocking(call);
    if (atomic_load(&lock->contenders) > 0) {
        sq_drop_lock(lock);
        sq_take_lock_last(lock, call);
    }
}

void sq_wait(sq_lock *lock, pthread_cond_t *condition, int64_t deadline, sq_call *call)
{
    sq_blocking(call);
    pthread_mutex_lock(&lock->wait_mutex);
    sq_drop_lock(lock);
    if (deadline == SQ_NEVER)
        pthread_cond_wait(condition, &lock->wait_mutex);
    else
        sq_condition_wait_until(condition, &lock->wait_mutex, deadline);
    pthread_mutex_unlock(&lock->wait_mutex);
    sq_take_lock(lock, call);
}

/* A waiter has `wait_mutex` from before it drops the lock until it is really waiting. */
static void let_waiters_settle(sq_lock *lock)
{
    pthread_mutex_lock(&lock->wait_mutex);
    pthread_mutex_unlock(&lock->wait_mutex);
}

void sq_signal(sq_lock *lock, pthread_cond_t *condition)
{
    let_waiters_settle(lock);
    pthread_cond_signal(condition);
}

void sq_broadcast(sq_lock *lock, pthread_cond_t *condition)
{
    let_waiters_settle(lock);
    pthread_cond_broadcast(condition);
}

void sq_wake_or_start(sq_lock *lock, sq_sleeper *sleeper)
{
    bool is_unstarted = sleeper->is_unstarted;
    sleeper->wants_waking = sleeper->is_unstarted = false;
    if (!is_unstarted)
        sq_signal(lock, &sleeper->condition);
    else if (sq_takes_calls(lock))
        lock->start_thread(lock->owner, sleeper);
}

void sq_describe_refusal(const sq_lock *lock, sq_call *call)
{
    if (sq_is_inherited(lock))
        sq_describe(call, "the store belongs to the process that this one was forked from, which "
                          "did not open it with shared=True");
    else if (lock->phase != SQ_PHASE_OPEN && !lock->failed)
        sq_describe(call, "the store is closed");
    else if (lock->phase != SQ_PHASE_OPEN)
        sq_describe(call, "the store is closed, after it failed: %s", lock->failure);
    else
        sq_describe(call, "%s", lock->failure);
}

static void wake_all(sq_lock *lock)
{
    lock->wake_all(lock->owner);
    sq_announce_change(lock);
}

void sq_fail_store(sq_lock *lock, const sq_call *call)
{
    if (lock->failed)
        return;
    lock->failed = true;
    (void)snprintf(lock->failure, sizeof lock->failure, "%s", call->message);
    wake_all(lock);
}

void sq_stop_calls(sq_lock *lock, sq_call *call)
{
    lock->phase = SQ_PHASE_CLOSING;
    wake_all(lock);
    while (lock->calls > 0)
        sq_wait_for_change(lock, call);
}
