/* Checks the tries of a store's tables against their rows, with the engine's own code.
 *
 * Each row must be found by the key in its envelope. It is then taken out of its trie, so whatever
 * is left in the end leads nowhere. The state must be on an overlay, and is of no use afterwards.
 */
#ifndef SQ_INSPECT_TRIES_H
#define SQ_INSPECT_TRIES_H

#include "inspect/salvage_index.h"
#include "inspect/source.h"
#include "state/state.h"

static inline sq_query sq_query_tries(void)
{
    return sq_query_between(sq_query_kind(SQ_KIND_KEY_TEXT).from, sq_query_kind(SQ_KIND_EDGE).to,
                            SQ_MARK_ANY);
}

/* `salvage` says which queues are tables. The state's garbage must have been reaped. */
sq_status sq_check_tries(sq_state *state, const sq_salvage_index *salvage, sq_source *source);

#endif
