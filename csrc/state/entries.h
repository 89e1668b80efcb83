/* Changes to a queue's entries, which keep its counts and the payloads' references right. */
#ifndef SQ_ENTRIES_H
#define SQ_ENTRIES_H

#include "state/state.h"

/* Makes a blank entry, which the caller fills in and then counts. */
sq_status sq_entry_open(sq_state *state, sq_queue *queue, sq_key key, sq_item **entry,
                        sq_call *call);
void sq_entry_count_in(sq_state *state, sq_queue *queue, const sq_item *entry);

/* Each of these acts on the entry under the cursor. */
void sq_entry_mark(sq_state *state, sq_queue *queue, const sq_cursor *cursor, uint8_t mark);

/* `queue` is NULL for garbage, which no queue counts. */
sq_status sq_entry_remove(sq_state *state, sq_queue *queue, sq_cursor *cursor, sq_call *call);

/* Carries it to the queue's present shelf. */
SQ_OUTLINED sq_status sq_entry_reshelve(sq_state *state, sq_queue *queue, sq_cursor *cursor,
                                        sq_call *call);

/* Loads and claims the pages that removing it will change. */
sq_status sq_entry_claim_removal(sq_state *state, const sq_cursor *cursor, sq_call *call);

static inline bool sq_entry_lasts(const sq_item *entry)
{
    return entry->reopened_mark == SQ_MARK_READY;
}

/* Hands a shelf to the reaper. */
sq_status sq_drop_shelf(sq_state *state, uint64_t shelf, sq_call *call);

/* Removes up to `most` entries of dropped shelves and of transient messages from before this
 * open. Clears `has_garbage` when none are left. */
sq_status sq_reap(sq_state *state, unsigned most, sq_call *call);

#endif
