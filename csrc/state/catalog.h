/* The index's record of queues, lanes, segments, definitions and declarations.
 * The figures for queues and segments change in memory, and are saved for a checkpoint. */
#ifndef SQ_CATALOG_H
#define SQ_CATALOG_H

#include "state/state.h"

/* `position` is the checkpoint's. */
sq_status sq_catalog_load(sq_state *state, uint64_t position, sq_call *call);
sq_status sq_catalog_save(sq_state *state, sq_call *call);

/* Each is an upper estimate of the pages that saving will dirty: for so many queues, and for all
 * that is unsaved. */
static inline uint64_t sq_catalog_pages_for(const sq_queue_table *queues, uint64_t unsaved)
{
    const uint64_t per_page = SQ_LEAF_ITEMS - 3; /* which leaves some over for the branches */
    return sq_min(unsaved, sq_min(queues->count / 16, queues->record_room / per_page + 1));
}

static inline uint64_t sq_catalog_unsaved_pages(const sq_state *state)
{
    return sq_catalog_pages_for(&state->queues, state->queues.unsaved_count) +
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
