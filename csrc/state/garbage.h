/* Removing what no queue needs any more: the entries of dropped generations, transient messages
 * from before this open, keys whose windows have ended or whose queues are gone, and the outbox
 * entries of queues that have no dying message. Nothing is logged, since a replay would find the
 * same garbage. */
#ifndef SQ_GARBAGE_H
#define SQ_GARBAGE_H

#include "state/state.h"

/* Removes up to `most` items. Clears `has_garbage` when none are left. No frame may be in
 * progress, since a purge carries entries over from a generation that it has already dropped. */
sq_status sq_reap(sq_state *state, unsigned most, sq_call *call);

/* The same, but it stops at an entry that would take the pages it has changed past `pages`, and
 * leaves that entry's claimed. */
sq_status sq_reap_within(sq_state *state, unsigned most, uint64_t pages, sq_call *call);

#endif
