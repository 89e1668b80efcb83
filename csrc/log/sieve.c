#include "log/sieve.h"

#include <stdlib.h>

enum {
    BUFFER_SIZE = SQ_SPAN + SQ_SHARE_FROM, /* a payload belongs to the span where it starts */
    LARGEST = 1 << 30,
    BYTES_FOR_EACH = 256, /* of the block; it also bounds how much of the index a list covers */
    LISTED_FOR_EACH_SPAN = 8,
    MOST_IN_SPAN = 2048,
    WIDEST_GAP = 8192, /* on average; copying more takes about as long as a system call */
};

uint64_t sq_sieve_size_for(uint64_t count, uint64_t bytes)
{
    return SQ_LEAST_SIEVE + sq_max(count * BYTES_FOR_EACH, bytes + bytes / 8);
}

void sq_sieve_free(sq_sieve *sieve)
{
    free(sieve->list);
    *sieve = (sq_sieve){.serial = sieve->serial};
}

bool sq_sieve_start(sq_sieve *sieve, uint64_t wanted, uint64_t most)
{
    uint64_t size = sq_min(wanted, sq_min(most, LARGEST));
    if (sieve->size < size || sieve->size > most)
        sq_sieve_free(sieve);
    size = sq_max(size, sieve->size);
    if (size < SQ_LEAST_SIEVE)
        return false;
    sq_listed *list = sieve->list ? sieve->list : malloc(size);
    if (!list)
        return false;
    uint32_t capacity = (uint32_t)(size - BUFFER_SIZE) / BYTES_FOR_EACH;
    *sieve = (sq_sieve){
        .list = list,
        .spans = (sq_span *)(list + capacity),
        .size = (uint32_t)size,
        .capacity = capacity,
        .span_count = capacity / LISTED_FOR_EACH_SPAN,
        .serial = sieve->serial % UINT32_MAX + 1,
        .was_used = true,
    };
    memset(sieve->spans, 0, sieve->span_count * sizeof(sq_span));
    sieve->buffer = (uint8_t *)(sieve->spans + sieve->span_count);
    sieve->payloads = sieve->buffer + BUFFER_SIZE;
    sieve->payload_room = (uint32_t)((uint8_t *)list + size - sieve->payloads);
    return true;
}

/* NULL if another span has its place. */
static sq_span *span_at(const sq_sieve *sieve, uint64_t position)
{
    sq_span *span = &sieve->spans[position / SQ_SPAN % sieve->span_count];
    return span->count == 0 || span->number == position / SQ_SPAN ? span : NULL;
}

static void count_unread(sq_span *span, const sq_listed *listed)
{
    uint32_t from = (uint32_t)(listed->position % SQ_SPAN), to = from + listed->size;
    bool is_first = span->unread++ == 0;
    span->from = is_first || from < span->from ? from : span->from;
    span->to = is_first || to > span->to ? to : span->to;
}

bool sq_sieve_add(sq_sieve *sieve, uint64_t position, uint32_t size)
{
    sq_span *span = span_at(sieve, position);
    if (sieve->count == sieve->capacity || size > sieve->payload_room - sieve->payload_bytes ||
        (span && span->count == MOST_IN_SPAN))
        return false;
    sq_listed *listed = &sieve->list[sieve->count++];
    *listed = (sq_listed){position, sieve->payload_bytes, .size = (uint16_t)size};
    if (!span)
        return true;
    sieve->payload_bytes += size;
    listed->earlier = span->latest;
    span->number = position / SQ_SPAN;
    span->latest = sieve->count;
    span->count++;
    count_unread(span, listed);
    return true;
}

static sq_listed *listed_at(const sq_sieve *sieve, uint32_t link)
{
    return link > 0 ? &sieve->list[link - 1] : NULL;
}

const sq_listed *sq_sieve_find(const sq_sieve *sieve, sq_extent payload)
{
    const sq_listed *listed = sq_sieve_next(sieve, payload);
    if (listed || sieve->count == 0)
        return listed;
    const sq_span *span = span_at(sieve, payload.position);
    listed = span ? listed_at(sieve, span->latest) : NULL;
    while (listed && (listed->position != payload.position || listed->size != payload.size))
        listed = listed_at(sieve, listed->earlier);
    return listed;
}

sq_extent sq_sieve_range(const sq_sieve *sieve, const sq_listed *listed, uint64_t from, uint64_t to)
{
    const sq_span *span = span_at(sieve, listed->position);
    if (!span || span->unread < 2 || span->to - span->from > (span->unread - 1U) * WIDEST_GAP)
        return (sq_extent){0};
    from = sq_max(from, span->number * SQ_SPAN + span->from);
    to = sq_min(to, span->number * SQ_SPAN + span->to);
    if (listed->position < from || listed->position + listed->size > to)
        return (sq_extent){0};
    return (sq_extent){from, .size = (uint32_t)(to - from)};
}

void sq_sieve_keep(sq_sieve *sieve, const sq_listed *listed, sq_extent range)
{
    sq_span *span = span_at(sieve, listed->position);
    span->unread = 0;
    for (sq_listed *each = listed_at(sieve, span->latest); each;
         each = listed_at(sieve, each->earlier)) {
        if (each->is_read)
            continue;
        each->is_read = each->position >= range.position &&
                        each->position + each->size <= range.position + range.size;
        if (each->is_read)
            memcpy(sieve->payloads + each->offset,
                   sieve->buffer + (each->position - range.position), each->size);
        else
            count_unread(span, each);
    }
}

void sq_sieve_give_up(sq_sieve *sieve, const sq_listed *listed)
{
    span_at(sieve, listed->position)->unread = 0;
}
