#include "log/payload.h"

#include <stdlib.h>

sq_payload *sq_payload_new(size_t size)
{
    sq_payload *payload = malloc(sizeof *payload + size);
    if (payload) {
        atomic_init(&payload->references, 1);
        payload->size = size;
    }
    return payload;
}

sq_bytes sq_payload_bytes(const sq_payload *payload)
{
    return (sq_bytes){payload->bytes, payload->size};
}

static bool has_one_holder(const sq_payload *payload)
{
    return atomic_load_explicit(&payload->references, memory_order_acquire) == 1;
}

sq_payload *sq_payload_reuse(sq_payload **scratch, size_t size)
{
    if (!*scratch)
        *scratch = sq_payload_new(SQ_SHARE_FROM);
    if (!*scratch || !has_one_holder(*scratch))
        return sq_payload_new(size);
    atomic_store_explicit(&(*scratch)->references, 2, memory_order_relaxed);
    (*scratch)->size = size;
    return *scratch;
}

void sq_payload_release(sq_payload *payload)
{
    if (payload && (has_one_holder(payload) || atomic_fetch_sub(&payload->references, 1) == 1))
        free(payload);
}

static sq_payload **bucket_of(const sq_payload_table *table, uint64_t position)
{
    uint64_t hash = (position * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static sq_payload *find(const sq_payload_table *table, uint64_t position)
{
    sq_payload *payload = table->count > 0 ? *bucket_of(table, position) : NULL;
    while (payload && payload->position != position)
        payload = payload->same_bucket;
    return payload;
}

static void hash_in(sq_payload_table *table, sq_payload *payload)
{
    sq_payload **bucket = bucket_of(table, payload->position);
    payload->same_bucket = *bucket;
    *bucket = payload;
}

static void insert(sq_payload_table *table, sq_payload *payload)
{
    hash_in(table, payload);
    payload->older = table->newest;
    payload->newer = NULL;
    *(table->newest ? &table->newest->newer : &table->oldest) = payload;
    table->newest = payload;
    table->count++;
    table->bytes += payload->size;
}

static void take_out(sq_payload_table *table, sq_payload *payload)
{
    sq_payload **link = bucket_of(table, payload->position);
    while (*link != payload)
        link = &(*link)->same_bucket;
    *link = payload->same_bucket;
    *(payload->older ? &payload->older->newer : &table->oldest) = payload->newer;
    *(payload->newer ? &payload->newer->older : &table->newest) = payload->older;
    table->count--;
    table->bytes -= payload->size;
}

static bool grow(sq_payload_table *table)
{
    size_t count = table->bucket_count ? table->bucket_count * 2 : 64;
    sq_payload **buckets = (sq_payload **)calloc(count, sizeof(sq_payload *));
    if (!buckets)
        return false;
    free((void *)table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
    for (sq_payload *payload = table->oldest; payload; payload = payload->newer)
        hash_in(table, payload);
    return true;
}

sq_payload *sq_payloads_get(sq_payload_table *table, uint64_t position)
{
    sq_payload *payload = find(table, position);
    if (payload)
        atomic_fetch_add(&payload->references, 1);
    return payload;
}

sq_status sq_payloads_add(sq_payload_table *table, uint64_t position, sq_payload *payload,
                          sq_call *call)
{
    if (table->count == table->bucket_count && !grow(table))
        return SQ_FAIL_MEMORY(call);
    atomic_fetch_add(&payload->references, 1);
    payload->position = position;
    insert(table, payload);
    return SQ_OK;
}

void sq_payloads_forget(sq_payload_table *table, uint64_t position)
{
    sq_payload *payload = find(table, position);
    if (payload) {
        take_out(table, payload);
        sq_payload_release(payload);
    }
}

void sq_payloads_move(sq_payload_table *table, uint64_t from, uint64_t to)
{
    sq_payload *payload = find(table, from);
    if (payload) {
        take_out(table, payload);
        payload->position = to;
        insert(table, payload);
    }
}

void sq_payloads_trim(sq_payload_table *table, uint64_t extra, size_t patience)
{
    while (table->oldest && table->bytes + extra > table->budget && patience > 0) {
        sq_payload *payload = table->oldest;
        SQ_ASSERT(!payload->older);
        take_out(table, payload);
        if (has_one_holder(payload)) {
            free(payload);
        } else {
            insert(table, payload);
            patience--;
        }
    }
}

void sq_payloads_free(sq_payload_table *table)
{
    for (sq_payload *payload = table->oldest, *newer; payload; payload = newer) {
        newer = payload->newer;
        sq_payload_release(payload);
    }
    free((void *)table->buckets);
    *table = (sq_payload_table){0};
}
