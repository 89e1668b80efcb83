#include "log/payload.h"

#include <stdalign.h>
#include <stdlib.h>

enum {
    TRIM_PATIENCE = 8,
    BLOCK_SIZE = 8 * SQ_SHARE_FROM,
};

static sq_payload *start(sq_payload *payload, size_t size)
{
    atomic_init(&payload->references, 1);
    payload->size = size;
    payload->pins = 0;
    payload->listed = payload->retired = payload->carved = payload->loaded = false;
    return payload;
}

sq_payload *sq_payload_new(size_t size)
{
    sq_payload *payload = malloc(sizeof *payload + size);
    return payload ? start(payload, size) : NULL;
}

sq_bytes sq_payload_bytes(const sq_payload *payload)
{
    return (sq_bytes){payload->bytes, payload->size};
}

static bool has_one_holder(const sq_payload *payload)
{
    return atomic_load_explicit(&payload->references, memory_order_acquire) == 1;
}

static bool lets_go_last(sq_payload *payload)
{
    return has_one_holder(payload) || atomic_fetch_sub(&payload->references, 1) == 1;
}

void sq_arena_free(sq_arena *arena)
{
    sq_payload *block = arena->block;
    if (block && atomic_fetch_sub(&block->references, arena->references) == arena->references)
        free(block);
}

void sq_payload_release_into(sq_payload *payload, sq_arena *owed)
{
    if (!payload || !lets_go_last(payload))
        return;
    if (!payload->carved) {
        free(payload);
    } else if (payload->block == owed->block) {
        owed->references++;
    } else {
        sq_arena_free(owed);
        *owed = (sq_arena){payload->block, .references = 1};
    }
}

void sq_payload_release(sq_payload *payload)
{
    sq_arena owed = {0};
    sq_payload_release_into(payload, &owed);
    sq_arena_free(&owed);
}

static void start_block(sq_arena *arena, sq_payload *block)
{
    *arena = (sq_arena){block, .references = BLOCK_SIZE / sizeof(sq_payload) + 1};
    atomic_store_explicit(&block->references, arena->references, memory_order_relaxed);
}

sq_payload *sq_payload_in(void *memory, size_t size)
{
    sq_payload *payload = start(memory, size);
    payload->carved = true;
    payload->block = NULL;
    return payload;
}

sq_payload *sq_payload_carve(sq_arena *arena, size_t size)
{
    size_t taken = (sizeof(sq_payload) + size + alignof(sq_payload) - 1) & -alignof(sq_payload);
    sq_payload *block = arena->block;
    if (block &&
        atomic_load_explicit(&block->references, memory_order_acquire) == arena->references) {
        start_block(arena, block);
    } else if (!block || arena->used + taken > BLOCK_SIZE) {
        block = sq_payload_new(BLOCK_SIZE);
        if (!block)
            return NULL;
        sq_arena_free(arena);
        start_block(arena, block);
    }
    sq_payload *payload = sq_payload_in(block->bytes + arena->used, size);
    arena->used += taken;
    arena->references--;
    payload->block = block;
    return payload;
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
    SQ_ASSERT(!payload->retired);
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

static void push_retired(sq_payload_table *table, sq_payload *payload)
{
    payload->retired = true;
    payload->newer = NULL;
    *(table->first_retired ? &table->last_retired->newer : &table->first_retired) = payload;
    table->last_retired = payload;
    table->bytes += payload->size;
}

static sq_payload *pop_retired(sq_payload_table *table)
{
    sq_payload *payload = table->first_retired;
    table->first_retired = payload->newer;
    payload->retired = false;
    table->bytes -= payload->size;
    return payload;
}

void sq_payloads_retire(sq_payload_table *table, uint64_t position)
{
    sq_payload *payload = find(table, position);
    if (!payload)
        return;
    take_out(table, payload);
    if (payload->pins == 0 && payload->size >= SQ_SHARE_FROM &&
        table->bytes + payload->size <= table->budget)
        push_retired(table, payload);
    else
        sq_payload_release(payload);
}

void sq_payloads_drop_retired(sq_payload_table *table)
{
    while (table->first_retired)
        sq_payload_release(pop_retired(table));
}

/* The oldest retired one, cut to size, or NULL. */
static sq_payload *reuse_retired(sq_payload_table *table, size_t size)
{
    sq_payload *retired = pop_retired(table);
    if (!has_one_holder(retired)) {
        push_retired(table, retired);
        return NULL;
    }
    sq_payload *cut = retired->size >= size ? realloc(retired, sizeof *retired + size) : NULL;
    if (cut)
        cut->size = size;
    else
        free(retired);
    return cut;
}

sq_payload *sq_payloads_make(sq_payload_table *table, size_t size)
{
    sq_payload *made =
        table->first_retired && size >= SQ_SHARE_FROM ? reuse_retired(table, size) : NULL;
    sq_payloads_trim(table, size, TRIM_PATIENCE);
    return made ? made : sq_payload_new(size);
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
    while (table->first_retired && table->bytes + extra > table->budget)
        sq_payload_release(pop_retired(table));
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
    sq_payloads_drop_retired(table);
    for (sq_payload *payload = table->oldest, *newer; payload; payload = newer) {
        newer = payload->newer;
        sq_payload_release(payload);
    }
    free((void *)table->buckets);
    *table = (sq_payload_table){0};
}
