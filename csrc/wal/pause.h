/* What a paused call keeps: its half-made change, and its queues. See base/task.h for pauses.
 *
 * A call *holds* a queue before it looks at it. That costs one store, and means something only
 * while the call is paused: any other that wants the queue then gives up, waits, and starts again.
 * A call that waits holds nothing, so there is no deadlock. Whoever drops the lock in any way but
 * a pause has to hold its queues afresh. */
#ifndef SQ_PAUSE_H
#define SQ_PAUSE_H

#include "wal/journal.h"

extern const sq_pauser sq_journal_pauser;

/* Under the lock. It sets only what is read before it is written, since every call does this. */
static inline void sq_task_begin(sq_journal *journal, sq_journal_task *own, sq_call *call)
{
    sq_task *task = call->task = &own->task;
    task->pauser = &sq_journal_pauser;
    task->serial = ++journal->lock->tasks_begun;
    task->work = task->turns = 0;
    task->retries = task->warmed = 0;
    task->has_missed = task->awaits_queue = task->has_ticked = false;
    task->may_pause = !call->non_blocking;
    own->journal = journal;
    own->changes = own->pages_changed = 0;
    own->reclaimed = own->is_long = false;
}

/* Gives back the memory of a large change in a pause, which the next change could not do. */
SQ_RARE void sq_task_free_buffers(sq_call *call);

static inline void sq_task_end(sq_call *call)
{
    if (sq_task_of(call)->is_long)
        sq_task_free_buffers(call);
    call->task = NULL;
}

/* By a paused call. */
static inline bool sq_is_held(const sq_lock *lock, const sq_queue_state *queue)
{
    const sq_task *task = lock->paused;
    while (task && task->serial != queue->user)
        task = task->next_paused;
    return task != NULL;
}

/* SQ_WOULD_BLOCK if another call has it. */
static inline sq_status sq_hold(const sq_lock *lock, sq_queue_state *queue, sq_call *call)
{
    if (lock->paused && sq_is_held(lock, queue)) {
        call->task->awaits_queue = true;
        return SQ_WOULD_BLOCK;
    }
    queue->user = call->task->serial;
    return SQ_OK;
}

/* After that, lets go of every queue and waits for some paused call to go on. */
SQ_RARE sq_status sq_await_holder(sq_lock *lock, sq_call *call);

/* For a call that cannot start again, and needs none of its other queues. */
static inline sq_status sq_wait_and_hold(sq_lock *lock, sq_queue_state *queue, sq_call *call)
{
    while (sq_hold(lock, queue, call) != SQ_OK)
        SQ_TRY(sq_await_holder(lock, call));
    return SQ_OK;
}

#endif
