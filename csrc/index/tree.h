/* The index: one copy-on-write B+tree of fixed-size items.
 *
 * Each slot sums up the marks and the earliest times under it, so a search steps over whatever
 * cannot match without loading it. A cursor remembers a leaf, which makes work at the ends of a
 * queue cost the same whatever the size of the tree.
 *
 * A pointer to an item is valid until the next call that takes an `sq_call`. */
#ifndef SQ_TREE_H
#define SQ_TREE_H

#include "index/eviction.h"

enum {
    SQ_THIN_LEAVES = 16,
    SQ_ITEMS_PER_SPLIT = SQ_LEAF_ITEMS / 2 - 1, /* that a leaf takes before it splits again */
};

typedef struct sq_tree {
    sq_nodes nodes;
    /* Leaves wait here before they are merged, so that a queue that keeps emptying and filling
     * does not keep changing the tree's shape. */
    sq_node *thin[SQ_THIN_LEAVES];
    unsigned next_thin;
    uint32_t claim;
    uint64_t claimed;
} sq_tree;

/* Only ever a hint. Start with all zeros. */
typedef struct sq_cursor {
    sq_node *leaf;
    unsigned index;
} sq_cursor;

/* Matches the items in [from, to) that have one of `marks` and a due time no later than `due`. That
 * is the deadline of a ready message, or else the end of a delay or a lease. */
typedef struct sq_query {
    sq_key from, to;
    int64_t due; /* SQ_NEVER, if `marks` has both SQ_MARK_READY and others */
    uint8_t marks;
    /* If it is not 0, the matches that share a `major` come from the highest `minor` down, and for
     * that of `from` they start below this. */
    uint64_t below;
} sq_query;

/* Leaves out a match that has been found, with all before it. */
static inline void sq_query_pass(sq_query *query, sq_key key)
{
    if (query->below == 0) {
        query->from = sq_key_after(key);
        return;
    }
    if (key.major != query->from.major)
        query->from = (sq_key){key.major, 0};
    query->below = sq_max(key.minor, 1);
    query->from.minor += key.minor == 0; /* which no `below` can leave out */
}

static inline int64_t sq_due_time_of(const sq_item *item)
{
    return item->mark == SQ_MARK_READY ? item->deadline : sq_due_of(item, item->mark);
}

static inline bool sq_item_matches(const sq_item *item, const sq_query *query)
{
    return (item->mark & query->marks) &&
           (query->due == SQ_NEVER || sq_due_time_of(item) <= query->due);
}

static inline bool sq_cursor_covers(const sq_cursor *cursor, sq_key key)
{
    return cursor->leaf && !sq_key_less(key, cursor->leaf->low) &&
           sq_key_less(key, cursor->leaf->high);
}

static inline sq_item *sq_cursor_item(const sq_cursor *cursor)
{
    return cursor->leaf->items + cursor->index;
}

/* How many more its leaf has. They lie side by side. */
static inline unsigned sq_cursor_items_after(const sq_cursor *cursor)
{
    return cursor->leaf->count - cursor->index - 1;
}

/* A leaf that holds the key is the key's leaf, so this needs only to know that it is still one. */
SQ_INLINE bool sq_cursor_is_on(const sq_cursor *cursor, sq_key key)
{
    return cursor->leaf && cursor->leaf->high.major != 0 && cursor->index < cursor->leaf->count &&
           sq_key_equal(sq_cursor_item(cursor)->key, key);
}

/* Each puts the cursor where `key` is, or would be. The first needs a cursor that covers it. */
void sq_cursor_settle(sq_cursor *cursor, sq_key key);
sq_status sq_tree_seek(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_call *call);

/* Each sets `*item` to NULL, or puts the cursor on it. */
SQ_OUTLINED sq_status sq_tree_look_up(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_item **item,
                                      sq_call *call);
SQ_OUTLINED sq_status sq_tree_search(sq_tree *tree, sq_cursor *cursor, const sq_query *query,
                                     sq_item **item, sq_call *call);

/* The match with the highest key. It ignores `below`. */
sq_status sq_tree_find_last(sq_tree *tree, sq_cursor *cursor, const sq_query *query, sq_item **item,
                            sq_call *call);

