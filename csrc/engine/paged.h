/* A lane of a queue that has a strategy other than v2, and the engine's side of the strategy's
 * table. */
#ifndef SQ_PAGED_H
#define SQ_PAGED_H

#include "engine/store.h"
#include "state/residents.h"

/* See engine/controller.h. */
typedef struct sq_control_state {
    uint64_t readied, fetched, dropped, settled; /* since the rates were refreshed */
    int64_t refreshed_at, report_at, active_at;
    double reported, received; /* durations */
    bool active, idle, pinned;
} sq_control_state;

struct sq_paged {
    sq_residents residents;      /* first, so that a lane's pointer to them leads here */
    const sq_strategy *strategy; /* v2 once it has been dismissed */
    /* Each lane of v1 has a state. A plug-in has one for the queue, which the plain lane closes. */
    void (*close)(void *state);
    void *state;
    sq_v1_settings v1;         /* for the lanes to come */
    size_t place;              /* in `store->paging.queues` */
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

/* A lane has none under v2, or if there was no memory for one. */
static inline sq_paged *sq_paged_in(const sq_lane *lane)
{
    return (sq_paged *)lane->residents;
}

static inline sq_paged *sq_paged_of(const sq_queue *queue)
{
    return sq_paged_in(&queue->lanes.plain);
}

static inline uint64_t sq_page_ins(const sq_queue *queue)
{
    const sq_queue_runtime *runtime = &queue->runtime;
    return runtime->delivered + runtime->undelivered - runtime->ram_hits + runtime->bodies_loaded;
}

/* What a hook is given while it runs. */
typedef struct sq_visit {
    sq_pager pager; /* first, for the same reason */
    sq_store *store;
    sq_paged *paged;
    sq_call *call;
    sq_status failure; /* of the first move that failed, described in `call` */
} sq_visit;

/* For a hook that runs under the lock. */
sq_visit sq_visit_begin(sq_store *store, sq_paged *paged, sq_call *call);

/* Takes what a hook returned, and dismisses the strategy from every lane if that is an error. */
void sq_visit_end(sq_paged *paged, const char *error);

#endif
