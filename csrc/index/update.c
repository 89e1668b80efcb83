/* Changing the tree: insertion with splits, removal with merges, and packing. */
#include <string.h>

#include "index/tree.h"

static unsigned capacity_of(const sq_node *node)
{
    return sq_is_leaf(node) ? SQ_LEAF_ITEMS : SQ_BRANCH_SLOTS;
}

static sq_key key_at(sq_node *node, unsigned index)
{
    return sq_is_leaf(node) ? node->items[index].key : node->slots[index].key;
}

static void adopt_children(sq_node *branch)
{
    branch->resident = 0;
    for (uint8_t i = 0; i < branch->count; i++) {
        sq_node *child = sq_children(branch)[i];
        if (child) {
            child->parent = branch;
            child->index = i;
        }
        branch->resident += child || branch->slots[i].delta != 0;
    }
}

static void move_slots(sq_node *to, unsigned to_index, sq_node *from, unsigned from_index,
                       size_t count)
{
    memmove(to->slots + to_index, from->slots + from_index, count * sizeof(sq_slot));
    memmove((void *)(sq_children(to) + to_index), (void *)(sq_children(from) + from_index),
            count * sizeof(sq_node *));
}

static void move_items_to_start(sq_node *leaf)
{
    sq_item *start = leaf->buffer->page.items;
    if (leaf->items != start)
        leaf->items = memmove(start, leaf->items, leaf->count * sizeof(sq_item));
}

/* Moves what `from` has from `index` on to the end of `to`. Both are stale. */
static void move_tail(sq_node *to, sq_node *from, unsigned index)
{
    unsigned count = from->count - index, at = to->count;
    if (sq_is_leaf(to))
        move_items_to_start(to);
    to->count = (uint8_t)(at + count);
    from->count = (uint8_t)index;
    if (sq_is_leaf(to)) {
        memcpy(to->items + at, from->items + index, count * sizeof(sq_item));
    } else {
        move_slots(to, at, from, index, count);
        adopt_children(to);
        adopt_children(from);
    }
}

/* ---- Insertion ---- */

static void add_child(sq_node *branch, unsigned index, sq_key key, sq_node *child)
{
    move_slots(branch, index + 1, branch, index, branch->count - index);
    branch->count++;
    branch->slots[index] = (sq_slot){.key = key, .link.page = SQ_NO_PAGE};
    sq_children(branch)[index] = child;
    adopt_children(branch);
}

/* Whether a queue starts at `index` that has grown side by side with the one before it. */
static bool parts_queues(const sq_node *leaf, unsigned index)
{
    sq_key before = leaf->items[index - 1].key, after = leaf->items[index].key;
    return before.major != after.major && before.minor > after.minor;
}

/* Where `key` extends a queue, splitting just there leaves full pages behind it. But a queue that
 * shares the leaf and is growing too would soon split it again, so such queues are parted first. */
static unsigned split_point(sq_node *node, unsigned index, sq_key key)
{
    unsigned count = node->count, middle = count / 2;
    for (unsigned distance = 0; sq_is_leaf(node) && distance <= count / 6; distance++) {
        if (parts_queues(node, middle - distance))
            return middle - distance;
        if (parts_queues(node, middle + 1 + distance))
            return middle + 1 + distance;
    }
    if (index == count)
        return sq_is_leaf(node) ? count : count - 1;
    return index > middle && key_at(node, index).major != key.major ? index : middle;
}

/* Makes room in a full, stale node for `key` at `index`. */
static void split(sq_tree *tree, sq_node *node, unsigned index, sq_key key)
{
    unsigned keep = split_point(node, index, key);
    /* The gap between the halves goes to one that has room. */
    sq_key separator =
        keep == node->count ? sq_key_after(key_at(node, keep - 1)) : key_at(node, keep);
    if (!node->parent) {
        tree->nodes.root = sq_node_new(&tree->nodes, node->level + 1U);
        add_child(tree->nodes.root, 0, SQ_FIRST_KEY, node);
    } else if (node->parent->count == SQ_BRANCH_SLOTS) {
        split(tree, node->parent, node->index + 1U, separator);
    }
    SQ_ASSERT(node->parent);
    sq_node *right = sq_node_new(&tree->nodes, node->level);
    move_tail(right, node, keep);
    add_child(node->parent, node->index + 1U, separator, right);
    node->low = node->high = SQ_FIRST_KEY;
}

