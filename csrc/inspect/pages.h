/* Walks the index page by page, going on past those that are damaged.
 *
 * A page is read at most once, and its items are used only if its parent vouches for it. The walk
 * keeps nothing once it returns. */
#ifndef SQ_INSPECT_PAGES_H
#define SQ_INSPECT_PAGES_H

#include "index/root.h"
#include "inspect/holes.h"

typedef struct sq_item_visitor {
    sq_status (*visit)(void *context, const sq_item *item);
    void *context;
    sq_key until;
} sq_item_visitor;

/* Visits the items below `until` in order, and adds a hole for each damaged page. A walk of the
 * whole index checks the map of free pages too. */
sq_status sq_walk_pages(sq_source *source, const sq_root *root, sq_holes *holes,
                        sq_item_visitor visitor);

#endif
