/* The lanes that have a strategy other than v2, and what the engine keeps for each.
 *
 * A strategy decides which messages stay in RAM, through the table in spillq_paging.h. v1 and lazy
 * (paging/v1_state.h), v2 and trickle use that table just as a plug-in does. The rest of this
 * folder is the engine's side of it. A hook may pause, so it runs only for a queue that its call
 * holds. */
#ifndef SQ_PAGING_H
#define SQ_PAGING_H

#include "state/residents.h"
#include "wal/pause.h"

/* See paging/controller.h. */
typedef struct sq_control_state {
    uint64_t readied, fetched, dropped, settled; /* since the rates were refreshed */
    int64_t refreshed_at, report_at, active_at;
    double reported, received; /* durations */
    bool active, idle, pinned;
} sq_control_state;

typedef struct sq_paged sq_paged;
struct sq_paged {
    sq_residents residents;      /* first, so that a lane's pointer to them leads here */
    const sq_strategy *strategy; /* v2 once it has been dismissed */
    /* Each lane of v1 has a state. A plug-in has one for the queue, which the plain lane closes. */
    void (*close)(void *state);
    void *state;
    sq_v1_settings v1;         /* for the lanes to come */
    size_t place;              /* in the table of lanes */
    sq_paged *previous, *next; /* in the ring of those that hold memory, or NULL */
    sq_control_state control;
    /* Only for a plug-in, which is called later, and without the lock: */
    bool is_plugin, due, detached;
    bool urgent, wants_settling;
    uint32_t batch;
    sq_activity pending;
    sq_paged *next_due;
    char *error; /* of the plain lane: why it was dismissed, or NULL */
};

typedef struct sq_paging {
    sq_lock *lock;
    sq_state *state;
    sq_journal *journal;
    const sq_clock *clock;
    uint64_t memory_budget;
    sq_paged **lanes;
    size_t lane_count, capacity;
    sq_paged *hand; /* in a ring of those that hold memory; it points at the next to shed */
    size_t ring_size;
    uint64_t stuck_at;   /* shedding could not get below this */
    uint64_t room;       /* for the stages, when the budget was last enforced */
    uint64_t high_water; /* since memory was last returned to the system */
    sq_paged *due;       /* plug-ins that wait to be called, in a list */
    bool consulting;     /* some thread is calling them */
    int64_t monitor_at;
    double desired_duration;
} sq_paging;

/* A lane has none under v2, or if there was no memory for one. */
static inline sq_paged *sq_paged_in(const sq_lane *lane)
{
    return (sq_paged *)lane->residents;
}

static inline sq_paged *sq_paged_of(const sq_queue_state *queue)
{
    return sq_paged_in(&queue->lanes.plain);
}

static inline void sq_plugin_make_due(sq_paging *paging, sq_paged *paged)
{
    if (paged->due)
        return;
    paged->due = true;
    paged->next_due = paging->due;
    paging->due = paged;
}

#endif
