/* Changes to leaves that have left the cache without being written.
 *
 * Keys are hashed, so among many of them each call reads a leaf, changes one item, and will not
 * come back to it soon. Writing it would cost several times the read. So the latest such leaves
 * keep a copy of the page that they were read from, their *base*. When one goes, only its
 * difference from that stays in memory, as a *delta*, and the next checkpoint writes the leaf once
 * for all changes.
 *
 * A delta is known by a number, which is never 0. They lie in buffers of the cache, which are given
 * back together when the last is dropped: at each checkpoint, if not before. */
#ifndef SQ_DELTAS_H
#define SQ_DELTAS_H

#include "index/buffers.h"

enum {
    SQ_BASES = 16,
    SQ_DELTA_SIZES = 6, /* each twice the last */
};

typedef struct sq_base {
    sq_node *leaf; /* or NULL */
    sq_page_link link;
} sq_base;

/* Start with all zeros. */
typedef struct sq_deltas {
    sq_base bases[SQ_BASES]; /* in a ring */
    sq_page *base_pages;
    unsigned oldest_base;
    sq_page_buffer **blocks;
    size_t block_count, capacity;
    size_t count;
    uint32_t unused; /* the number of the first place that has never been given out */
    uint32_t free[SQ_DELTA_SIZES];
} sq_deltas;

void sq_deltas_close(sq_deltas *deltas, sq_buffers *buffers);

/* Copies the page over the oldest base, and returns the copy. NULL if memory has run out. */
const sq_page *sq_base_add(sq_deltas *deltas, sq_base base, const sq_page *page);

/* NULL if it has none. */
sq_base *sq_base_of(sq_deltas *deltas, const sq_node *leaf);

/* Returns 0 if the items differ too much from the base, or if memory has run out. */
uint32_t sq_delta_add(sq_deltas *deltas, sq_buffers *buffers, const sq_base *base,
                      const sq_item *items, unsigned count);

/* As sq_difference_apply. */
bool sq_delta_apply(const sq_deltas *deltas, uint32_t delta, const sq_page *base, sq_page *page);
void sq_delta_drop(sq_deltas *deltas, sq_buffers *buffers, uint32_t delta);

#endif
