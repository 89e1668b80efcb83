/* A list of messages in RAM, in order of id. It is a row of small chunks, so work at either end
 * takes constant time, work in the middle little more, and memory follows the length. */
#ifndef SQ_RESIDENT_LIST_H
#define SQ_RESIDENT_LIST_H

#include "base/call.h"

enum {
    SQ_CHUNK_RESIDENTS = 41 /* the most that still fit the allocator's quickest size class */
};

typedef struct sq_resident {
    uint64_t id;
    sq_payload *body; /* or NULL */
    uint32_t seq;
    unsigned size : 31;
    unsigned memory_only : 1;
} sq_resident;

/* Never empty. */
typedef struct sq_chunk {
    unsigned first, count;
    sq_resident items[SQ_CHUNK_RESIDENTS];
} sq_chunk;

/* Start with all zeros. */
typedef struct sq_resident_list {
    sq_chunk **chunks; /* `count` of them, from `first` */
    uint32_t first, count, capacity;
} sq_resident_list;

/* Valid until the resident list changes. The end is {count, 0}. */
typedef struct sq_place {
    uint32_t chunk, index;
} sq_place;

static inline sq_chunk *sq_resident_list_chunk(const sq_resident_list *resident_list,
                                               uint32_t chunk)
{
    return resident_list->chunks[resident_list->first + chunk];
}

/* NULL at the end. */
static inline sq_resident *sq_resident_list_at(const sq_resident_list *resident_list,
                                               sq_place place)
{
    if (place.chunk == resident_list->count)
        return NULL;
    sq_chunk *chunk = sq_resident_list_chunk(resident_list, place.chunk);
    return &chunk->items[chunk->first + place.index];
}

/* The place of the first id that is not below this one. */
sq_place sq_resident_list_seek(const sq_resident_list *resident_list, uint64_t id);

void sq_resident_list_advance(const sq_resident_list *resident_list, sq_place *place);

/* False at the start. */
bool sq_resident_list_retreat(const sq_resident_list *resident_list, sq_place *place);

/* False, with nothing changed, if memory runs out. The id must be new. */
bool sq_resident_list_insert(sq_resident_list *resident_list, const sq_resident *resident);
void sq_resident_list_remove(sq_resident_list *resident_list, sq_place place);

/* Leaves it empty, and usable. The bodies are the caller's concern. */
void sq_resident_list_clear(sq_resident_list *resident_list);

#endif
