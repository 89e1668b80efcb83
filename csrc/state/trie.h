/* Keeps the keys of a table's rows in order, for listing them. A row is found by its digest.
 *
 * The index has keys of a fixed size, so a table has a trie in it. An edge is an item, keyed by its
 * node and the next 7 bytes of a key. It leads to another node, or to the only row whose key starts
 * so. The whole text of each key is kept under its row's id. The root is the table's generation,
 * so a purge starts a new trie, and the old one goes as its rows are reaped. No record names a
 * node, and no node is ever empty. */
#ifndef SQ_TRIE_H
#define SQ_TRIE_H

#include "state/state.h"

enum {
    SQ_EDGE_BYTES = 7
};

/* The most items that adding a key of this size can make. */
static inline uint64_t sq_trie_items(size_t size)
{
    return size / SQ_EDGE_BYTES + size / SQ_CHUNK_SIZE + 3;
}

/* Takes the place of any row that has this key. */
sq_status sq_trie_add(sq_state *state, uint64_t generation, sq_bytes text, uint64_t row,
                      sq_call *call);

/* For the key of a row's entry. */
sq_status sq_trie_remove(sq_state *state, sq_key entry, sq_call *call);

/* Each loads and claims the pages that doing so will change. */
sq_status sq_trie_claim_addition(sq_state *state, uint64_t generation, sq_bytes text,
                                 sq_call *call);
sq_status sq_trie_claim_removal(sq_state *state, sq_key entry, sq_call *call);

/* Finds the row with the least key that is not below `from`, or else sets `*row` to 0. */
sq_status sq_trie_seek(sq_state *state, uint64_t generation, sq_bytes from, uint64_t *row,
                       sq_key_text *text, sq_call *call);

#endif
