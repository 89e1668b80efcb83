/* One call on the queues, while it has the lock: its task, and the dead letters that it owes. */
#ifndef SQ_OPERATION_H
#define SQ_OPERATION_H

#include "paging/rebalance.h"
#include "queue/queue.h"
#include "state/entries.h"
#include "wal/backpressure.h"

/* See queue/letter_sources.h. */
typedef struct sq_adopted {
    sq_queue *queue; /* with a reference */
    uint64_t rank;
} sq_adopted;

/* A heap, lowest rank first. Its other fields mean something only while `count` is not 0. */
typedef struct sq_adoptions {
    sq_adopted *items;
    size_t count, capacity;
    uint64_t turns;
} sq_adoptions;

typedef struct sq_operation {
    sq_journal_task task;    /* first, so that a call's pointer to it leads here */
    sq_adoptions sources;    /* whose dead letters it is to move before it ends */
    uint64_t letters_before; /* those with lower outbox entries */
    bool cites_the_log;      /* its answer rests on a change that may not be on disk yet */
    bool shows_unconfirmed;  /* so it waits for a commit before it returns */
    bool is_background;      /* so it does not wait for a queue that a paused call holds */
} sq_operation;

static inline sq_operation *sq_operation_of(const sq_call *call)
{
    return (sq_operation *)call->task;
}

/* Whether a failover could still take the message back. */
static inline bool sq_is_unconfirmed(const sq_engine *engine, const sq_item *entry)
{
    return SQ_UNLIKELY(engine->is_leader) && sq_entry_is_durable(entry) &&
           entry->key.minor > sq_confirmed_id(engine->journal->commits);
}

/* Call before reading a message for the caller. */
static inline sq_status sq_note_shown(const sq_engine *engine, const sq_item *entry, sq_call *call)
{
    if (!sq_is_unconfirmed(engine, entry))
        return SQ_OK;
    SQ_TRY(sq_may_wait(call));
    sq_operation_of(call)->shows_unconfirmed = true;
    return SQ_OK;
}

/* The part of a call that is tried again: after a miss, once a paused call has let go of a queue,
 * and after room has been made on the disk. It starts by holding its queues. */
typedef sq_status (*sq_action)(sq_engine *engine, void *arguments, sq_call *call);

SQ_RARE sq_status sq_try_again(sq_engine *engine, sq_action action, void *arguments,
                               sq_status status, sq_call *call);

/* It may drop the lock, and so hold no queue any more. */
static inline sq_status sq_attempt(sq_engine *engine, sq_action action, void *arguments,
                                   sq_call *call)
{
    sq_status status = sq_admit(engine->journal, call);
    if (status != SQ_OK)
        return status;
    status = action(engine, arguments, call);
    return status == SQ_WOULD_BLOCK || status == SQ_DISK_FULL
               ? sq_try_again(engine, action, arguments, status, call)
               : status;
}

/* Between the changes of a long job, lets others use its queues too. It then holds `queue` again,
 * unless that is NULL. */
SQ_RARE sq_status sq_between_steps(sq_engine *engine, sq_queue *queue, sq_call *call);

#endif
