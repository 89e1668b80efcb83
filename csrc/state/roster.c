#include "state/roster.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_CAPACITY = 4
};

static uint64_t last_id(const sq_chunk *chunk)
{
    return chunk->items[chunk->first + chunk->count - 1].id;
}

sq_place sq_roster_seek(const sq_roster *roster, uint64_t id)
{
    if (roster->count == 0 || id <= sq_roster_at(roster, (sq_place){0})->id)
        return (sq_place){0};
    uint32_t low = 0, high = roster->count - 1;
    if (id > last_id(sq_roster_chunk(roster, high)))
        return (sq_place){roster->count, 0};
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (last_id(sq_roster_chunk(roster, middle)) < id)
            low = middle + 1;
        else
            high = middle;
    }
    const sq_chunk *chunk = sq_roster_chunk(roster, low);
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

void sq_roster_advance(const sq_roster *roster, sq_place *place)
{
    if (++place->index == sq_roster_chunk(roster, place->chunk)->count)
        *place = (sq_place){place->chunk + 1, 0};
}

bool sq_roster_retreat(const sq_roster *roster, sq_place *place)
{
    if (place->index == 0) {
        if (place->chunk == 0)
            return false;
        place->index = sq_roster_chunk(roster, --place->chunk)->count;
    }
    place->index--;
    return true;
}

/* ---- The row of chunks ---- */

/* Leaves as much room at each end as half of the row. */
static bool recentre(sq_roster *roster)
{
    uint32_t capacity = 2 * roster->count + LEAST_CAPACITY, first = (capacity - roster->count) / 2;
    sq_chunk **chunks = (sq_chunk **)malloc(capacity * sizeof(sq_chunk *));
    if (!chunks)
        return false;
    for (uint32_t i = 0; i < roster->count; i++)
        chunks[first + i] = sq_roster_chunk(roster, i);
    free((void *)roster->chunks);
    *roster = (sq_roster){chunks, first, roster->count, capacity};
    return true;
}

static void shift_chunks(sq_chunk **to, sq_chunk **from, uint32_t count)
{
    memmove((void *)to, (void *)from, count * sizeof(sq_chunk *));
}

static sq_chunk *add_chunk(sq_roster *roster, uint32_t at, unsigned first)
{
    bool full = roster->first == 0 || roster->first + roster->count == roster->capacity;
    sq_chunk *chunk = full && !recentre(roster) ? NULL : malloc(sizeof *chunk);
    if (!chunk)
        return NULL;
    sq_chunk **row = roster->chunks + roster->first;
    if (at < (roster->count + 1) / 2) {
        shift_chunks(row - 1, row, at);
        roster->first--;
    } else {
        shift_chunks(row + at + 1, row + at, roster->count - at);
    }
    roster->count++;
    chunk->first = first;
    chunk->count = 0;
    return roster->chunks[roster->first + at] = chunk;
}

static void drop_chunk(sq_roster *roster, uint32_t at)
{
    sq_chunk **row = roster->chunks + roster->first;
    free(row[at]);
    if (at < roster->count / 2) {
        shift_chunks(row + 1, row, at);
        roster->first++;
    } else {
        shift_chunks(row + at, row + at + 1, roster->count - at - 1);
    }
    roster->count--;
    if (roster->capacity > 8 * (roster->count + LEAST_CAPACITY))
        (void)recentre(roster);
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

static bool split_chunk(sq_roster *roster, uint32_t at)
{
    sq_chunk *left = sq_roster_chunk(roster, at), *right = add_chunk(roster, at + 1, 0);
    if (!right)
        return false;
    right->count = SQ_CHUNK_RESIDENTS / 2;
    left->count -= right->count;
    memcpy(right->items, left->items + left->count, right->count * sizeof(sq_resident));
    return true;
}

bool sq_roster_insert(sq_roster *roster, const sq_resident *resident)
{
    sq_place place = sq_roster_seek(roster, resident->id);
    sq_chunk *before = place.chunk > 0 ? sq_roster_chunk(roster, place.chunk - 1) : NULL;
    sq_chunk *chunk = place.chunk < roster->count ? sq_roster_chunk(roster, place.chunk) : NULL;
    if (place.index == 0 && before && before->count < SQ_CHUNK_RESIDENTS) {
        put_in_chunk(before, before->count, resident);
        return true;
    }
    if (chunk && chunk->count == SQ_CHUNK_RESIDENTS && (before || place.index > 0))
        return split_chunk(roster, place.chunk) && sq_roster_insert(roster, resident);
    /* A new chunk at either end leaves a full one behind it. */
    if (!chunk || chunk->count == SQ_CHUNK_RESIDENTS)
        chunk = add_chunk(roster, place.chunk, chunk ? SQ_CHUNK_RESIDENTS : 0);
    if (chunk)
        put_in_chunk(chunk, place.index, resident);
    return chunk != NULL;
}

void sq_roster_remove(sq_roster *roster, sq_place place)
{
    sq_chunk *chunk = sq_roster_chunk(roster, place.chunk);
    sq_resident *resident = sq_roster_at(roster, place);
    if (--chunk->count == 0)
        drop_chunk(roster, place.chunk);
    else if (place.index == 0)
        chunk->first++;
    else
        memmove(resident, resident + 1, (chunk->count - place.index) * sizeof *resident);
}

void sq_roster_clear(sq_roster *roster)
{
    for (uint32_t i = 0; i < roster->count; i++)
        free(sq_roster_chunk(roster, i));
    free((void *)roster->chunks);
    *roster = (sq_roster){0};
}
