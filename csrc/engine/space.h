/* Disk space. A change is logged only once its frame and its index pages have room.
 *
 * Whatever adds to the store must also leave a spare segment and some free pages. Those are the
 * reserve on which a full disk is drained. Dying messages are drained by moving them, which adds.
 * So where there may be any, all else leaves a second spare, and moves get half of those pages. */
#ifndef SQ_SPACE_H
#define SQ_SPACE_H

#include "engine/store.h"
#include "state/catalog.h"

enum {
    SQ_SLACK_PAGES = 24 /* for splits up the tree, merges, and the catalog */
};

/* The free pages that the next checkpoint needs, with the changes that have been claimed. */
static inline uint64_t sq_pages_needed(const sq_store *store)
{
    const sq_tree *tree = &store->state.tree;
    return tree->nodes.dirty + tree->claimed + sq_catalog_unsaved_pages(&store->state) +
           sq_pages_for_map(&tree->nodes.pages) + SQ_SLACK_PAGES;
}

static inline uint64_t sq_pages_in_reserve(const sq_store *store)
{
    const sq_nodes *nodes = &store->state.tree.nodes;
    return 32 + sq_min(256, store->config.segment_size / SQ_PAGE_SIZE / 8) +
           (nodes->pages.live_count + nodes->dirty) / 32;
}

static inline sq_status sq_ensure_pages(sq_store *store, uint64_t wanted, sq_call *call)
{
    sq_pages *pages = &store->state.tree.nodes.pages;
    return pages->free_count >= wanted ? SQ_OK : sq_pages_grow(pages, wanted, call);
}

/* Whether a batch may claim one more entry. On a full disk this cuts it down to what fits. */
static inline bool sq_has_room_to_claim(sq_store *store, sq_call *call)
{
    return sq_ensure_pages(store, sq_pages_needed(store) + SQ_MAX_LEVEL, call) == SQ_OK;
}

uint64_t sq_disk_bytes(const sq_store *store);

/* Applies `disk_limit` and `min_free_disk` to a frame and a number of free pages. */
SQ_OUTLINED sq_status sq_check_disk_limits(sq_store *store, const sq_draft *draft, uint64_t pages,
                                           bool adds, sq_call *call);

/* Makes sure that both spares will be left after the frame, which may be NULL. */
SQ_OUTLINED sq_status sq_keep_spare_for_moves(sq_store *store, const sq_draft *draft,
                                              sq_call *call);

/* Frees what can be freed at once, but keeps the index's free pages. Drops the lock meanwhile. */
sq_status sq_free_dead_space(sq_store *store, sq_call *call);

/* The same, and then gives the free pages beyond the reserve back to the disk. */
sq_status sq_make_room(sq_store *store, sq_call *call);

/* Removes some garbage, within the free pages. It may drop the lock. */
sq_status sq_reap_some(sq_store *store, sq_call *call);

#endif
