/* Freeing sparse segments, by copying what is live in them to the end of the log.
 *
 * The sparsest goes first, and only while the log as a whole is too large. Each frees at least a
 * quarter of its size, so the bytes rewritten stay in proportion to the bytes removed. */
#ifndef SQ_REPACK_H
#define SQ_REPACK_H

#include "engine/store.h"

/* Whether the segments that start before `before` waste too much. */
bool sq_repack_is_due(const sq_store *store, bool idle, uint64_t before);

/* One bounded step, if a repack is in progress or called for. `idle` sets a tighter bound. */
sq_status sq_repack_some(sq_store *store, bool idle, bool *worked, sq_call *call);
void sq_repack_stop(sq_store *store);

#endif
