/* The lock of a store, through which every call passes, and whether the store still takes calls.
 *
 * Every thread that wants the lock is counted, also one that comes back from a wait. So long work
 * can tell when to pause, and need not sleep when nobody is waiting. */
#ifndef SQ_LOCK_H
#define SQ_LOCK_H

#include <stdatomic.h>

#include "base/task.h"
#include "os/file.h"
#include "os/process.h"

typedef enum sq_phase {
    SQ_PHASE_OPEN,
    SQ_PHASE_CLOSING,
    SQ_PHASE_CLOSED,
} sq_phase;

/* Where a background thread rests. */
typedef struct sq_sleeper {
    pthread_cond_t condition;
    bool wants_waking; /* or else it is at work, or will look again soon by itself */
    bool is_unstarted; /* its first waking starts it */
} sq_sleeper;

typedef struct sq_lock {
    /* Not a mutex, which takes an atomic instruction to drop as well as to take: a tenth of a short
     * call. See sq_wait_for_lock for the price. */
    atomic_bool is_taken;
    atomic_bool is_awaited; /* a thread may be asleep until it is dropped */
    atomic_uint contenders;
    unsigned fork_generation;
    unsigned calls; /* that have entered and not left */
    sq_phase phase;
    bool failed, has_met_damage;
    uint64_t tasks_begun;
    sq_task *paused; /* in a list */
    const sq_disk *disk;
    pthread_mutex_t drop_mutex; /* for `dropped`; taken after `wait_mutex` */
    pthread_cond_t dropped;
    /* Conditions wait on this one, so that their waiters take the lock again as any thread does. */
    pthread_mutex_t wait_mutex;
    pthread_cond_t changed; /* a commit, a checkpoint or a pause has ended, or the phase changed */
    /* Wakes all who wait on other conditions, when the store fails or starts to close. */
    void (*wake_all)(void *owner);
    void (*start_thread)(void *owner, sq_sleeper *sleeper);
    void *owner;
    char failure[sizeof((sq_call){0}).message];
} sq_lock;

void sq_lock_init(sq_lock *lock, const sq_disk *disk, void (*wake_all)(void *), void *owner);
void sq_lock_destroy(sq_lock *lock);

/* ---- Taking and dropping it ---- */

SQ_RARE void sq_wait_for_lock(sq_lock *lock, sq_call *call);

static inline bool sq_take_if_free(sq_lock *lock)
{
    return !atomic_exchange_explicit(&lock->is_taken, true, memory_order_acquire);
}

static inline void sq_take_lock(sq_lock *lock, sq_call *call)
{
    if (!sq_take_if_free(lock))
        sq_wait_for_lock(lock, call);
}

SQ_RARE sq_status sq_contend(sq_lock *lock, sq_call *call);

/* For the start of a call. A non-blocking one gives up after 0.2 ms. */
static inline sq_status sq_try_lock(sq_lock *lock, sq_call *call)
{
    return sq_take_if_free(lock) ? SQ_OK : sq_contend(lock, call);
}

SQ_RARE void sq_wake_contender(sq_lock *lock);

