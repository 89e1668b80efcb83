/* The memory budget, as it binds the stages of all queues together.
 *
 * They may have whatever the index and the read-ahead windows have not taken. */
#ifndef SQ_BUDGET_H
#define SQ_BUDGET_H

#include "paging/paging.h"

static inline uint64_t sq_memory_in_stages(const sq_paging *paging)
{
    const sq_state *state = paging->state;
    return state->reader.shared.pinned_bytes + state->resident_list_bytes +
           sq_memory_only_memory(state);
}

static inline uint64_t sq_memory_for_reading(const sq_paging *paging)
{
    return sq_nodes_memory(&paging->state->tree.nodes) + paging->state->reader.window_bytes;
}

static inline uint64_t sq_memory_in_all(const sq_paging *paging)
{
    return sq_memory_for_reading(paging) + sq_memory_in_stages(paging) +
           paging->state->reader.shared.bytes + paging->state->reader.sieve.size;
}

static inline uint64_t sq_room_for_stages(const sq_paging *paging)
{
    uint64_t budget = paging->memory_budget;
    return budget - sq_min(budget, sq_memory_for_reading(paging));
}

/* Call when the queue may have gained weight. It also brings its view's figures up to date. */
void sq_budget_note(sq_paging *paging, sq_paged *paged);
void sq_budget_forget(sq_paging *paging, sq_paged *paged);

/* Of the lanes that hold memory. */
uint64_t sq_mean_weight(const sq_paging *paging);

/* Whether it holds about its share of what all hold, or more. */
bool sq_budget_is_heavy(const sq_paging *paging, const sq_paged *paged);

/* A queue with less than its share may go a little past the limit, for others to shed. */
bool sq_budget_may_load(const sq_paging *paging, const sq_paged *paged, uint64_t size);

/* If the stages have shrunk by much, has the process shrink too. Drops the lock meanwhile. */
void sq_budget_return_memory(sq_paging *paging, sq_call *call);

#endif