static sq_item *open_gap(sq_node *leaf, unsigned index, sq_key key)
{
    if (leaf->items + leaf->count == leaf->buffer->page.items + SQ_LEAF_ITEMS)
        move_items_to_start(leaf);
    sq_item *item = leaf->items + index;
    if (index < leaf->count)
        memmove(item + 1, item, (leaf->count - index) * sizeof *item);
    leaf->count++;
    *item = (sq_item){.key = key, .mark = SQ_MARK_PLAIN, .reopened_mark = SQ_MARK_PLAIN};
    return item;
}

SQ_OUTLINED static sq_status make_room(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_call *call)
{
    if (tree->nodes.root->level == SQ_MAX_LEVEL)
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "the tree is impossibly deep");
    SQ_TRY(sq_nodes_reserve(&tree->nodes, tree->nodes.root->level + 2U, call));
    split(tree, cursor->leaf, cursor->index, key);
    SQ_TRY(sq_tree_seek(tree, cursor, key, call));
    sq_tree_touch(tree, cursor);
    return SQ_OK;
}

/* As most keys do, which extend a queue. */
static inline bool goes_last_in(const sq_node *leaf, sq_key key)
{
    return leaf && sq_key_less(key, leaf->high) && leaf->count > 0 && leaf->count < SQ_LEAF_ITEMS &&
           sq_key_less(leaf->items[leaf->count - 1].key, key);
}

sq_status sq_tree_put(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_item **item, sq_call *call)
{
    if (goes_last_in(cursor->leaf, key)) {
        cursor->leaf->idle = 0;
        cursor->index = cursor->leaf->count;
        sq_tree_touch(tree, cursor);
        *item = open_gap(cursor->leaf, cursor->index, key);
        return SQ_OK;
    }
    SQ_TRY(sq_tree_seek(tree, cursor, key, call));
    sq_tree_touch(tree, cursor);
    if (sq_cursor_is_on(cursor, key)) {
        *item = sq_cursor_item(cursor);
        return SQ_OK;
    }
    if (cursor->leaf->count == SQ_LEAF_ITEMS)
        SQ_TRY(make_room(tree, cursor, key, call));
    *item = open_gap(cursor->leaf, cursor->index, key);
    return SQ_OK;
}

/* ---- Removal ---- */

static bool is_thin(const sq_node *node)
{
    return node->count < capacity_of(node) / 2;
}

static void drop_child(sq_tree *tree, sq_node *child)
{
    sq_node *branch = child->parent;
    unsigned index = child->index;
    sq_node_touch(&tree->nodes, child);
    sq_node_discard(&tree->nodes, child);
    branch->count--;
    move_slots(branch, index, branch, index + 1, branch->count - index);
    adopt_children(branch);
}

static unsigned count_under(const sq_node *branch, unsigned index)
{
    const sq_node *child = sq_children(branch)[index];
    return child ? child->count : branch->slots[index].count;
}

/* Merges the children at `index` and after it, if that leaves some room. A sibling that cannot be
 * read is left alone here, and reported to whoever needs it. */
static bool merge_pair(sq_tree *tree, sq_node *branch, unsigned index, sq_call *call)
{
    unsigned capacity = branch->level == 1 ? SQ_LEAF_ITEMS : SQ_BRANCH_SLOTS;
    sq_node *left, *right;
    if (index + 1 >= branch->count ||
        count_under(branch, index) + count_under(branch, index + 1) > capacity - capacity / 8 ||
        sq_node_child(&tree->nodes, branch, index, &left, call) != SQ_OK ||
        sq_node_child(&tree->nodes, branch, index + 1, &right, call) != SQ_OK)
        return false;
    sq_node_touch(&tree->nodes, left);
    sq_node_touch(&tree->nodes, right);
    if (!sq_is_leaf(right))
        right->slots[0].key = branch->slots[index + 1].key;
    move_tail(left, right, 0);
    drop_child(tree, right);
    return true;
}

