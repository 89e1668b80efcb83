/* What a store does of its own accord within a call, step by step.
 *
 * A disk in trouble can cut that work short anywhere, so the model cannot foretell it. It is told
 * of each step instead, and judges whether the rules allow it. The library is linked with
 * sq_journal_log and sq_entry_mark wrapped for this. */
#ifndef SIM_TRACE_H
#define SIM_TRACE_H

#include "disk.h"

typedef enum sim_event_kind {
    SIM_REMOVED,
    SIM_DOOMED,
    SIM_DELIVERED, /* but not by the express path */
    SIM_WOKEN,
    SIM_RETURNED,
    SIM_SET_ASIDE,
} sim_event_kind;

typedef struct sim_event {
    uint64_t step;    /* the events of one frame share this */
    uint64_t next_id; /* of the store, at the time */
    uint64_t queue, first, count;
    uint32_t kind, reason;
} sim_event;

typedef struct sim_trace {
    const sq_store *store; /* no other is traced */
    sim_event *events;
    size_t count, capacity;
    uint64_t general_changes; /* ever made, as against those of the fast path */
    uint64_t look_ups;        /* ever made in an index, of a key that was not under the cursor */
} sim_trace;

extern sim_trace sim_traced;

/* These work on a store that has failed. */
uint64_t sim_next_id(const sq_store *store);
uint64_t sim_log_tail(const sq_store *store);
bool sim_has_failed(const sq_store *store);
bool sim_routing_is_behind(const sq_store *store);

#endif
