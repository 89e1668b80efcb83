/* The order of keys, and what an item means to a search. */
#ifndef SQ_ITEMS_H
#define SQ_ITEMS_H

#include "base/format.h"

#define SQ_FIRST_KEY ((sq_key){0, 0})
#define SQ_END_KEY ((sq_key){UINT64_MAX, UINT64_MAX})

static inline bool sq_key_less(sq_key a, sq_key b)
{
#ifdef __SIZEOF_INT128__
    return ((__uint128_t)a.major << 64 | a.minor) < ((__uint128_t)b.major << 64 | b.minor);
#else
    return a.major < b.major || (a.major == b.major && a.minor < b.minor);
#endif
}

static inline bool sq_key_equal(sq_key a, sq_key b)
{
    return a.major == b.major && a.minor == b.minor;
}

static inline sq_key sq_key_after(sq_key key)
{
    return (sq_key){key.major + (key.minor == UINT64_MAX), key.minor + 1};
}

/* When the delay, lease or window of an item with this mark ends. */
static inline int64_t sq_due_of(const sq_item *item, uint8_t mark)
{
    const uint8_t timed = SQ_MARK_UNACKED | SQ_MARK_DELAYED | SQ_MARK_TIMED;
    return (mark & timed) && item->entry.due > 0 ? item->entry.due : SQ_NEVER;
}

#endif
