/* Who needs which payload, and so which segment.
 *
 * Most payloads have one owner, whose entry says where they are, and they cost nothing more. One
 * placed on several queues has an item of its own that counts the entries and locates it. Its
 * entries know it by a stable address, so compaction changes only that item. A dead letter's
 * payload and its history are both shared in that way. */
#ifndef SQ_REFERENCES_H
#define SQ_REFERENCES_H

#include "state/state.h"

/* Records a new payload that `references` entries are about to name. `address` is 0
 * unless it is shared. */
sq_status sq_references_add(sq_state *state, sq_extent payload, uint64_t address,
                            uint64_t references, sq_call *call);

/* The address that the entry's payload has, or will have once it is shared. */
static inline uint64_t sq_stable_address(const sq_item *entry)
{
    return entry->flags & SQ_FLAG_SHARED ? entry->entry.address
                                         : SQ_ADDRESSES_BY_ID + entry->key.minor;
}

static inline uint64_t sq_history_of(const sq_item *entry)
{
    return entry->flags & SQ_FLAG_KEYED ? 0 : entry->entry.history;
}

/* Counts `more` entries that are about to name this one's payload. `entry` is a copy, which is
 * changed to name the payload as they will. */
sq_status sq_references_share(sq_state *state, sq_item *entry, uint64_t more, sq_call *call);

/* For an entry that is removed. The first is for a payload that is not shared, and leaves the index
 * alone. */
sq_status sq_references_drop_own(sq_state *state, const sq_item *entry, sq_call *call);
sq_status sq_references_drop(sq_state *state, const sq_item *entry, sq_call *call);
sq_status sq_references_drop_history(sq_state *state, uint64_t address, sq_call *call);

/* Leaves `state->history_cursor` on its item. */
SQ_OUTLINED sq_status sq_references_locate_history(sq_state *state, uint64_t address,
                                                   sq_extent *history, sq_call *call);

/* Leaves `state->shared_cursor` on the item of a shared payload, if there is one. */
sq_status sq_references_get_shared(sq_state *state, uint64_t address, sq_item **shared,
                                   sq_call *call);
SQ_OUTLINED sq_status sq_references_locate_shared(sq_state *state, sq_extent *payload,
                                                  sq_call *call);

/* `entry` is read before the index is, so it may point into a page. */
static inline sq_status sq_references_locate(sq_state *state, const sq_item *entry,
                                             sq_extent *payload, sq_call *call)
{
    *payload = (sq_extent){entry->entry.address, entry->entry.size, entry->entry.checksum};
    return entry->flags & SQ_FLAG_SHARED ? sq_references_locate_shared(state, payload, call)
                                         : SQ_OK;
}

/* Accounts for a payload's move from `*position` to its copy, and updates `*position`. */
sq_status sq_references_move(sq_state *state, uint64_t *position, sq_extent copy, sq_call *call);

/* Whether a shared payload's count can be changed with no page to load or to dirty. */
bool sq_references_are_at_hand(sq_state *state, uint64_t address);

#endif
