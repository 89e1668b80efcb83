/* Reading the tree. */
#include "index/tree.h"

enum {
    SLIGHT_OVERRUN = 4 /* buffers */
};

/* The slot under which `key` belongs. */
static unsigned slot_for(const sq_node *branch, sq_key key)
{
    unsigned low = 1, high = branch->count;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        if (sq_key_less(key, branch->slots[middle].key))
            high = middle;
        else
            low = middle + 1;
    }
    return low - 1;
}

static inline bool is_place_for(const sq_item *items, unsigned count, unsigned index, sq_key key)
{
    return index <= count && (index == count || !sq_key_less(items[index].key, key)) &&
           (index == 0 || sq_key_less(items[index - 1].key, key));
}

SQ_OUTLINED static unsigned bisect(const sq_item *items, unsigned count, sq_key key)
{
    unsigned low = 0, high = count;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        if (sq_key_less(items[middle].key, key))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The first item that is not below `key`: most often the one at `hint`, or the next. */
static inline unsigned place_for(sq_node *leaf, sq_key key, unsigned hint)
{
    const sq_item *items = leaf->items;
    unsigned count = leaf->count;
    if (is_place_for(items, count, hint, key))
        return hint;
    return is_place_for(items, count, hint + 1, key) ? hint + 1 : bisect(items, count, key);
}

static void enter_leaf(sq_cursor *cursor, sq_node *leaf)
{
    sq_node_bounds(leaf, &leaf->low, &leaf->high);
    *cursor = (sq_cursor){.leaf = leaf};
}

/* If a page cannot be written out the cache runs over its limit, and the engine reports that
 * before it starts another change. Failing here could leave a logged change half applied. */
static void trim(sq_tree *tree, sq_call *call)
{
    if (sq_nodes_exceed_limit(&tree->nodes, 0))
        (void)sq_nodes_trim(&tree->nodes, call);
}

/* Trims, and saves a descent if the cursor's leaf is compressed but still the one for the key. */
static sq_status return_to_leaf(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_call *call)
{
    sq_node *leaf = cursor->leaf;
    if (leaf && leaf->compressed)
        sq_leaf_prefetch(leaf);
    trim(tree, call);
    return leaf && leaf->compressed && sq_leaf_covered(leaf, key)
               ? sq_leaf_decompress(&tree->nodes, leaf, call)
               : SQ_OK;
}

/* Its trim can write no page, so it leaves a cache that has begun to overrun to a call that can. */
bool sq_tree_regain_room(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_call *call)
{
    const sq_node *leaf = cursor->leaf;
    if (!leaf || !leaf->compressed || !leaf->dirty ||
        sq_nodes_exceed_limit(&tree->nodes, SLIGHT_OVERRUN))
        return false;
    bool non_blocking = call->non_blocking;
    call->non_blocking = true;
    sq_status status = return_to_leaf(tree, cursor, key, call);
    call->non_blocking = non_blocking;
    return status == SQ_OK && sq_cursor_has_room_for(cursor, key);
}

SQ_OUTLINED static sq_status descend(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_call *call)
{
    SQ_TRY(return_to_leaf(tree, cursor, key, call));
    if (sq_cursor_covers(cursor, key))
        return SQ_OK;
    sq_node *node = tree->nodes.root;
    while (!sq_is_leaf(node))
        SQ_TRY(sq_node_child(&tree->nodes, node, slot_for(node, key), &node, call));
    enter_leaf(cursor, node);
    return SQ_OK;
}

void sq_cursor_settle(sq_cursor *cursor, sq_key key)
{
    cursor->leaf->idle = 0;
    cursor->index = place_for(cursor->leaf, key, cursor->index);
}

sq_status sq_tree_seek(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_call *call)
{
    if (!sq_cursor_covers(cursor, key))
        SQ_TRY(descend(tree, cursor, key, call));
    sq_cursor_settle(cursor, key);
    return SQ_OK;
}

sq_status sq_tree_look_up(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_item **item,
                          sq_call *call)
{
    SQ_TRY(sq_tree_seek(tree, cursor, key, call));
    *item = sq_cursor_is_on(cursor, key) ? sq_cursor_item(cursor) : NULL;
    return SQ_OK;
}

static inline sq_item *scan_leaf(sq_cursor *cursor, const sq_query *query)
{
    sq_node *leaf = cursor->leaf;
    sq_item *items = leaf->items;
    leaf->idle = 0;
    for (unsigned i = place_for(leaf, query->from, cursor->index);
         i < leaf->count && sq_key_less(items[i].key, query->to); i++) {
        if (sq_item_matches(&items[i], query)) {
            cursor->index = i;
            return &items[i];
        }
    }
    return NULL;
}

static const sq_slot *fresh_slot(sq_tree *tree, sq_node *branch, unsigned index)
{
    if (sq_children(branch)[index])
        sq_node_refresh(&tree->nodes, sq_children(branch)[index]);
    return &branch->slots[index];
}

static int64_t earliest_under(const sq_slot *slot, const sq_query *query)
{
    return query->marks == SQ_MARK_READY ? slot->deadline : slot->due;
}

static bool may_match(const sq_slot *slot, const sq_query *query)
{
    return (slot->marks & query->marks) && earliest_under(slot, query) <= query->due;
}

static bool starts_before(const sq_node *branch, unsigned index, sq_key key)
{
    return index < branch->count && (index == 0 || sq_key_less(branch->slots[index].key, key));
}

static sq_status search(sq_tree *tree, sq_node *node, sq_cursor *cursor, const sq_query *query,
                        sq_item **item, sq_call *call)
{
    if (sq_is_leaf(node)) {
        enter_leaf(cursor, node);
        *item = scan_leaf(cursor, query);
        return SQ_OK;
    }
    for (unsigned i = slot_for(node, query->from); !*item && starts_before(node, i, query->to);
         i++) {
        sq_node *child;
        if (!may_match(fresh_slot(tree, node, i), query))
            continue;
        SQ_TRY(sq_node_child(&tree->nodes, node, i, &child, call));
        SQ_TRY(search(tree, child, cursor, query, item, call));
    }
    return SQ_OK;
}

static sq_status find_first(sq_tree *tree, sq_cursor *cursor, const sq_query *query, sq_item **item,
                            sq_call *call)
{
    *item = NULL;
    if (cursor->leaf && cursor->leaf->compressed)
        SQ_TRY(return_to_leaf(tree, cursor, query->from, call));
    if (sq_cursor_covers(cursor, query->from)) {
        *item = scan_leaf(cursor, query);
        if (*item || !sq_key_less(cursor->leaf->high, query->to))
            return SQ_OK;
    }
    trim(tree, call);
    return search(tree, tree->nodes.root, cursor, query, item, call);
}

static sq_item *scan_leaf_back(sq_cursor *cursor, const sq_query *query)
{
    sq_item *items = cursor->leaf->items;
    cursor->leaf->idle = 0;
    for (unsigned i = place_for(cursor->leaf, query->to, cursor->index);
         i-- > 0 && !sq_key_less(items[i].key, query->from);) {
        if (sq_item_matches(&items[i], query)) {
            cursor->index = i;
            return &items[i];
        }
    }
    return NULL;
}

static sq_status search_back(sq_tree *tree, sq_node *node, sq_cursor *cursor, const sq_query *query,
                             sq_item **item, sq_call *call)
{
    if (sq_is_leaf(node)) {
        enter_leaf(cursor, node);
        *item = scan_leaf_back(cursor, query);
        return SQ_OK;
    }
    for (unsigned first = slot_for(node, query->from), i = slot_for(node, query->to) + 1;
         !*item && i-- > first;) {
        sq_node *child;
        if (!may_match(fresh_slot(tree, node, i), query))
            continue;
        SQ_TRY(sq_node_child(&tree->nodes, node, i, &child, call));
        SQ_TRY(search_back(tree, child, cursor, query, item, call));
    }
    return SQ_OK;
}

sq_status sq_tree_find_last(sq_tree *tree, sq_cursor *cursor, const sq_query *query, sq_item **item,
                            sq_call *call)
{
    *item = NULL;
    if (sq_cursor_covers(cursor, query->to)) {
        *item = scan_leaf_back(cursor, query);
        if (*item || !sq_key_less(query->from, cursor->leaf->low))
            return SQ_OK;
    }
    trim(tree, call);
    return search_back(tree, tree->nodes.root, cursor, query, item, call);
}

static sq_status find_downwards(sq_tree *tree, sq_cursor *cursor, const sq_query *query,
                                sq_item **item, sq_call *call)
{
    sq_query part = *query;
    part.to = (sq_key){query->from.major, query->below};
    SQ_TRY(sq_tree_find_last(tree, cursor, &part, item, call));
    if (*item)
        return SQ_OK;
    part = *query;
    part.from = (sq_key){query->from.major + 1, 0};
    if (sq_key_less(part.from, part.to))
        SQ_TRY(find_first(tree, cursor, &part, item, call));
    if (!*item)
        return SQ_OK;
    part.from = (*item)->key;
    part.to = (sq_key){part.from.major, UINT64_MAX};
    return sq_tree_find_last(tree, cursor, &part, item, call);
}

sq_status sq_tree_search(sq_tree *tree, sq_cursor *cursor, const sq_query *query, sq_item **item,
                         sq_call *call)
{
    return query->below == 0 ? find_first(tree, cursor, query, item, call)
                             : find_downwards(tree, cursor, query, item, call);
}

static sq_status lower_to_earliest(sq_tree *tree, sq_node *node, const sq_query *query,
                                   int64_t *due_time, sq_call *call)
{
    if (sq_is_leaf(node)) {
        const sq_item *items = node->items;
        for (unsigned i = place_for(node, query->from, 0);
             i < node->count && sq_key_less(items[i].key, query->to); i++)
            if ((items[i].mark & query->marks) && sq_due_time_of(&items[i]) < *due_time)
                *due_time = sq_due_time_of(&items[i]);
        return SQ_OK;
    }
    for (unsigned first = slot_for(node, query->from), i = first; starts_before(node, i, query->to);
         i++) {
        int64_t earliest = earliest_under(fresh_slot(tree, node, i), query);
        sq_node *child;
        if (earliest >= *due_time)
            continue;
        if (i > first && starts_before(node, i + 1, query->to)) { /* all of it is in the range */
            *due_time = earliest;
            continue;
        }
        SQ_TRY(sq_node_child(&tree->nodes, node, i, &child, call));
        SQ_TRY(lower_to_earliest(tree, child, query, due_time, call));
    }
    return SQ_OK;
}

sq_status sq_tree_earliest(sq_tree *tree, const sq_query *query, int64_t *due_time, sq_call *call)
{
    trim(tree, call);
    *due_time = SQ_NEVER;
    return lower_to_earliest(tree, tree->nodes.root, query, due_time, call);
}

static bool lies_beyond(const sq_slot *slot, uint64_t bound)
{
    return slot->link.page != SQ_NO_PAGE && slot->link.page >= bound;
}

/* Each visit to a page spends one of `*most`. Leaves that may stay are not loaded. */
static sq_status vacate(sq_tree *tree, sq_node *node, uint64_t bound, sq_key *from, unsigned *most,
                        sq_call *call)
{
    if (lies_beyond(sq_slot_of(&tree->nodes, node), bound))
        sq_node_touch(&tree->nodes, node);
    for (unsigned i = sq_is_leaf(node) ? SQ_BRANCH_SLOTS : slot_for(node, *from); i < node->count;
         i++) {
        sq_node *child;
        if (*most == 0)
            return SQ_OK;
        if (node->level == 1 && !lies_beyond(&node->slots[i], bound))
            continue;
        SQ_TRY(sq_node_child(&tree->nodes, node, i, &child, call));
        SQ_TRY(vacate(tree, child, bound, from, most, call));
    }
    if (*most > 0) {
        sq_key low;
        sq_node_bounds(node, &low, from);
        --*most;
    }
    return SQ_OK;
}

sq_status sq_tree_vacate(sq_tree *tree, uint64_t bound, sq_key *from, unsigned most, sq_call *call)
{
    trim(tree, call);
    return vacate(tree, tree->nodes.root, bound, from, &most, call);
}