/* The same as the first two, with a short cut: work on a queue mostly asks for the item under the
 * cursor, or the one after it. */
static inline sq_item *sq_cursor_step_onto(sq_cursor *cursor, sq_key key)
{
    if (!cursor->leaf)
        return NULL;
    if (!sq_cursor_is_on(cursor, key)) {
        if (!sq_cursor_is_on(&(sq_cursor){cursor->leaf, cursor->index + 1}, key))
            return NULL;
        cursor->index++;
    }
    cursor->leaf->idle = 0;
    return sq_cursor_item(cursor);
}

static inline sq_status sq_tree_get(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_item **item,
                                    sq_call *call)
{
    *item = sq_cursor_step_onto(cursor, key);
    return *item ? SQ_OK : sq_tree_look_up(tree, cursor, key, item, call);
}

static inline sq_status sq_tree_find(sq_tree *tree, sq_cursor *cursor, const sq_query *query,
                                     sq_item **item, sq_call *call)
{
    *item = query->below == 0 ? sq_cursor_step_onto(cursor, query->from) : NULL;
    if (*item && sq_item_matches(*item, query) && sq_key_less(query->from, query->to))
        return SQ_OK;
    return sq_tree_search(tree, cursor, query, item, call);
}

/* The earliest due time in the query's range: of ready items, or else of all that are not. */
sq_status sq_tree_earliest(sq_tree *tree, const sq_query *query, int64_t *due_time, sq_call *call);

/* Returns the item for the caller to change. A new one is plain, with a value of zeros. */
sq_status sq_tree_put(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_item **item, sq_call *call);

/* Whether putting that key would need no I/O and no memory, and would dirty no page. */
static inline bool sq_cursor_has_room_for(const sq_cursor *cursor, sq_key key)
{
    return sq_cursor_covers(cursor, key) && cursor->leaf->dirty &&
           cursor->leaf->count < SQ_LEAF_ITEMS;
}

/* Whether that is so once the cursor's leaf is decompressed, which this does. It does no I/O. */
SQ_OUTLINED bool sq_tree_regain_room(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_call *call);

/* Call on changing the item under the cursor. */
static inline void sq_tree_touch(sq_tree *tree, const sq_cursor *cursor)
{
    sq_node_touch(&tree->nodes, cursor->leaf);
}

/* Removes the item under the cursor, or so many of its leaf from that one on. */
void sq_tree_remove(sq_tree *tree, sq_cursor *cursor, sq_call *call);
void sq_tree_remove_several(sq_tree *tree, sq_cursor *cursor, unsigned count, sq_call *call);

/* Fills a leaf, which must not be the last, from the front of the next. If any of that one is left,
 * it sets `*rest` to where that now starts. */
sq_status sq_tree_top_up(sq_tree *tree, sq_node *leaf, sq_key *rest, sq_call *call);

/* Merges the leaves that are waiting for it. */
void sq_tree_tidy(sq_tree *tree, sq_call *call);

/* Dirties up to `most` pages numbered `bound` or above, from `*from` on, so that they are next
 * written lower in the file. Advances `*from`, to SQ_END_KEY when no more are left. */
sq_status sq_tree_vacate(sq_tree *tree, uint64_t bound, sq_key *from, unsigned most, sq_call *call);

/* Counts in `claimed` the pages that changing a node, or the cursor's leaf, would dirty. That lets
 * a caller make sure of disk space before it commits to a change. */
static inline void sq_tree_claim_from(sq_tree *tree, sq_node *node)
{
    for (; node && !node->dirty && node->claim != tree->claim; node = node->parent) {
        node->claim = tree->claim;
        tree->claimed++;
    }
}

static inline void sq_tree_claim(sq_tree *tree, const sq_cursor *cursor)
{
    sq_tree_claim_from(tree, cursor->leaf);
}

static inline void sq_tree_forget_claims(sq_tree *tree)
{
    tree->claim += 2;
    tree->claim |= 1; /* a node starts with 0 */
    tree->claimed = 0;
}

#endif
