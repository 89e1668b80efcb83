/* Where each kind of item lies in the index.
 *
 * A queue's entries lie on its generation, in order of delivery: by lane, highest first, and then
 * by id. Purging gives a queue a new generation, and the old one is reaped in the background.
 *
 * A lane is a priority. It takes 8 bits of the key, or 32 on a *wide* generation, which therefore
 * has a shorter number from a counter of its own. */
#ifndef SQ_KEYS_H
#define SQ_KEYS_H

#include "index/tree.h"

static inline sq_key sq_key_of(sq_kind kind, uint64_t owner, uint64_t minor)
{
    return (sq_key){(uint64_t)kind << 56 | owner, minor};
}

static inline uint64_t sq_kind_of(sq_key key)
{
    return key.major >= SQ_WIDE_ENTRY ? SQ_KIND_ENTRY : key.major >> 56;
}

static inline uint64_t sq_owner_of(sq_key key)
{
    return key.major & ((UINT64_C(1) << 56) - 1);
}

static inline bool sq_is_wide(uint64_t generation)
{
    return generation >= SQ_FIRST_WIDE;
}

static inline int32_t sq_top_lane(uint64_t generation)
{
    return sq_is_wide(generation) ? INT32_MAX : UINT8_MAX;
}

static inline sq_key sq_entry_key(uint64_t generation, int32_t lane, uint64_t id)
{
    if (SQ_UNLIKELY(sq_is_wide(generation)))
        return (sq_key){SQ_WIDE_ENTRY | generation << 32 | (INT32_MAX - (uint32_t)lane), id};
    return sq_key_of(SQ_KIND_ENTRY, generation << 8 | (uint8_t)~lane, id);
}

static inline int32_t sq_lane_of(sq_key key)
{
    if (SQ_UNLIKELY(key.major >= SQ_WIDE_ENTRY))
        return (int32_t)(INT32_MAX - (uint32_t)key.major);
    return (uint8_t)~key.major;
}

/* Where the entries of lower priorities start. */
static inline sq_key sq_next_lane(sq_key key)
{
    return (sq_key){key.major + 1, 0};
}

static inline uint64_t sq_generation_of(sq_key key)
{
    return key.major >= SQ_WIDE_ENTRY ? SQ_FIRST_WIDE + (key.major << 1 >> 33)
                                      : key.major << 8 >> 16;
}

static inline sq_query sq_query_between(sq_key from, sq_key to, uint8_t marks)
{
    return (sq_query){.from = from, .to = to, .due = SQ_NEVER, .marks = marks};
}

static inline sq_query sq_query_generation(uint64_t generation, uint8_t marks)
{
    sq_key first = sq_entry_key(generation, sq_top_lane(generation), 0);
    uint64_t lanes = UINT64_C(1) << (sq_is_wide(generation) ? 32 : 8);
    return sq_query_between(first, (sq_key){first.major + lanes, 0}, marks);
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
        sq_query_pass(query, (*item)->key);
    return SQ_OK;
}

#endif
