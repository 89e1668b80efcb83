/* Finds the root of a store that may be damaged, and reports each bad copy. It keeps no state. */
#ifndef SQ_INSPECT_ROOTS_H
#define SQ_INSPECT_ROOTS_H

#include "index/root.h"
#include "inspect/source.h"

/* If neither copy is whole, `root` is all zeros but for the store's id, which salts the log's
 * checksums and is then taken from the head of a segment. */
sq_status sq_find_root(sq_source *source, sq_root *root, bool *found);

#endif
