/* A seeded hash table. An item is found by some bytes within a scope, which is any number, such as
 * the address of the item's parent in a tree.
 *
 * It grows and shrinks by linear hashing, a bucket at a time, so no call rehashes all of it:
 *
 *     mask / 2 < buckets in use <= mask + 1, unless it is empty
 *
 * Most lookups in a trie find nothing. So each bucket has a filter, in which each of its items sets
 * one bit. The filters are small enough to stay in the CPU's cache when the items do not.
 *
 * An item starts with an `sq_hash_entry`, and is one allocation that ends with a copy of its key.
 * An empty table holds no memory, so a table is freed by deleting its items. */
#ifndef SQ_ROUTING_HASH_TABLE_H
#define SQ_ROUTING_HASH_TABLE_H

#include "spillq_routing.h"

typedef struct sq_hash_entry {
    struct sq_hash_entry *next;
    uint64_t hash, scope;
    sq_bytes key;
} sq_hash_entry;

/* Start with the seed, which must outlive the table, and zeros. */
typedef struct sq_hash_table {
    const sq_hash_seed *seed;
    sq_hash_entry **buckets;
    uint16_t *filters;
    size_t used, mask; /* of both */
    size_t bucket_capacity, filter_capacity;
    size_t count;
} sq_hash_table;

bool sq_same_bytes(sq_bytes a, sq_bytes b);

/* The item, or NULL. */
void *sq_hash_find(const sq_hash_table *table, uint64_t scope, sq_bytes key);

/* The same in two steps, for a key that is looked up in several scopes. It borrows the bytes. */
typedef struct sq_hash_key {
    sq_bytes bytes;
    uint64_t digest;
} sq_hash_key;

sq_hash_key sq_hash_digest(const sq_hash_table *table, sq_bytes key);
void *sq_hash_find_digested(const sq_hash_table *table, uint64_t scope, sq_hash_key key);

/* Makes an item of `size` bytes, all zeros after its entry, for a key that the scope does not have
 * yet. The table owns it. Returns NULL, changing nothing, if memory runs out. */
void *sq_hash_add(sq_hash_table *table, uint64_t scope, sq_bytes key, size_t size);

/* Takes the item out. The caller owns it from now on, and frees it with free(). */
void sq_hash_detach(sq_hash_table *table, sq_hash_entry *entry);

/* Takes the item out, and frees it. */
void sq_hash_delete(sq_hash_table *table, sq_hash_entry *entry);

#endif
