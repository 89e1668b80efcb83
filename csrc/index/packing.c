#include "index/packing.h"

enum {
    /* A run ends with the leaf that was being filled, the one with its last key, and what has been
     * split off that. */
    UNPACKED_LEAVES = 4,
};

/* Packing moves a queue's tail to another leaf, so its own cursor is the worse hint. */
static sq_status seek(sq_tree *tree, const sq_packer *packer, sq_cursor *cursor, sq_key key,
                      sq_call *call)
{
    if (sq_cursor_covers(&packer->cursor, key))
        *cursor = packer->cursor;
    return sq_tree_seek(tree, cursor, key, call);
}

/* ---- Claiming ---- */

static uint64_t leaves_after(const sq_packer *run)
{
    uint64_t items = run->items + run->added;
    if (run->leaves <= 1 && items <= SQ_LEAF_ITEMS)
        return run->leaves;
    uint64_t split = 2 * run->leaves + (run->added + SQ_ITEMS_PER_SPLIT - 2) / SQ_ITEMS_PER_SPLIT;
    return run->packs ? sq_min(split, items / SQ_LEAF_ITEMS + UNPACKED_LEAVES) : split;
}

uint64_t sq_packer_pages(const sq_packer *packer)
{
    uint64_t leaves = packer->pages + leaves_after(packer);
    return leaves + leaves / (SQ_BRANCH_SLOTS / 2);
}

sq_status sq_packer_claim(sq_tree *tree, sq_packer *packer, sq_cursor *cursor, sq_key key,
                          uint64_t count, bool packs, sq_call *call)
{
    SQ_TRY(seek(tree, packer, cursor, key, call));
    packer->cursor = *cursor;
    if (packs != packer->packs || !sq_key_less(key, packer->high)) {
        sq_key low, high;
        sq_node_bounds(cursor->leaf, &low, &high);
        if (!packs || !packer->packs || !sq_key_equal(low, packer->high))
            *packer = (sq_packer){*cursor, packs, .pages = packer->pages + leaves_after(packer)};
        packer->high = high;
        packer->leaves++;
        packer->items += cursor->leaf->count;
        sq_tree_claim_from(tree, cursor->leaf->parent);
    }
    packer->added += count;
    return SQ_OK;
}

/* ---- Inserting ---- */

static sq_status pack_until(sq_tree *tree, sq_packer *packer, sq_key end, sq_call *call)
{
    while (sq_key_less(packer->open, end)) {
        sq_cursor open = {0};
        SQ_TRY(sq_tree_seek(tree, &open, packer->open, call));
        if (!sq_key_less(open.leaf->high, end))
            break;
        SQ_TRY(sq_tree_top_up(tree, open.leaf, &packer->open, call));
    }
    return SQ_OK;
}

sq_status sq_packer_advance(sq_tree *tree, sq_packer *packer, sq_cursor *cursor, sq_key key,
                            sq_call *call)
{
    if (!packer->packs || !sq_cursor_covers(&packer->cursor, key)) {
        sq_key low, high;
        SQ_TRY(sq_tree_seek(tree, cursor, key, call));
        sq_node_bounds(cursor->leaf, &low, &high);
        if (!packer->packs || sq_key_less(packer->high, low))
            *packer = (sq_packer){.packs = true, .open = low};
        if (sq_key_less(packer->high, high))
            packer->high = high;
        SQ_TRY(pack_until(tree, packer, low, call));
    }
    SQ_TRY(seek(tree, packer, cursor, key, call));
    packer->cursor = *cursor;
    return SQ_OK;
}
