/* Data sieving: small payloads that lie scattered in the log, read with few system calls.
 *
 * The sieve is given a *list* of the payloads that will be wanted, in that order. The log is cut
 * into *spans*. When a listed payload is needed, its span is read in one piece, and every listed
 * payload in it is kept. This file does no I/O, and checks nothing.
 *
 * A position never comes to hold other bytes. So a list that has gone out of date is only a waste.
 */
#ifndef SQ_SIEVE_H
#define SQ_SIEVE_H

#include "log/frame.h"

enum {
    SQ_SPAN = 128 * 1024,
    SQ_LEAST_SIEVE = 2 * SQ_SPAN, /* bytes of memory */
};

typedef struct sq_listed {
    uint64_t position;
    uint32_t offset;  /* of its place in `payloads` */
    uint32_t earlier; /* the one before it in its span, counting from 1; or 0 */
    uint16_t size;
    bool is_read;
} sq_listed;

typedef struct sq_span {
    uint64_t number;
    uint32_t latest; /* as `earlier` */
    uint16_t count, unread;
    uint32_t from, to; /* where in it the unread ones lie */
} sq_span;

/* Start with all zeros. */
typedef struct sq_sieve {
    sq_listed *list; /* starts the one block of memory */
    sq_span *spans;  /* each has one place, and the first to come gets it */
    uint8_t *buffer; /* for the caller to read a span into */
    uint8_t *payloads;
    uint32_t size; /* of the block */
    uint32_t count, capacity, span_count;
    uint32_t payload_bytes, payload_room;
    uint32_t next;   /* the one after the latest that was taken */
    uint32_t serial; /* of the list, which is never 0 */
    uint64_t taken;
    bool was_used; /* since its owner last cleared this */
} sq_sieve;

/* The memory for so many payloads, of so many bytes in all. */
uint64_t sq_sieve_size_for(uint64_t count, uint64_t bytes);

/* Starts an empty list, in `wanted` bytes or more, but within `most`. False if that is too little,
 * or if memory has run out. */
bool sq_sieve_start(sq_sieve *sieve, uint64_t wanted, uint64_t most);
void sq_sieve_free(sq_sieve *sieve);

static inline bool sq_can_be_sieved(uint32_t size)
{
    return size > 0 && size < SQ_SHARE_FROM;
}

/* For one that can be sieved. False if the list is full. */
bool sq_sieve_add(sq_sieve *sieve, uint64_t position, uint32_t size);

/* Each gives NULL if it is not listed. The first looks only at the next one. */
static inline const sq_listed *sq_sieve_next(const sq_sieve *sieve, sq_extent payload)
{
    if (sieve->next == sieve->count)
        return NULL;
    const sq_listed *next = &sieve->list[sieve->next];
    return next->position == payload.position && next->size == payload.size ? next : NULL;
}

const sq_listed *sq_sieve_find(const sq_sieve *sieve, sq_extent payload);

/* Moves on past it. Returns its bytes, or NULL if it has not been read. */
static inline const uint8_t *sq_sieve_take(sq_sieve *sieve, const sq_listed *listed)
{
    sieve->next = (uint32_t)(listed - sieve->list) + 1;
    sieve->taken++;
    sieve->was_used = true;
    return listed->is_read ? sieve->payloads + listed->offset : NULL;
}

/* What to read into the buffer for its sake, within [from, to). The size is 0 if its span has too
 * few unread ones for that to pay. */
sq_extent sq_sieve_range(const sq_sieve *sieve, const sq_listed *listed, uint64_t from,
                         uint64_t to);

/* Call one of these once that range has been read, or has failed to be. After a failure, its
 * payloads are left to be read one at a time. */
void sq_sieve_keep(sq_sieve *sieve, const sq_listed *listed, sq_extent range);
void sq_sieve_give_up(sq_sieve *sieve, const sq_listed *listed);

#endif
