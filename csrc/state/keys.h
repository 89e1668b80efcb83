/* Where each kind of item lies in the index.
 *
 * A queue's entries lie on its generation, in order of delivery: by lane, highest first, and then
 * by id. Purging gives a queue a new generation, and the old one is reaped in the background. */
#ifndef SQ_KEYS_H
#define SQ_KEYS_H

#include "index/tree.h"

static inline sq_key sq_key_of(sq_kind kind, uint64_t owner, uint64_t minor)
{
    return (sq_key){(uint64_t)kind << 56 | owner, minor};
}

static inline uint64_t sq_kind_of(sq_key key)
{
    return key.major >> 56;
}

static inline uint64_t sq_owner_of(sq_key key)
{
    return key.major & ((UINT64_C(1) << 56) - 1);
}

static inline sq_key sq_entry_key(uint64_t generation, uint8_t lane, uint64_t id)
{
    return sq_key_of(SQ_KIND_ENTRY, generation << 8 | (uint8_t)~lane, id);
}

static inline uint8_t sq_lane_of(sq_key key)
{
    return (uint8_t)~key.major;
}

static inline uint64_t sq_generation_of(sq_key key)
{
    return key.major << 8 >> 16;
}

static inline sq_query sq_query_between(sq_key from, sq_key to, uint8_t marks)
{
    return (sq_query){.from = from, .to = to, .due = SQ_NEVER, .marks = marks};
}

static inline sq_query sq_query_generation(uint64_t generation, uint8_t marks)
{
    return sq_query_between(sq_entry_key(generation, UINT8_MAX, 0),
                            sq_entry_key(generation + 1, UINT8_MAX, 0), marks);
}

static inline sq_query sq_query_kind(sq_kind kind)
{
    return sq_query_between(sq_key_of(kind, 0, 0), sq_key_of(kind + 1, 0, 0), SQ_MARK_ANY);
}

static inline sq_query sq_query_owner(sq_kind kind, uint64_t owner)
{
    return sq_query_between(sq_key_of(kind, owner, 0), sq_key_of(kind, owner + 1, 0), SQ_MARK_ANY);
}

/* Finds the next match, and moves the query past it. */
static inline sq_status sq_next_item(sq_tree *tree, sq_cursor *cursor, sq_query *query,
                                     sq_item **item, sq_call *call)
{
    SQ_TRY(sq_tree_find(tree, cursor, query, item, call));
    if (*item)
        query->from = sq_key_after((*item)->key);
    return SQ_OK;
}

#endif
