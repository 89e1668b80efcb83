/* The index's record of queues, lanes, segments, definitions and declarations.
 * The figures for queues and segments change in memory, and are saved for a checkpoint. */
#ifndef SQ_CATALOG_H
#define SQ_CATALOG_H

#include "state/state.h"

/* `position` is the checkpoint's. */
sq_status sq_catalog_load(sq_state *state, uint64_t position, sq_call *call);
sq_status sq_catalog_save(sq_state *state, sq_call *call);

/* A generous estimate of the pages that saving will dirty. */
static inline uint64_t sq_catalog_unsaved_pages(const sq_state *state)
{
    return sq_min(state->queues.unsaved_count, state->queues.count / 16) +
           (state->log.segments.count + state->queues.lane_count) / 16;
}

sq_status sq_catalog_remove(sq_state *state, sq_key key, sq_call *call);

/* Each is for all of an owner's items of one kind. Claiming loads their pages too. */
sq_status sq_catalog_remove_all(sq_state *state, sq_kind kind, uint64_t owner, sq_call *call);
sq_status sq_catalog_claim_all(sq_state *state, sq_kind kind, uint64_t owner, sq_call *call);

/* A definition or a declaration, which lies in chunks. An empty one is the same as none. */
sq_status sq_catalog_write(sq_state *state, sq_kind kind, uint64_t owner, sq_bytes text,
                           sq_call *call);
sq_status sq_catalog_read(sq_state *state, sq_kind kind, uint64_t owner, sq_payload **text,
                          sq_call *call);

#endif
