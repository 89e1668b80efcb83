#include "log/body_reader.h"

#include <stdlib.h>

#include "base/crc32c.h"

enum {
    BLOCK = 16 * 1024,
    BLOCKS_AT_ONCE = 16,
    BYTES_AT_ONCE = BLOCKS_AT_ONCE * BLOCK,
};

struct sq_body_reader {
    atomic_uint references; /* the caller's, and that of the reader's list */
    uint64_t position;
    uint32_t size;
    const sq_reader *owner;
    sq_body_reader *next;
    uint32_t checksums[]; /* of the body up to the start of each block, and of all of it */
};

static size_t blocks_in(uint64_t size)
{
    return (size + BLOCK - 1) / BLOCK;
}

/* Reads up to BLOCKS_AT_ONCE from `first` on. With `noted` their checksums go there, and without it
 * they must be the body's. */
static sq_status read_blocks(sq_reader *reader, const sq_body_reader *body, size_t first,
                             size_t count, uint8_t *buffer, uint32_t *noted, sq_call *call)
{
    uint64_t offset = (uint64_t)first * BLOCK, size = sq_min(count * BLOCK, body->size - offset);
    SQ_TRY_IO(call, sq_reader_read(reader, body->position + offset, buffer, size, call));
    sq_count_work(call, (uint32_t)size / SQ_BYTES_TO_A_UNIT);
    for (size_t at = 0, block = first; at < size; at += BLOCK, block++) {
        uint32_t sum = sq_crc32c(body->checksums[block], buffer + at, sq_min(BLOCK, size - at));
        if (noted)
            noted[block + 1] = sum;
        else if (sum != body->checksums[block + 1])
            return sq_reader_fail_checksum(reader, body->position, call);
    }
    return SQ_OK;
}

static sq_status check_payload(sq_reader *reader, sq_body_reader *body, sq_payload *envelope,
                               uint32_t checksum, uint8_t *buffer, sq_call *call)
{
    size_t blocks = blocks_in(body->size);
    for (size_t first = 0; first < blocks; first += BLOCKS_AT_ONCE)
        SQ_TRY(read_blocks(reader, body, first, BLOCKS_AT_ONCE, buffer, body->checksums, call));
    if (envelope->size > 0)
        SQ_TRY_IO(call, sq_reader_read(reader, body->position + body->size, envelope->bytes,
                                       envelope->size, call));
    if (sq_crc32c(body->checksums[blocks], envelope->bytes, envelope->size) != checksum)
        return sq_reader_fail_checksum(reader, body->position, call);
    return SQ_OK;
}

sq_status sq_body_reader_open(sq_reader *reader, sq_extent payload, uint32_t body_size,
                              sq_body_reader **body, sq_payload **envelope, sq_call *call)
{
    if (body_size > BYTES_AT_ONCE)
        SQ_TRY(sq_may_wait(call));
    SQ_TRY(sq_reader_check_present(reader, payload, call));
    sq_body_reader *made = calloc(1, sizeof *made + (blocks_in(body_size) + 1) * sizeof(uint32_t));
    sq_payload *rest = sq_payload_new(payload.size - body_size);
    uint8_t *buffer = malloc(BYTES_AT_ONCE);
    sq_status status = made && rest && buffer ? SQ_OK : SQ_FAIL_MEMORY(call);
    sq_segments_find(&reader->log->segments, payload.position)->readers++;
    if (status == SQ_OK) {
        made->position = payload.position;
        made->size = body_size;
        status = check_payload(reader, made, rest, payload.checksum, buffer, call);
    }
    free(buffer);
    if (status != SQ_OK) {
        sq_segments_find(&reader->log->segments, payload.position)->readers--;
        free(made);
        sq_payload_release(rest);
        return status;
    }
    sq_body_readers_prune(reader, false);
    atomic_init(&made->references, 2);
    made->owner = reader;
    made->next = reader->bodies;
    *body = reader->bodies = made;
    *envelope = rest;
    return SQ_OK;
}

sq_status sq_body_reader_read(sq_reader *reader, const sq_body_reader *body, uint64_t offset,
                              void *data, size_t size, sq_call *call)
{
    if (body->owner != reader || offset > body->size || size > body->size - offset)
        return SQ_FAIL(call, SQ_INVALID, "the piece is not within a body of this store");
    uint8_t *buffer = malloc(BYTES_AT_ONCE);
    sq_status status = buffer ? SQ_OK : SQ_FAIL_MEMORY(call);
    for (size_t done = 0, part; status == SQ_OK && done < size; done += part) {
        size_t skipped = (offset + done) % BLOCK;
        part = sq_min(size - done, BYTES_AT_ONCE - skipped);
        status = read_blocks(reader, body, (offset + done) / BLOCK, blocks_in(skipped + part),
                             buffer, NULL, call);
        if (status == SQ_OK)
            memcpy((uint8_t *)data + done, buffer + skipped, part);
    }
    free(buffer);
    return status;
}

void sq_body_readers_prune(sq_reader *reader, bool all)
{
    for (sq_body_reader **link = &reader->bodies, *body; (body = *link);) {
        if (!all && atomic_load(&body->references) > 1) {
            link = &body->next;
            continue;
        }
        *link = body->next;
        body->owner = NULL;
        sq_segments_find(&reader->log->segments, body->position)->readers--;
        sq_body_reader_release(body);
    }
}

void sq_body_reader_release(sq_body_reader *body)
{
    if (body && atomic_fetch_sub(&body->references, 1) == 1)
        free(body);
}