static void lower_root(sq_tree *tree, sq_call *call)
{
    sq_nodes *nodes = &tree->nodes;
    sq_node *child;
    while (!sq_is_leaf(nodes->root) && nodes->root->count == 1 &&
           sq_node_child(nodes, nodes->root, 0, &child, call) == SQ_OK) {
        sq_node_touch(nodes, child);
        sq_node_discard(nodes, nodes->root);
        child->parent = NULL;
        nodes->root = child;
    }
    if (nodes->root->count == 0) {
        nodes->branches -= !sq_is_leaf(nodes->root);
        nodes->root->level = 0;
        nodes->root->items = nodes->root->buffer->page.items;
    }
}

SQ_OUTLINED static void tidy(sq_tree *tree, sq_node *node, sq_call *call)
{
    if (!node || !node->thin)
        return;
    bool insisted = call->insists;
    call->insists = false; /* a merge can be done without */
    node->thin = false;
    for (sq_node *parent; (parent = node->parent) && is_thin(node); node = parent) {
        unsigned index = node->index;
        if (node->count == 0)
            drop_child(tree, node);
        else if (!(index > 0 && merge_pair(tree, parent, index - 1, call)) &&
                 !merge_pair(tree, parent, index, call))
            break;
    }
    lower_root(tree, call);
    call->insists = insisted;
}

void sq_tree_remove_several(sq_tree *tree, sq_cursor *cursor, unsigned count, sq_call *call)
{
    sq_node *leaf = cursor->leaf;
    sq_item *item = sq_cursor_item(cursor);
    sq_tree_touch(tree, cursor);
    leaf->count = (uint8_t)(leaf->count - count);
    if (cursor->index == 0)
        leaf->items = leaf->count > 0 ? leaf->items + count : leaf->buffer->page.items;
    else if (cursor->index < leaf->count)
        memmove(item, item + count, (leaf->count - cursor->index) * sizeof *item);
    if (leaf->thin || !is_thin(leaf))
        return;
    sq_node **place = &tree->thin[tree->next_thin++ % SQ_THIN_LEAVES];
    sq_node *oldest = *place;
    *place = leaf;
    leaf->thin = true;
    if (oldest != leaf)
        tidy(tree, oldest, call);
}

void sq_tree_remove(sq_tree *tree, sq_cursor *cursor, sq_call *call)
{
    sq_tree_remove_several(tree, cursor, 1, call);
}

void sq_tree_tidy(sq_tree *tree, sq_call *call)
{
    for (unsigned i = 0; i < SQ_THIN_LEAVES; i++)
        tidy(tree, tree->thin[(tree->next_thin + i) % SQ_THIN_LEAVES], call);
}

/* ---- Packing ---- */

/* Also finds the key that parts the two, which is in the lowest branch above both. */
static sq_status next_leaf(sq_tree *tree, const sq_node *node, sq_node **next, sq_key **separator,
                           sq_call *call)
{
    while (node->index + 1 == node->parent->count)
        node = node->parent;
    *separator = &node->parent->slots[node->index + 1].key;
    SQ_TRY(sq_node_child(&tree->nodes, node->parent, node->index + 1U, next, call));
    while (!sq_is_leaf(*next))
        SQ_TRY(sq_node_child(&tree->nodes, *next, 0, next, call));
    return SQ_OK;
}

sq_status sq_tree_top_up(sq_tree *tree, sq_node *leaf, sq_key *rest, sq_call *call)
{
    sq_node *next;
    sq_key *separator, low;
    if (leaf->count == SQ_LEAF_ITEMS) {
        sq_node_bounds(leaf, &low, rest);
        return SQ_OK;
    }
    SQ_TRY(next_leaf(tree, leaf, &next, &separator, call));
    unsigned count = (unsigned)sq_min(SQ_LEAF_ITEMS - leaf->count, next->count);
    sq_node_touch(&tree->nodes, leaf);
    sq_node_touch(&tree->nodes, next);
    move_items_to_start(leaf);
    memcpy(leaf->items + leaf->count, next->items, count * sizeof(sq_item));
    leaf->count = (uint8_t)(leaf->count + count);
    next->count = (uint8_t)(next->count - count);
    if (next->count > 0) {
        next->items += count;
        next->low = next->high = SQ_FIRST_KEY;
        *rest = *separator = next->items->key;
        return SQ_OK;
    }
    sq_key high;
    sq_node_bounds(next, &low, &high);
    *separator = high;
    next->thin = true;
    tidy(tree, next, call);
    return SQ_OK;
}
