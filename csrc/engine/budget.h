/* The memory budget, as it binds the stages of all queues together.
 *
 * They may have whatever the index and the read-ahead windows have not taken. Past that, the queues
 * that hold the most are made to shed, whatever their strategies or targets say. */
#ifndef SQ_BUDGET_H
#define SQ_BUDGET_H

#include "engine/paged.h"

static inline uint64_t sq_memory_in_stages(const sq_store *store)
{
    const sq_state *state = &store->state;
    return state->reader.shared.pinned_bytes + state->resident_list_bytes +
           sq_memory_only_memory(state);
}

static inline uint64_t sq_memory_for_reading(const sq_store *store)
{
    return store->state.tree.nodes.count * sizeof(sq_node) + store->state.reader.window_bytes;
}

static inline uint64_t sq_memory_in_all(const sq_store *store)
{
    return sq_memory_for_reading(store) + sq_memory_in_stages(store) +
           store->state.reader.shared.bytes;
}

static inline uint64_t sq_room_for_stages(const sq_store *store)
{
    uint64_t budget = store->config.memory_budget;
    return budget - sq_min(budget, sq_memory_for_reading(store));
}

/* Call when the queue may have gained weight. It also brings its view's figures up to date. */
void sq_budget_note(sq_store *store, sq_paged *paged);
void sq_budget_forget(sq_store *store, sq_paged *paged);

/* Whether it holds about its share of what all hold, or more. */
bool sq_budget_is_heavy(const sq_store *store, const sq_paged *paged);

/* A queue with less than its share may go a little past the limit, for others to shed. */
bool sq_budget_may_load(const sq_store *store, const sq_paged *paged, uint64_t size);

/* Sheds until `bytes` more fit, and says whether they do. */
bool sq_budget_make_room(sq_store *store, uint64_t bytes, sq_call *call);
void sq_budget_enforce(sq_store *store, sq_call *call);

/* Sends the queue's newest messages to the disk until `bytes` are freed, or none are left. */
sq_status sq_evict(sq_store *store, sq_paged *paged, uint64_t bytes, sq_call *call);

/* If the stages have shrunk by much, has the process shrink too. Drops the lock meanwhile. */
void sq_budget_return_memory(sq_store *store, sq_call *call);

#endif
