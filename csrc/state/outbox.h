/* The order in which messages were doomed, so that they are dead-lettered in it after a crash too.
 *
 * An outbox entry is only a pointer. Nothing removes it along with its messages: whoever reads the
 * line discards those that lead nowhere. */
#ifndef SQ_OUTBOX_H
#define SQ_OUTBOX_H

#include "state/records.h"
#include "state/state.h"

SQ_OUTLINED sq_status sq_outbox_add(sq_state *state, const sq_queue *queue, sq_run run,
                                    sq_call *call);

/* The first of those from an earlier open, or with a number below `until`; or NULL. It leaves
 * `first_outbox_entry` and `outbox_cursor` on it. */
sq_status sq_outbox_first(sq_state *state, uint64_t until, sq_item **outbox_entry, sq_call *call);

/* The first of its messages that is still dying, under the queue's cursor; or NULL. */
sq_status sq_outbox_entry_follow(sq_state *state, sq_outbox_entry_value outbox_entry,
                                 sq_queue **queue, sq_item **entry, sq_call *call);

/* How many of this open's have yet to be dealt with. */
uint64_t sq_outbox_waiting(const sq_state *state);

/* Passes over the first, which then waits for the next open. */
static inline void sq_outbox_skip(sq_state *state)
{
    state->first_outbox_entry = sq_key_after(state->first_outbox_entry);
}

sq_status sq_outbox_discard(sq_state *state, sq_call *call);

#endif
