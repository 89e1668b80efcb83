/* The background work, as functions that each do one bounded step of it. They run in an operation
 * (queue/perform.h), on the maintenance thread or for a caller, and may drop the lock. */
#ifndef SQ_MAINTENANCE_H
#define SQ_MAINTENANCE_H

#include "queue/queue.h"
#include "store/compaction.h"

#define SQ_TICK (500 * SQ_MILLISECOND)

typedef struct sq_maintenance {
    sq_engine *engine;
    sq_compactor compactor;
    sq_key vacate_from;
    bool vacating, running;
    bool has_thread;
    bool is_still;       /* for long enough that the thread may shrink the log's files */
    unsigned steps_owed; /* to reaping and compaction, before the next checkpoint */
    int64_t tick_at;     /* where ticks fall to callers */
    int64_t skew;        /* of the clock at the last tick; a root must come to record it */
    char error[sizeof((sq_call){0}).message];
} sq_maintenance;

/* Checkpoints, reaps, compacts or shrinks, as sq_store_step says. */
sq_status sq_maintenance_step(sq_maintenance *maintenance, bool idle, bool *worked, sq_call *call);

/* If a store holds little and takes much, runs the steps that give the rest back. They are few.
 * It reports only SQ_FAILED, since the store works as well without. */
sq_status sq_make_small(sq_maintenance *maintenance, sq_call *call);

/* What is done by the clock. */
void sq_tick(sq_maintenance *maintenance, sq_call *call);

/* The part of that which falls to a sweep, under a manual clock or without threads. */
void sq_tick_for_caller(sq_maintenance *maintenance, sq_call *call);

#endif
