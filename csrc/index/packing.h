/* Bulk insertion: adding to the tails of many queues, in order of key.
 *
 * Short queues share leaves, so a fanout to them all fills every leaf at once. Splitting each would
 * leave the index half empty, and the disk must have room for it twice over until a checkpoint. So
 * over a *run* of adjacent leaves, those that the insertion has passed are packed full. That also
 * tells beforehand how many pages a run will take. */
#ifndef SQ_PACKING_H
#define SQ_PACKING_H

#include "index/tree.h"

/* Start with all zeros, for the claims and again for the insertion. */
typedef struct sq_packer {
    sq_cursor cursor;
    bool packs;                    /* or else the run is one leaf, which splits as any does */
    sq_key high;                   /* where the run ends so far */
    sq_key open;                   /* its leaves before this key are full */
    uint64_t leaves, items, added; /* of the run */
    uint64_t pages;                /* of the runs before it */
} sq_packer;

/* Loads the leaf for `count` new items at `key`, and claims the branches above it. */
sq_status sq_packer_claim(sq_tree *tree, sq_packer *packer, sq_cursor *cursor, sq_key key,
                          uint64_t count, bool packs, sq_call *call);

/* The pages that all of it will need beyond those branches, for the caller to claim. */
uint64_t sq_packer_pages(const sq_packer *packer);

/* Call before putting items at `key`, if their claim packs. It can be called again after an error.
 */
sq_status sq_packer_advance(sq_tree *tree, sq_packer *packer, sq_cursor *cursor, sq_key key,
                            sq_call *call);

#endif
