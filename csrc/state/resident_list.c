#include "state/resident_list.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_CAPACITY = 4
};

static uint64_t last_id(const sq_chunk *chunk)
{
    return chunk->items[chunk->first + chunk->count - 1].id;
}

sq_place sq_resident_list_seek(const sq_resident_list *resident_list, uint64_t id)
{
    if (resident_list->count == 0 || id <= sq_resident_list_at(resident_list, (sq_place){0})->id)
        return (sq_place){0};
    uint32_t low = 0, high = resident_list->count - 1;
    if (id > last_id(sq_resident_list_chunk(resident_list, high)))
        return (sq_place){resident_list->count, 0};
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (last_id(sq_resident_list_chunk(resident_list, middle)) < id)
            low = middle + 1;
        else
            high = middle;
    }
    const sq_chunk *chunk = sq_resident_list_chunk(resident_list, low);
    sq_place place = {low, chunk->count - 1};
    for (uint32_t index = 0; index < place.index;) {
        uint32_t middle = (index + place.index) / 2;
        if (chunk->items[chunk->first + middle].id < id)
            index = middle + 1;
        else
            place.index = middle;
    }
    return place;
}

void sq_resident_list_advance(const sq_resident_list *resident_list, sq_place *place)
{
    if (++place->index == sq_resident_list_chunk(resident_list, place->chunk)->count)
        *place = (sq_place){place->chunk + 1, 0};
}

bool sq_resident_list_retreat(const sq_resident_list *resident_list, sq_place *place)
{
    if (place->index == 0) {
        if (place->chunk == 0)
            return false;
        place->index = sq_resident_list_chunk(resident_list, --place->chunk)->count;
    }
    place->index--;
    return true;
}

/* ---- The row of chunks ---- */

/* Leaves as much room at each end as half of the row. */
static bool recentre(sq_resident_list *resident_list)
{
    uint32_t capacity = 2 * resident_list->count + LEAST_CAPACITY,
             first = (capacity - resident_list->count) / 2;
    sq_chunk **chunks = (sq_chunk **)malloc(capacity * sizeof(sq_chunk *));
    if (!chunks)
        return false;
    for (uint32_t i = 0; i < resident_list->count; i++)
        chunks[first + i] = sq_resident_list_chunk(resident_list, i);
    free((void *)resident_list->chunks);
    *resident_list = (sq_resident_list){chunks, first, resident_list->count, capacity};
    return true;
}

static void shift_chunks(sq_chunk **to, sq_chunk **from, uint32_t count)
{
    memmove((void *)to, (void *)from, count * sizeof(sq_chunk *));
}

static sq_chunk *add_chunk(sq_resident_list *resident_list, uint32_t at, unsigned first)
{
    bool full = resident_list->first == 0 ||
                resident_list->first + resident_list->count == resident_list->capacity;
    sq_chunk *chunk = full && !recentre(resident_list) ? NULL : malloc(sizeof *chunk);
    if (!chunk)
        return NULL;
    sq_chunk **row = resident_list->chunks + resident_list->first;
    if (at < (resident_list->count + 1) / 2) {
        shift_chunks(row - 1, row, at);
        resident_list->first--;
    } else {
        shift_chunks(row + at + 1, row + at, resident_list->count - at);
    }
    resident_list->count++;
    chunk->first = first;
    chunk->count = 0;
    return resident_list->chunks[resident_list->first + at] = chunk;
}

static void drop_chunk(sq_resident_list *resident_list, uint32_t at)
{
    sq_chunk **row = resident_list->chunks + resident_list->first;
    free(row[at]);
    if (at < resident_list->count / 2) {
        shift_chunks(row + 1, row, at);
        resident_list->first++;
    } else {
        shift_chunks(row + at, row + at + 1, resident_list->count - at - 1);
    }
    resident_list->count--;
    if (resident_list->capacity > 8 * (resident_list->count + LEAST_CAPACITY))
        (void)recentre(resident_list);
}

/* ---- Residents ---- */

static void put_in_chunk(sq_chunk *chunk, unsigned index, const sq_resident *resident)
{
    sq_resident *items = chunk->items + chunk->first;
    bool room_after = chunk->first + chunk->count < SQ_CHUNK_RESIDENTS;
    if (chunk->first > 0 && (!room_after || index < chunk->count - index)) {
        memmove(items - 1, items, index * sizeof *items);
        chunk->first--;
    } else if (index < chunk->count) {
        memmove(items + index + 1, items + index, (chunk->count - index) * sizeof *items);
    }
    chunk->items[chunk->first + index] = *resident;
    chunk->count++;
}

static bool split_chunk(sq_resident_list *resident_list, uint32_t at)
{
    sq_chunk *left = sq_resident_list_chunk(resident_list, at),
             *right = add_chunk(resident_list, at + 1, 0);
    if (!right)
        return false;
    right->count = SQ_CHUNK_RESIDENTS / 2;
    left->count -= right->count;
    memcpy(right->items, left->items + left->count, right->count * sizeof(sq_resident));
    return true;
}

bool sq_resident_list_insert(sq_resident_list *resident_list, const sq_resident *resident)
{
    sq_place place = sq_resident_list_seek(resident_list, resident->id);
    sq_chunk *before =
        place.chunk > 0 ? sq_resident_list_chunk(resident_list, place.chunk - 1) : NULL;
    sq_chunk *chunk = place.chunk < resident_list->count
                          ? sq_resident_list_chunk(resident_list, place.chunk)
                          : NULL;
    if (place.index == 0 && before && before->count < SQ_CHUNK_RESIDENTS) {
        put_in_chunk(before, before->count, resident);
        return true;
    }
    if (chunk && chunk->count == SQ_CHUNK_RESIDENTS && (before || place.index > 0))
        return split_chunk(resident_list, place.chunk) &&
               sq_resident_list_insert(resident_list, resident);
    /* A new chunk at either end leaves a full one behind it. */
    if (!chunk || chunk->count == SQ_CHUNK_RESIDENTS)
        chunk = add_chunk(resident_list, place.chunk, chunk ? SQ_CHUNK_RESIDENTS : 0);
    if (chunk)
        put_in_chunk(chunk, place.index, resident);
    return chunk != NULL;
}

void sq_resident_list_remove(sq_resident_list *resident_list, sq_place place)
{
    sq_chunk *chunk = sq_resident_list_chunk(resident_list, place.chunk);
    sq_resident *resident = sq_resident_list_at(resident_list, place);
    if (--chunk->count == 0)
        drop_chunk(resident_list, place.chunk);
    else if (place.index == 0)
        chunk->first++;
    else
        memmove(resident, resident + 1, (chunk->count - place.index) * sizeof *resident);
}

void sq_resident_list_clear(sq_resident_list *resident_list)
{
    for (uint32_t i = 0; i < resident_list->count; i++)
        free(sq_resident_list_chunk(resident_list, i));
    free((void *)resident_list->chunks);
    *resident_list = (sq_resident_list){0};
}