static inline void sq_drop_lock(sq_lock *lock)
{
    atomic_store_explicit(&lock->is_taken, false, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    if (SQ_UNLIKELY(atomic_load_explicit(&lock->is_awaited, memory_order_relaxed)))
        sq_wake_contender(lock);
}

/* For a thread that has only just dropped it. The lock favours whoever is already running, so if
 * others wait, this first leaves it to them for a while. One short call each would not let a busy
 * caller keep up. */
void sq_take_lock_last(sq_lock *lock, sq_call *call);

/* Between the steps of a long job. Unlike a pause, it keeps no queue. */
void sq_give_way(sq_lock *lock, sq_call *call);

/* A task keeps the queues that bear its serial whenever it pauses. This gives it a new one. */
static inline void sq_let_go(sq_lock *lock, sq_call *call)
{
    if (call->task)
        call->task->serial = ++lock->tasks_begun;
}

/* ---- Conditions. A waiter holds the lock. Who wakes it does too, or has only just dropped it.
 * ---- */

/* Drops the lock meanwhile. `deadline` is in steady time, or SQ_NEVER. It may end early. */
void sq_wait(sq_lock *lock, pthread_cond_t *condition, int64_t deadline, sq_call *call);
void sq_signal(sq_lock *lock, pthread_cond_t *condition);
void sq_broadcast(sq_lock *lock, pthread_cond_t *condition);

static inline void sq_wait_for_change(sq_lock *lock, sq_call *call)
{
    sq_wait(lock, &lock->changed, SQ_NEVER, call);
}

static inline void sq_announce_change(sq_lock *lock)
{
    sq_broadcast(lock, &lock->changed);
}

SQ_OUTLINED void sq_wake_or_start(sq_lock *lock, sq_sleeper *sleeper);

/* The store may fail here, for want of a thread. */
static inline void sq_wake(sq_lock *lock, sq_sleeper *sleeper)
{
    if (sleeper->wants_waking)
        sq_wake_or_start(lock, sleeper);
}

/* ---- Whether the store takes calls ---- */

/* In a forked child the lock may be held by a thread that is not there, so nothing is touched. */
static inline bool sq_is_inherited(const sq_lock *lock)
{
    return lock->fork_generation != sq_fork_generation;
}

SQ_RARE void sq_describe_refusal(const sq_lock *lock, sq_call *call);

static inline sq_status sq_refuse(const sq_lock *lock, sq_status status, sq_call *call)
{
    sq_describe_refusal(lock, call);
    return status;
}

/* For a running call that has had the lock dropped. */
static inline sq_status sq_check_healthy(const sq_lock *lock, sq_call *call)
{
    return lock->failed ? sq_refuse(lock, SQ_FAILED, call) : SQ_OK;
}

/* For a call that is about to start, or to wait. */
static inline sq_status sq_check_open(const sq_lock *lock, sq_call *call)
{
    if (lock->phase != SQ_PHASE_OPEN)
        return sq_refuse(lock, SQ_CLOSED, call);
    return sq_check_healthy(lock, call);
}

static inline bool sq_takes_calls(const sq_lock *lock)
{
    return lock->phase == SQ_PHASE_OPEN && !lock->failed;
}

/* Stops the store for good, with the error in `call` as the reason, and wakes all who wait. */
SQ_RARE void sq_fail_store(sq_lock *lock, const sq_call *call);

/* Refuses new calls, and returns once the running ones have left. */
void sq_stop_calls(sq_lock *lock, sq_call *call);

/* ---- Calls ---- */

/* After SQ_OK the caller holds the lock, and must end with sq_leave. */
static inline sq_status sq_enter(sq_lock *lock, sq_call *call)
{
    if (sq_is_inherited(lock))
        return sq_refuse(lock, SQ_CLOSED, call);
    SQ_TRY(sq_try_lock(lock, call));
    sq_status status = sq_check_open(lock, call);
    if (status == SQ_OK)
        lock->calls++;
    else
        sq_drop_lock(lock);
    return status;
}

/* A call's last word, after which a close no longer waits for it. It still holds the lock. No store
 * into the ring reports an error, so this is where one shows. */
static inline sq_status sq_end_call(sq_lock *lock, sq_status status, sq_call *call)
{
    if (sq_disk_check_mapping(lock->disk, call) != SQ_OK)
        status = SQ_FAILED;
    if (SQ_UNLIKELY(status != SQ_OK)) {
        lock->has_met_damage |= status == SQ_CORRUPT;
        if (status == SQ_FAILED)
            sq_fail_store(lock, call);
    }
    if (--lock->calls == 0 && lock->phase == SQ_PHASE_CLOSING)
        sq_announce_change(lock);
    return status;
}

static inline sq_status sq_leave(sq_lock *lock, sq_status status, sq_call *call)
{
    status = sq_end_call(lock, status, call);
    sq_drop_lock(lock);
    return status;
}

#endif
