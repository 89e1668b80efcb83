/* The pages of the tree that are in memory.
 *
 * A node's parent is in memory too. A `dirty` node has no page on disk, and its parent is dirty.
 * A `stale` node is dirty, the summary in its slot is out of date, and its parent is stale. So a
 * change to a leaf that has just changed costs nothing above it.
 *
 * Nodes are recycled rather than freed, so a cursor may outlive its leaf. */
#ifndef SQ_NODES_H
#define SQ_NODES_H

#include "index/items.h"
#include "index/pages.h"

typedef struct sq_node sq_node;
struct sq_node {
    sq_key low, high; /* keys in [low, high) belong in this leaf; zeros if that is not known */
    sq_node *parent;  /* or the next free node */
    uint32_t claim;
    uint16_t first;    /* where a leaf's items start, so that taking the first moves nothing */
    uint16_t index;    /* of its slot in the parent */
    uint16_t resident; /* children in memory */
    bool in_use, dirty, stale;
    bool used;    /* since the eviction hand last passed */
    bool thin;    /* waiting to be merged */
    bool writing; /* its page is not on disk yet */
    sq_page page;
    sq_node *children[SQ_BRANCH_SLOTS];
};

typedef struct sq_nodes {
    sq_pages pages;
    sq_node *root;
    sq_slot root_slot;
    uint32_t epoch;
    bool is_scratch; /* this process wrote every page, with items that a store may not have */
    sq_node **all;
    size_t count, capacity, hand;
    size_t in_use, limit;
    sq_node *free;
    uint64_t dirty;
    size_t writing; /* how many are in a batch that is on its way to the file */
} sq_nodes;

enum {
    SQ_BATCH_PAGES = 256, /* in the last batch of a checkpoint, which takes all that is dirty */
    SQ_EARLY_BATCH_PAGES = 64,
    SQ_CACHE_OVERRUN = 64, /* nodes past the limit; more means that evictions are failing */
};

/* Copies of sealed pages, to be written while the tree goes on changing. */
typedef struct sq_batch {
    size_t count;
    sq_node *nodes[SQ_BATCH_PAGES];
    sq_page_link links[SQ_BATCH_PAGES];
    sq_page images[SQ_BATCH_PAGES];
} sq_batch;

static inline bool sq_is_leaf(const sq_node *node)
{
    return node->page.level == 0;
}

static inline sq_item *sq_items(sq_node *leaf)
{
    return leaf->page.items + leaf->first;
}

static inline sq_slot *sq_slot_of(sq_nodes *nodes, const sq_node *node)
{
    return node->parent ? &node->parent->page.slots[node->index] : &nodes->root_slot;
}

/* Close them even after an error. */
sq_status sq_nodes_open(sq_nodes *nodes, sq_disk *disk, const sq_root *root, uint32_t epoch,
                        uint64_t budget, sq_call *call);
void sq_nodes_close(sq_nodes *nodes);

/* For a tree that has no file: it is never written, and nothing is evicted. */
sq_status sq_nodes_open_in_memory(sq_nodes *nodes, sq_call *call);

/* The caller must first forget every cursor and thin leaf. It may pause. */
void sq_nodes_free_unused(sq_nodes *nodes, sq_call *call);

/* Evicts down to the limit. Only this evicts, so a walk of the tree needs to pin nothing.
 *
 * While a batch is being written, any other write to the file would wait behind it. Dirty nodes
 * then stay, until the cache has overrun its limit. */
sq_status sq_nodes_trim(sq_nodes *nodes, sq_call *call);

/* After this, `count` calls of sq_node_new cannot fail. A new node is empty and stale. */
sq_status sq_nodes_reserve(sq_nodes *nodes, size_t count, sq_call *call);
sq_node *sq_node_new(sq_nodes *nodes, unsigned level);

/* For a dirty node that the caller has taken out of the tree. */
void sq_node_discard(sq_nodes *nodes, sq_node *node);

sq_status sq_node_load(sq_nodes *nodes, sq_node *parent, unsigned index, sq_call *call);

static inline sq_status sq_node_child(sq_nodes *nodes, sq_node *parent, unsigned index,
                                      sq_node **child, sq_call *call)
{
    if (!parent->children[index])
        SQ_TRY(sq_node_load(nodes, parent, index, call));
    *child = parent->children[index];
    (*child)->used = true;
    return SQ_OK;
}

/* The keys that belong under a node. */
void sq_node_bounds(const sq_node *node, sq_key *low, sq_key *high);

SQ_OUTLINED void sq_node_make_stale(sq_nodes *nodes, sq_node *node);

/* Call on changing a node. */
static inline void sq_node_touch(sq_nodes *nodes, sq_node *node)
{
    if (!node->stale)
        sq_node_make_stale(nodes, node);
}

/* Brings the summary in the node's slot up to date. */
void sq_node_refresh(sq_nodes *nodes, sq_node *node);

/* Moves a leaf's items to the start of its page. */
void sq_node_pack(sq_node *leaf);

/* Seals some dirty nodes, children first, or all if they fit into the batch. They stay in memory
 * until sq_nodes_unstage, which makes them dirty again if the batch was not written. */
sq_status sq_nodes_stage(sq_nodes *nodes, sq_batch *batch, sq_call *call);
void sq_nodes_unstage(sq_nodes *nodes, sq_batch *batch, bool written);

#endif
