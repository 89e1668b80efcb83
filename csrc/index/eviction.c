#include "index/eviction.h"

enum {
    COMPRESSED_LAPS = 24,
    LEAST_PLAIN = 24,
    SHORT_SEARCH = 256,
    READ_FOR_EACH_COMPRESSED = 4,
};

static sq_status write_out(sq_nodes *nodes, sq_node *node, sq_call *call)
{
    sq_page image;
    if (call->non_blocking) /* even where it insists, since this can be put off */
        return SQ_WOULD_BLOCK;
    SQ_TRY(sq_pages_grow(&nodes->pages, 1, call));
    sq_page_link link = sq_node_seal(nodes, node, &image);
    sq_status status = sq_pages_write(&nodes->pages, &image, &link, 1, call);
    if (status != SQ_OK)
        sq_node_touch(nodes, node);
    return status;
}

static bool may_evict_dirty(const sq_nodes *nodes)
{
    return nodes->writing == 0 || sq_nodes_exceed_limit(nodes, SQ_CACHE_OVERRUN - SQ_MAX_LEVEL);
}

/* Enough for any node to grow old. But while dirty ones must stay, the search may be in vain. */
static size_t most_steps(const sq_nodes *nodes)
{
    return may_evict_dirty(nodes) ? (COMPRESSED_LAPS + 2) * nodes->count : SHORT_SEARCH;
}

static bool is_pinned(const sq_node *node)
{
    return !node->in_use || !node->parent || node->resident > 0 || node->thin || node->writing;
}

/* Most leaves that are read, as by a drain or for a random key, are not needed again soon. Those
 * that are get their turn after a few more reads. */
static bool is_worth_compressing(sq_nodes *nodes, const sq_node *node)
{
    return sq_is_leaf(node) && !node->compressed &&
           (!node->was_read || ++nodes->read_leaves_passed % READ_FOR_EACH_COMPRESSED == 0);
}

/* A change loads its pages before it is logged, and they should still be there after that. */
static bool has_few_plain(const sq_nodes *nodes)
{
    return nodes->compressed > 0 &&
           nodes->in_use - nodes->compressed <= sq_max(LEAST_PLAIN, nodes->limit / 8);
}

/* A key that is replaced is removed and put back, which may leave its leaf marked as thin. */
static bool defer_if_idle(sq_nodes *nodes, sq_node *leaf)
{
    return leaf && leaf->idle > 0 && leaf->dirty && !leaf->compressed && leaf->parent &&
           (!leaf->thin || leaf->count >= SQ_LEAF_ITEMS / 2) && sq_leaf_defer(nodes, leaf);
}

static sq_status pass_over(sq_nodes *nodes, sq_node *node, sq_call *call)
{
    bool spares_plain = has_few_plain(nodes);
    if (is_pinned(node) || (spares_plain && !node->compressed))
        return SQ_OK;
    if (node->idle < (node->compressed && !spares_plain ? COMPRESSED_LAPS : 1)) {
        node->idle++;
        return SQ_OK;
    }
    if (defer_if_idle(nodes, node) ||
        (is_worth_compressing(nodes, node) && sq_leaf_compress(nodes, node)))
        return SQ_OK;
    if (node->dirty && may_evict_dirty(nodes))
        SQ_TRY(write_out(nodes, node, call));
    if (!node->dirty)
        sq_node_unload(nodes, node);
    return SQ_OK;
}

static bool end_probation(sq_nodes *nodes)
{
    sq_node **oldest = &nodes->probation[nodes->decompressed % SQ_ON_PROBATION], *leaf = *oldest;
    *oldest = NULL;
    return leaf && !is_pinned(leaf) && leaf->idle > 0 && sq_is_leaf(leaf) && !leaf->compressed &&
           sq_leaf_compress(nodes, leaf);
}

/* Tries the older half of the leaves that have a base. */
static bool defer_one(sq_nodes *nodes)
{
    const sq_deltas *deltas = &nodes->deltas;
    for (unsigned age = 0; deltas->base_pages && age < SQ_BASES / 2; age++)
        if (defer_if_idle(nodes, deltas->bases[(deltas->oldest_base + age) % SQ_BASES].leaf))
            return true;
    return false;
}

static sq_status advance_hand(sq_nodes *nodes, sq_call *call)
{
    nodes->hand = nodes->hand + 1 < nodes->count ? nodes->hand + 1 : 0;
    return pass_over(nodes, nodes->all[nodes->hand], call);
}

sq_status sq_nodes_trim(sq_nodes *nodes, sq_call *call)
{
    /* The hand moves even so, or leaves that have gone cold would never make way. */
    if (sq_nodes_exceed_limit(nodes, 0) && (end_probation(nodes) || defer_one(nodes)))
        SQ_TRY(advance_hand(nodes, call));
    for (size_t steps = 0; sq_nodes_exceed_limit(nodes, 0) && steps < most_steps(nodes); steps++)
        SQ_TRY(advance_hand(nodes, call));
    return SQ_OK;
}
