/* Bringing a store of format 1 to format 2, which is all that the rest of the core knows.
 *
 * The log is the same in both, and only the keys of the outbox differ. They are changed in the tree
 * in memory, before the log is replayed. The open's first checkpoint then writes them, with a root
 * of version 2. Pages are copied on write, so a crash before that leaves the old store as it was.
 */
#ifndef SQ_MIGRATION_H
#define SQ_MIGRATION_H

#include "state/state.h"

sq_status sq_migrate(sq_state *state, const sq_root *root, sq_call *call);

#endif
