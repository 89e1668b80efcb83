/* The pages of the tree that are in memory.
 *
 * A node's parent is in memory too. A `dirty` node has no page on disk, and its parent is dirty.
 * A `stale` node is dirty, the summary in its slot is out of date, and its parent is stale. So a
 * change to a leaf that has just changed costs nothing above it.
 *
 * A leaf may be `compressed`, and is then not stale. Its `high` is put by in its cell, and reads as
 * zeros: so no cursor is on it.
 *
 * A dirty leaf may be *deferred*. It then has no node, and its slot has a delta and the link to its
 * base. It still counts as dirty and as resident. A base is a page that is kept, and stays so until
 * the next checkpoint, which leaves nothing dirty.
 *
 * Nodes are recycled rather than freed, so a cursor may outlive its leaf. */
#ifndef SQ_NODES_H
#define SQ_NODES_H

#include "index/deltas.h"
#include "index/items.h"
#include "index/pages.h"

struct sq_node {
    sq_key low, high; /* keys in [low, high) belong in this leaf; zeros if that is not known */
    union {
        sq_item *items; /* anywhere in the buffer, so that taking the first moves nothing */
        sq_slot *slots;
    };
    uint8_t count, level;
    uint8_t index;    /* of its slot in the parent */
    uint8_t resident; /* children in memory, or deferred */
    uint8_t idle;     /* laps of the eviction hand since it was used */
    bool in_use, dirty, stale, compressed;
    bool was_read; /* from the file, and has not been compressed since */
    bool thin;     /* waiting to be merged */
    bool writing;  /* its page is not on disk yet */
    uint32_t claim;
    sq_node *parent; /* or the next free node */
    union {
        sq_page_buffer *buffer;
        sq_cell *cell; /* while it is compressed */
    };
};

enum {
    SQ_ON_PROBATION = 16
};

typedef struct sq_nodes {
    sq_pages pages;
    sq_node *root;
    sq_slot root_slot;
    uint32_t epoch;
    uint32_t first_epoch; /* marks written since this one hold: see state/takeover.h */
    bool is_scratch;      /* this process wrote every page, with items that a store may not have */
    sq_node **all;
    size_t count, capacity, hand;
    size_t in_use, compressed, branches;
    sq_node *free;
    sq_buffers buffers;
    size_t limit; /* on the buffers in use */
    /* The leaves that were decompressed last, in a ring. See index/eviction.h. */
    sq_node *probation[SQ_ON_PROBATION];
    unsigned decompressed, read_leaves_passed;
    uint64_t dirty;
    size_t writing; /* how many are in a batch that is on its way to the file */
    sq_deltas deltas;
} sq_nodes;

enum {
    SQ_BATCH_PAGES = 256, /* in the last batch of a checkpoint, which takes all that is dirty */
    SQ_EARLY_BATCH_PAGES = 64,
    SQ_NODE_COST = sizeof(sq_node) +
        2 * sizeof(uintptr_t), /* with its place in `all`, and malloc's */
};

/* Copies of sealed pages, to be written while the tree goes on changing. */
typedef struct sq_batch {
    size_t count;
    sq_node *nodes[SQ_BATCH_PAGES];
    sq_page_link links[SQ_BATCH_PAGES];
    bool was_deferred[SQ_BATCH_PAGES];
    sq_page images[SQ_BATCH_PAGES];
} sq_batch;

static inline bool sq_is_leaf(const sq_node *node)
{
    return node->level == 0;
}

static inline sq_node **sq_children(const sq_node *branch)
{
    return branch->buffer->children;
}

static inline uint64_t sq_nodes_memory(const sq_nodes *nodes)
{
    return nodes->buffers.count * sizeof(sq_page_buffer) + nodes->count * SQ_NODE_COST;
}

static inline sq_slot *sq_slot_of(sq_nodes *nodes, const sq_node *node)
{
    return node->parent ? &node->parent->slots[node->index] : &nodes->root_slot;
}

/* Close them even after an error. */
sq_status sq_nodes_take_over(sq_nodes *nodes, sq_disk *disk, const sq_root *root,
                             uint32_t first_epoch, uint32_t epoch, uint64_t budget, sq_call *call);
sq_status sq_nodes_open(sq_nodes *nodes, sq_disk *disk, const sq_root *root, uint32_t epoch,
                        uint64_t budget, sq_call *call);
void sq_nodes_close(sq_nodes *nodes);

/* For a tree that has no file: it is never written, and nothing is evicted. */
sq_status sq_nodes_open_in_memory(sq_nodes *nodes, sq_call *call);

/* The caller must first forget every cursor and thin leaf. It may pause. */
void sq_nodes_free_unused(sq_nodes *nodes, sq_call *call);

/* After this, `count` calls of sq_node_new cannot fail. A new node is empty and stale. */
sq_status sq_nodes_reserve(sq_nodes *nodes, size_t count, sq_call *call);
sq_node *sq_node_new(sq_nodes *nodes, unsigned level);

/* For a dirty node that the caller has taken out of the tree. */
void sq_node_discard(sq_nodes *nodes, sq_node *node);

/* For a clean node with no child in memory. */
void sq_node_unload(sq_nodes *nodes, sq_node *node);

/* For a dirty, plain leaf that has a parent. False if it has no base, or its delta has no room. */
bool sq_leaf_defer(sq_nodes *nodes, sq_node *leaf);

/* False if that would save too little. */
bool sq_leaf_compress(sq_nodes *nodes, sq_node *leaf);

/* Has the processor fetch what decompressing it will read. */
void sq_leaf_prefetch(const sq_node *leaf);

/* Of a compressed leaf. False too if its bounds were not known. */
bool sq_leaf_covered(const sq_node *leaf, sq_key key);
sq_status sq_leaf_decompress(sq_nodes *nodes, sq_node *leaf, sq_call *call);

/* Reads the child, or decompresses it. */
sq_status sq_node_load(sq_nodes *nodes, sq_node *parent, unsigned index, sq_call *call);

static inline sq_status sq_node_child(sq_nodes *nodes, sq_node *parent, unsigned index,
                                      sq_node **child, sq_call *call)
{
    const sq_node *known = sq_children(parent)[index];
    if (!known || known->compressed)
        SQ_TRY(sq_node_load(nodes, parent, index, call));
    *child = sq_children(parent)[index];
    (*child)->idle = 0;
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

/* Gives a dirty node, whose children are all clean, a free page. The caller must write `image`
 * there. */
sq_page_link sq_node_seal(sq_nodes *nodes, sq_node *node, sq_page *image);

/* Seals some dirty nodes, children first, or all if they fit into the batch. They stay in memory
 * until sq_nodes_unstage, which makes them dirty again if the batch was not written.
 *
 * It reads the bases of deferred leaves, and may stop short for that. An error means an empty
 * batch.
 */
sq_status sq_nodes_stage(sq_nodes *nodes, sq_batch *batch, sq_call *call);
void sq_nodes_unstage(sq_nodes *nodes, sq_batch *batch, bool written);

#endif
