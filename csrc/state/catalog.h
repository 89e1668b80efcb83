/* The index's record of queues, segments and definitions.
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
           state->log.segments.count / 16;
}

sq_status sq_catalog_remove(sq_state *state, sq_key key, sq_call *call);

/* An empty definition is the same as none. */
sq_status sq_catalog_define(sq_state *state, uint64_t owner, sq_bytes definition, sq_call *call);
sq_status sq_catalog_definition(sq_state *state, uint64_t owner, sq_payload **definition,
                                sq_call *call);

/* Loads and claims the pages that replacing it will change. */
sq_status sq_catalog_claim_definition(sq_state *state, uint64_t owner, sq_call *call);

#endif
