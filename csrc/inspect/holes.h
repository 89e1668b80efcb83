/* A hole is a range of keys that a damaged page of the index hides.
 *
 * Holes are added in order of key and never overlap. Their owner frees `items`. */
#ifndef SQ_INSPECT_HOLES_H
#define SQ_INSPECT_HOLES_H

#include "inspect/salvage_index.h"
#include "inspect/source.h"

typedef struct sq_hole {
    sq_key low, high;
    uint32_t page;   /* SQ_NO_PAGE if the hole is the whole index */
    const char *why; /* NULL if it has been reported */
    uint8_t marks;   /* of the items in it, as its parent sums them up */
} sq_hole;

typedef struct sq_holes {
    sq_hole *items;
    size_t count, capacity;
    uint8_t marks; /* of them all */
} sq_holes;

sq_status sq_add_hole(sq_holes *holes, sq_hole hole, sq_call *call);
bool sq_holes_touch(const sq_holes *holes, sq_key from, sq_key to);
bool sq_generation_has_holes(const sq_holes *holes, const sq_known_queue *queue);

static inline bool sq_in_hole(const sq_holes *holes, sq_key key)
{
    return sq_holes_touch(holes, key, sq_key_after(key));
}

/* Entries lie in two ranges of keys, but no other item has their marks. */
static inline bool sq_kind_has_holes(const sq_holes *holes, sq_kind kind)
{
    if (kind == SQ_KIND_ENTRY)
        return holes->marks & ~(SQ_MARK_PLAIN | SQ_MARK_TIMED);
    return sq_holes_touch(holes, sq_key_of(kind, 0, 0), sq_key_of(kind + 1, 0, 0));
}

/* Whether they hide any item that refers to a payload. */
static inline bool sq_holes_hide_references(const sq_holes *holes)
{
    return sq_kind_has_holes(holes, SQ_KIND_SHARED) || sq_kind_has_holes(holes, SQ_KIND_ENTRY);
}

/* Whether the index could have shown all of the queue: its record, and each of its entries. */
bool sq_is_countable(const sq_holes *holes, const sq_known_queue *queue);

/* Reports each hole once for each known queue whose entries it may hide. */
sq_status sq_report_holes(const sq_holes *holes, const sq_salvage_index *salvage,
                          sq_source *source);

#endif
