#include "log/payload.h"

#include <stdlib.h>

sq_payload *sq_payload_new(size_t size)
{
    sq_payload *payload = malloc(sizeof *payload + size);
    if (payload) {
        atomic_init(&payload->references, 1);
        payload->size = size;
        payload->pins = 0;
        payload->listed = false;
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

static void join_line(sq_payload_table *table, sq_payload *payload)
{
    payload->older = table->newest;
    payload->newer = NULL;
    *(table->newest ? &table->newest->newer : &table->oldest) = payload;
    table->newest = payload;
    table->bytes += payload->size;
}

static void leave_line(sq_payload_table *table, sq_payload *payload)
{
    *(payload->older ? &payload->older->newer : &table->oldest) = payload->newer;
    *(payload->newer ? &payload->newer->older : &table->newest) = payload->older;
    table->bytes -= payload->size;
}

static void insert(sq_payload_table *table, sq_payload *payload)
{
    hash_in(table, payload);
    if (payload->pins == 0)
        join_line(table, payload);
    payload->listed = true;
    table->count++;
}

static void take_out(sq_payload_table *table, sq_payload *payload)
{
    sq_payload **link = bucket_of(table, payload->position);
    while (*link != payload)
        link = &(*link)->same_bucket;
    *link = payload->same_bucket;
    if (payload->pins == 0)
        leave_line(table, payload);
    payload->listed = false;
    table->count--;
}

static bool grow(sq_payload_table *table)
{
    size_t old_count = table->bucket_count, count = old_count ? old_count * 2 : 64;
    sq_payload **old = table->buckets,
               **buckets = (sq_payload **)calloc(count, sizeof(sq_payload *));
    if (!buckets)
        return false;
    table->buckets = buckets;
    table->bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (sq_payload *payload = old[i], *next; payload; payload = next) {
            next = payload->same_bucket;
            hash_in(table, payload);
        }
    }
    free((void *)old);
    return true;
}

sq_payload *sq_payloads_get(sq_payload_table *table, uint64_t position)
{
    sq_payload *payload = find(table, position);
    return payload ? sq_payload_retain(payload) : NULL;
}

sq_status sq_payloads_add(sq_payload_table *table, uint64_t position, sq_payload *payload,
                          sq_call *call)
{
    if (table->count == table->bucket_count && !grow(table))
        return SQ_FAIL_MEMORY(call);
    payload->position = position;
    insert(table, sq_payload_retain(payload));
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

void sq_payloads_pin(sq_payload_table *table, sq_payload *payload)
{
    if (payload->pins++ > 0)
        return;
    if (payload->listed)
        leave_line(table, payload);
    table->pinned_bytes += sq_payload_cost(payload->size);
    sq_payload_retain(payload);
}

void sq_payloads_unpin(sq_payload_table *table, sq_payload *payload)
{
    if (--payload->pins > 0)
        return;
    table->pinned_bytes -= sq_payload_cost(payload->size);
    if (!payload->listed) {
        sq_payload_release(payload);
        return;
    }
    join_line(table, payload);
    if (atomic_fetch_sub(&payload->references, 1) == 2)
        sq_payloads_forget(table, payload->position);
}

void sq_payloads_trim(sq_payload_table *table, uint64_t extra, size_t patience)
{
    while (table->oldest && table->bytes + extra > table->budget && patience > 0) {
        sq_payload *payload = table->oldest;
        SQ_ASSERT(!payload->older && payload->pins == 0);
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
