#include "routing/hash_table.h"

#include <stdlib.h>

#include "base/bytes.h"

enum {
    BLOCK = 16
};

typedef struct block {
    uint64_t low, high;
} block;

/* Up to BLOCK bytes. Runs of one size give equal blocks only if they are equal. */
static inline block load(const uint8_t *at, size_t size)
{
    block loaded = {0};
    if (size >= 8) {
        memcpy(&loaded.low, at, 8);
        memcpy(&loaded.high, at + size - 8, 8);
    } else if (size >= 4) {
        memcpy(&loaded.low, at, 4);
        memcpy(&loaded.high, at + size - 4, 4);
    } else if (size > 0) {
        loaded.low = at[0] | (uint64_t)at[size / 2] << 8;
        loaded.high = at[size - 1];
    }
    return loaded;
}

static inline uint64_t folded_product(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Each factor has a secret in it, so that no key can make one zero, or swap the two. */
sq_hash_key sq_hash_digest(const sq_hash_table *table, sq_bytes key)
{
    const uint64_t *secret = table->seed->words;
    const uint8_t *at = key.data;
    size_t left = key.size;
    uint64_t state = secret[0];
    for (; left > BLOCK; at += BLOCK, left -= BLOCK) {
        block whole = load(at, BLOCK);
        state = folded_product(whole.low ^ secret[1], whole.high ^ state);
    }
    block last = load(at, left);
    state = folded_product(last.low ^ secret[1], last.high ^ state);
    return (sq_hash_key){.bytes = key, .digest = state ^ key.size ^ secret[2]};
}

static inline uint64_t hash_of(const sq_hash_table *table, uint64_t scope, sq_hash_key key)
{
    return folded_product(key.digest, scope ^ table->seed->words[3]);
}

bool sq_same_bytes(sq_bytes a, sq_bytes b)
{
    if (a.size != b.size)
        return false;
    if (a.size > BLOCK)
        return memcmp(a.data, b.data, a.size) == 0;
    block first = load(a.data, a.size), second = load(b.data, a.size);
    return first.low == second.low && first.high == second.high;
}

static inline size_t bucket_of(const sq_hash_table *table, uint64_t hash)
{
    size_t index = hash & table->mask;
    return index < table->used ? index : index & table->mask / 2;
}

static inline uint16_t filter_bit(uint64_t hash)
{
    return (uint16_t)(1U << (hash >> 60));
}

void *sq_hash_find_digested(const sq_hash_table *table, uint64_t scope, sq_hash_key key)
{
    if (table->count == 0)
        return NULL;
    uint64_t hash = hash_of(table, scope, key);
    size_t bucket = bucket_of(table, hash);
    if (!(table->filters[bucket] & filter_bit(hash)))
        return NULL;
    sq_hash_entry *entry = table->buckets[bucket];
    while (entry &&
           !(entry->hash == hash && entry->scope == scope && sq_same_bytes(entry->key, key.bytes)))
        entry = entry->next;
    return entry;
}

void *sq_hash_find(const sq_hash_table *table, uint64_t scope, sq_bytes key)
{
    return sq_hash_find_digested(table, scope, sq_hash_digest(table, key));
}

/* Empties the bucket, and returns the chain that was in it. */
static sq_hash_entry *take_chain(sq_hash_table *table, size_t bucket)
{
    sq_hash_entry *chain = table->buckets[bucket];
    table->buckets[bucket] = NULL;
    table->filters[bucket] = 0;
    return chain;
}

/* Puts each entry of a chain into the bucket that it belongs in now. */
static void distribute(sq_hash_table *table, sq_hash_entry *chain)
{
    while (chain) {
        sq_hash_entry *entry = chain;
        size_t bucket = bucket_of(table, entry->hash);
        chain = entry->next;
        entry->next = table->buckets[bucket];
        table->buckets[bucket] = entry;
        table->filters[bucket] |= filter_bit(entry->hash);
    }
}

static void add_bucket(sq_hash_table *table)
{
    size_t added = table->used++;
    if (added > table->mask)
        table->mask = table->mask * 2 + 1;
    table->buckets[added] = NULL;
    table->filters[added] = 0;
    distribute(table, take_chain(table, added & table->mask / 2));
}

static void drop_bucket(sq_hash_table *table)
{
    sq_hash_entry *chain = take_chain(table, --table->used);
    if (table->used == table->mask / 2 + 1)
        table->mask /= 2;
    distribute(table, chain);
}

/* An array that is too large does no harm, so neither does a failure. */
static void *halve_if_sparse(void *items, size_t *capacity, size_t used, size_t item_size)
{
    void *fewer = used <= *capacity / 4 ? realloc(items, *capacity / 2 * item_size) : NULL;
    if (!fewer)
        return items;
    *capacity /= 2;
    return fewer;
}

static void shrink(sq_hash_table *table)
{
    if (table->count == 0) {
        free(table->buckets);
        free(table->filters);
        *table = (sq_hash_table){.seed = table->seed};
        return;
    }
    while (table->used > 2 * table->count)
        drop_bucket(table);
    table->buckets = halve_if_sparse(table->buckets, &table->bucket_capacity, table->used,
                                     sizeof(sq_hash_entry *));
    table->filters =
        halve_if_sparse(table->filters, &table->filter_capacity, table->used, sizeof(uint16_t));
}

static bool reserve_buckets(sq_hash_table *table, size_t count)
{
    return sq_array_reserve(&table->buckets, &table->bucket_capacity, count,
                            sizeof(sq_hash_entry *)) &&
           sq_array_reserve(&table->filters, &table->filter_capacity, count, sizeof(uint16_t));
}

void *sq_hash_add(sq_hash_table *table, uint64_t scope, sq_bytes key, size_t size)
{
    sq_hash_entry *entry =
        reserve_buckets(table, table->count + 1) ? calloc(1, size + key.size) : NULL;
    if (!entry) {
        shrink(table);
        return NULL;
    }
    uint8_t *copy = (uint8_t *)entry + size;
    if (key.size > 0)
        memcpy(copy, key.data, key.size);
    *entry = (sq_hash_entry){.hash = hash_of(table, scope, sq_hash_digest(table, key)),
                             .scope = scope,
                             .key = {copy, key.size}};
    if (++table->count > table->used)
        add_bucket(table);
    distribute(table, entry);
    return entry;
}

void sq_hash_detach(sq_hash_table *table, sq_hash_entry *entry)
{
    sq_hash_entry *chain = take_chain(table, bucket_of(table, entry->hash)), **place = &chain;
    while (*place != entry)
        place = &(*place)->next;
    *place = entry->next;
    distribute(table, chain);
    table->count--;
    shrink(table);
}

void sq_hash_delete(sq_hash_table *table, sq_hash_entry *entry)
{
    sq_hash_detach(table, entry);
    free(entry);
}
