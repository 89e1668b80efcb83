/* The index of a direct exchange: its bindings by their keys.
 *
 * It owns an item for each key that has a binding, and does not own the bindings. */
#ifndef SQ_ROUTING_DIRECT_H
#define SQ_ROUTING_DIRECT_H

#include "routing/traversal.h"

typedef struct sq_direct_index {
    sq_hash_table keys;
} sq_direct_index;

void sq_direct_init(sq_direct_index *index, const sq_hash_seed *seed);

/* Returns false, changing nothing, if memory runs out. */
bool sq_direct_add(sq_direct_index *index, sq_binding *binding);
void sq_direct_remove(sq_direct_index *index, sq_binding *binding);

void sq_direct_match(const sq_direct_index *index, sq_traversal *traversal);

#endif
