/* A frame that is about to be appended. It points into the caller's memory, and owns none. */
#ifndef SQ_DRAFT_H
#define SQ_DRAFT_H

#include "log/frame.h"
#include "os/file.h"

enum {
    SQ_HEAD_FRAME_SIZE = SQ_FRAME_OVERHEAD + 1 + sizeof(sq_segment_head),
    SQ_COPY_CHUNK = 32 * 1024, /* checksummed while it is still in the first-level cache */
};

/* Each payload is a body followed by the suffix. */
typedef struct sq_draft {
    sq_bytes records;
    const sq_bytes *bodies;
    size_t body_count;
    sq_bytes suffix;
    const sq_bytes *suffixes;  /* if set, one for each body, and `suffix` is empty */
    const uint32_t *checksums; /* if set, recorded in place of those of the payloads' bytes */
    bool may_take_reserve;
    bool sync_follows;
} sq_draft;

static inline sq_bytes sq_draft_suffix(const sq_draft *draft, size_t i)
{
    return draft->suffixes ? draft->suffixes[i] : draft->suffix;
}

static inline uint64_t sq_draft_payloads_size(const sq_draft *draft)
{
    uint64_t size = 0;
    for (size_t i = 0; i < draft->body_count; i++)
        size += draft->bodies[i].size + sq_draft_suffix(draft, i).size;
    return size;
}

/* A few bytes more than its frame will take. */
static inline uint64_t sq_draft_size(const sq_draft *draft)
{
    return SQ_FRAME_OVERHEAD + SQ_MAX_VARINT + sq_draft_payloads_size(draft) +
           draft->body_count * sizeof(sq_payload_row) + draft->records.size;
}

/* Takes the next bytes of the payloads, and continues the checksum over its own copy of them. So a
 * checksum matches the stored bytes even if the caller's buffer changes meanwhile. */
typedef sq_status (*sq_sink)(void *context, sq_bytes bytes, uint32_t *crc, sq_call *call);

/* Gives every payload to the sink, and fills in a row for each. `rows` need not be aligned. */
static inline sq_status sq_draft_copy_payloads(const sq_draft *draft, sq_sink sink, void *context,
                                               void *rows, sq_call *call)
{
    for (size_t i = 0; i < draft->body_count; i++) {
        sq_bytes suffix = sq_draft_suffix(draft, i);
        sq_payload_row row = {.size = (uint32_t)(draft->bodies[i].size + suffix.size)};
        SQ_TRY(sink(context, draft->bodies[i], &row.checksum, call));
        SQ_TRY(sink(context, suffix, &row.checksum, call));
        if (draft->checksums)
            row.checksum = draft->checksums[i];
        memcpy((uint8_t *)rows + i * sizeof row, &row, sizeof row);
    }
    return SQ_OK;
}

/* The same, to a file from `offset` on, through `buffer`, which the caller keeps or frees. */
sq_status sq_draft_write_payloads(const sq_draft *draft, sq_buffer *buffer, const sq_file *file,
                                  uint64_t offset, void *rows, sq_call *call);

#endif
