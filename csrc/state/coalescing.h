/* Finds the waiting message that has a key, through an item in the index.
 *
 * The item has a slot that is made from the key's digest and the queue, and goes with its message.
 * A slot has only 64 bits, so a publisher can find two keys that share one. An item that finds the
 * slot's home taken goes to the slot's overflow, which is searched only while the store has any. */
#ifndef SQ_COALESCING_H
#define SQ_COALESCING_H

#include "state/records.h"
#include "state/state.h"

enum {
    SQ_MARKS_WAITING = SQ_MARK_READY | SQ_MARK_DELAYED | SQ_MARK_DAMAGED
};

uint64_t sq_key_slot(uint64_t queue, const sq_digest *digest);

static inline bool sq_is_key(const sq_key_value *key, uint64_t queue, const sq_digest *digest)
{
    return key->queue == queue && memcmp(&key->digest, digest, sizeof *digest) == 0;
}

static inline sq_query sq_query_overflow(uint64_t slot)
{
    sq_key first = sq_key_of(SQ_KIND_KEY, 1 + (slot >> 32), slot << 32);
    return sq_query_between(first, (sq_key){first.major, first.minor | UINT32_MAX}, SQ_MARK_PLAIN);
}

/* Of the key item that lies there, at home or not. */
static inline uint64_t sq_slot_at(sq_key place)
{
    uint64_t owner = sq_owner_of(place);
    return owner == 0 ? place.minor : (owner - 1) << 32 | place.minor >> 32;
}

/* The key item that names this keyed entry, or NULL. */
sq_status sq_key_naming(sq_state *state, const sq_item *entry, sq_item **item, sq_call *call);

/* The latest entry with that key, or NULL; for the second, only if it is waiting. Each leaves the
 * queue's cursor on it. */
sq_status sq_key_holder(sq_state *state, sq_queue_state *queue, const sq_digest *digest,
                        sq_item **entry, sq_call *call);
sq_status sq_keyed_entry(sq_state *state, sq_queue_state *queue, const sq_digest *digest,
                         sq_item **entry, sq_call *call);

/* Loads and claims the pages that giving this key to a message will change. */
sq_status sq_key_claim_giving(sq_state *state, const sq_queue_state *queue, const sq_digest *digest,
                              sq_call *call);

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
