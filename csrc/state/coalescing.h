/* Finds the waiting message that has a key, through an item in the index.
 *
 * The item lies at a slot that is made from the key's digest and the queue, and goes with its
 * message. If two keys ever shared a slot, the earlier message would merely not be replaced. */
#ifndef SQ_COALESCING_H
#define SQ_COALESCING_H

#include "state/records.h"
#include "state/state.h"

enum {
    SQ_MARKS_WAITING = SQ_MARK_READY | SQ_MARK_DELAYED | SQ_MARK_DAMAGED
};

uint64_t sq_key_slot(uint64_t queue, const sq_digest *digest);

/* The latest entry with that key, or NULL; for the second, only if it is waiting. Each leaves the
 * queue's cursor on it. */
sq_status sq_key_holder(sq_state *state, sq_queue_state *queue, const sq_digest *digest,
                        sq_item **entry, sq_call *call);
sq_status sq_keyed_entry(sq_state *state, sq_queue_state *queue, const sq_digest *digest,
                         sq_item **entry, sq_call *call);

/* Loads and claims the page that giving a key this slot will change. */
sq_status sq_key_claim_slot(sq_state *state, uint64_t slot, sq_call *call);

/* A KEY record. If its message is not there, having been transient or superseded, the key is still
 * taken from the message that had it. */
sq_status sq_key_give(sq_state *state, sq_queue_state *queue, sq_run message,
                      const sq_digest *digest, sq_call *call);

/* A LIST record. */
sq_status sq_key_list(sq_state *state, sq_queue_state *queue, sq_run row, sq_bytes text,
                      sq_call *call);

/* For a copy of a keyed entry that is about to be removed, and one that has been. */
SQ_OUTLINED sq_status sq_key_claim(sq_state *state, const sq_item *entry, sq_call *call);
SQ_OUTLINED sq_status sq_key_forget(sq_state *state, const sq_item *entry, sq_call *call);

#endif
