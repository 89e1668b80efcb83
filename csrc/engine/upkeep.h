/* The background work, as a function that does one bounded step of it. */
#ifndef SQ_UPKEEP_H
#define SQ_UPKEEP_H

#include "engine/store.h"

/* Checkpoints, reaps, repacks or shrinks, as sq_store_step says. It may drop the lock. */
sq_status sq_upkeep_step(sq_store *store, bool idle, bool *worked, sq_call *call);

#define SQ_TICK (500 * SQ_MILLISECOND)

/* What is done by the clock. It may drop the lock. */
void sq_tick(sq_store *store, sq_call *call);

/* The part of that which falls to a sweep, under a manual clock or without threads. */
void sq_tick_for_caller(sq_store *store, sq_call *call);

#endif
