/* Changes to a queue's entries, which keep its counts and the payloads' references right. */
#ifndef SQ_ENTRIES_H
#define SQ_ENTRIES_H

#include "state/memory_only.h"

/* As sq_tree_find and sq_tree_get, but among the queue's memory-only entries too. The functions
 * below take what they found, with the cursor that they were given. */
static inline sq_status sq_entry_find(sq_state *state, const sq_queue_state *queue,
                                      sq_cursor *cursor, const sq_query *query, sq_item **entry,
                                      sq_call *call)
{
    return queue->memory_only > 0 ? sq_memory_only_find(state, queue, cursor, query, entry, call)
                                  : sq_tree_find(&state->tree, cursor, query, entry, call);
}

static inline sq_status sq_entry_get(sq_state *state, const sq_queue_state *queue,
                                     sq_cursor *cursor, sq_key key, sq_item **entry, sq_call *call)
{
    return queue->memory_only > 0 ? sq_memory_only_get(state, cursor, key, entry, call)
                                  : sq_tree_get(&state->tree, cursor, key, entry, call);
}

/* Finds the next match, and moves the query past it. */
static inline sq_status sq_entry_next(sq_state *state, const sq_queue_state *queue,
                                      sq_cursor *cursor, sq_query *query, sq_item **entry,
                                      sq_call *call)
{
    SQ_TRY(sq_entry_find(state, queue, cursor, query, entry, call));
    if (*entry)
        sq_query_pass(query, (*entry)->key);
    return SQ_OK;
}

static inline sq_status sq_miscounted_queue(sq_call *call)
{
    return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "a queue has fewer entries than it counts");
}

/* As sq_tree_earliest. */
sq_status sq_entries_earliest(sq_state *state, const sq_queue_state *queue, const sq_query *query,
                              int64_t *due_time, sq_call *call);

/* As it was published, but within 0 to 255 unless its queue is wide. */
static inline int32_t sq_priority_of(const sq_item *entry)
{
    return entry->key.major >= SQ_WIDE_ENTRY ? sq_lane_of(entry->key) : entry->priority;
}

static inline sq_receipt sq_receipt_of(const sq_item *entry)
{
    return (sq_receipt){entry->key.minor, entry->entry.deliveries, sq_lane_of(entry->key)};
}

/* A history or a key. */
static inline bool sq_has_attachment(const sq_item *entry)
{
    return entry->entry.history != 0 || (entry->flags & SQ_FLAG_KEYED);
}

/* Whether it is in the index, and no other item there has to go when it does. */
static inline bool sq_stands_alone(const sq_item *entry)
{
    return ((entry->flags & ~(unsigned)SQ_FLAG_PERSISTENT) | entry->entry.history) == 0;
}

/* Makes a blank entry, which the caller fills in and then counts. */
sq_status sq_entry_open(sq_state *state, sq_lane *lane, sq_key key, sq_item **entry, sq_call *call);
void sq_entry_count_in(sq_state *state, sq_queue_state *queue, sq_lane *lane, const sq_item *entry);

/* Call on changing it. */
void sq_entry_touch(sq_state *state, const sq_cursor *cursor, const sq_item *entry);

/* A reopen forgets the first, and keeps the second. */
void sq_entry_mark(sq_state *state, sq_queue_state *queue, const sq_cursor *cursor, sq_item *entry,
                   uint8_t mark);
SQ_OUTLINED void sq_entry_mark_for_good(sq_state *state, sq_queue_state *queue,
                                        const sq_cursor *cursor, sq_item *entry, uint8_t mark);

/* `queue` is NULL for garbage, which no queue counts. */
sq_status sq_entry_remove(sq_state *state, sq_queue_state *queue, sq_cursor *cursor,
                          const sq_item *entry, sq_call *call);

/* The same for so many that stand alone, side by side from the cursor on. */
sq_status sq_entries_remove(sq_state *state, sq_queue_state *queue, sq_cursor *cursor,
                            unsigned count, sq_call *call);

/* Carries it to the queue's present generation. */
SQ_OUTLINED sq_status sq_entry_carry_over(sq_state *state, sq_queue_state *queue, sq_cursor *cursor,
                                          const sq_item *entry, sq_call *call);

/* Claims the page that changing it will change. */
static inline void sq_entry_claim(sq_state *state, const sq_cursor *cursor, const sq_item *entry)
{
    if (!sq_is_memory_only(entry))
        sq_tree_claim(&state->tree, cursor);
}

/* Loads and claims the pages that removing it will change. */
sq_status sq_entry_claim_removal(sq_state *state, const sq_cursor *cursor, const sq_item *entry,
                                 sq_call *call);

static inline bool sq_entry_is_durable(const sq_item *entry)
{
    return entry->reopened_mark != SQ_MARK_GHOST;
}

/* Hands a generation to the reaper. */
sq_status sq_drop_generation(sq_state *state, uint64_t generation, sq_call *call);

#endif
