/* Memory-only entries: transient messages that have never been written, not even to the index.
 *
 * They lie in a second tree that stays in RAM, under the keys that they would have in the first,
 * so every search of a queue is a merge of the two. Each holds a reference to its payload. */
#ifndef SQ_MEMORY_ONLY_H
#define SQ_MEMORY_ONLY_H

#include "state/state.h"

enum {
    SQ_MEMORY_ONLY_ENTRY_COST = (sizeof(sq_page_buffer) + SQ_NODE_COST) / SQ_LEAF_ITEMS
};

static inline sq_payload *sq_memory_only_body(const sq_item *entry)
{
    sq_payload *body;
    memcpy((void *)&body, &entry->entry.address, sizeof(sq_payload *));
    return body;
}

/* Makes a blank item, which no search of a queue matches. Remove it, or else fill it in as any
 * entry and give it a body. */
sq_status sq_memory_only_open(sq_state *state, sq_key key, sq_item **entry, sq_call *call);
void sq_memory_only_set_body(sq_queue_state *queue, sq_item *entry, sq_payload *body);

/* Takes out the item, if it is there, and releases any body. The counts are the caller's. */
void sq_memory_only_remove(sq_state *state, sq_queue_state *queue, sq_key key, sq_call *call);
void sq_memory_only_drop_generation(sq_state *state, sq_queue_state *queue, uint64_t generation,
                                    sq_call *call);

/* Each looks in both trees. See state/entries.h. */
SQ_OUTLINED sq_status sq_memory_only_find(sq_state *state, const sq_queue_state *queue,
                                          sq_cursor *cursor, const sq_query *query, sq_item **entry,
                                          sq_call *call);
SQ_OUTLINED sq_status sq_memory_only_get(sq_state *state, sq_cursor *cursor, sq_key key,
                                         sq_item **entry, sq_call *call);

static inline uint64_t sq_memory_only_memory(const sq_state *state)
{
    return (sq_max(state->memory_only.tree.nodes.in_use, 1) - 1) *
           (sizeof(sq_page_buffer) + SQ_NODE_COST);
}

/* Frees the nodes that removals have left over, if there are many or `all` is set. */
void sq_memory_only_tidy(sq_state *state, bool all, sq_call *call);
void sq_memory_only_close(sq_state *state);

#endif
