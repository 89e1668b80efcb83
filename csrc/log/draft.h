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
    sq_bytes opening; /* goes before the records; its bytes may change after it has been staged */
    sq_bytes records;
    const sq_bytes *bodies;
    size_t body_count;
    sq_bytes suffix;
    const sq_bytes *suffixes;  /* if set, one for each body, and `suffix` is empty */
    const uint32_t *checksums; /* if set, recorded in place of those of the payloads' bytes */
    uint64_t payloads_size;    /* see sq_draft_measure */
    bool may_take_reserve;
    bool may_be_staged;
    bool sync_follows;
} sq_draft;

static inline sq_bytes sq_draft_suffix(const sq_draft *draft, size_t i)
{
    return draft->suffixes ? draft->suffixes[i] : draft->suffix;
}

/* Call once the payloads are known, and before any other use. */
static inline void sq_draft_measure(sq_draft *draft)
{
    uint64_t size = 0;
    for (size_t i = 0; i < draft->body_count; i++)
        size += draft->bodies[i].size + sq_draft_suffix(draft, i).size;
    draft->payloads_size = size;
}

static inline uint64_t sq_draft_table_size(const sq_draft *draft)
{
    return draft->body_count * sizeof(sq_payload_row);
}

static inline uint64_t sq_draft_contents_size(const sq_draft *draft)
{
    uint8_t count[SQ_MAX_VARINT];
    return (uint64_t)(sq_write_varint(count, draft->body_count) - count) +
           sq_draft_table_size(draft) + draft->opening.size + draft->records.size;
}

/* Of its frame. */
static inline uint64_t sq_draft_size(const sq_draft *draft)
{
    return SQ_FRAME_OVERHEAD + draft->payloads_size + sq_draft_contents_size(draft);
}

/* Where the table of payloads is, in contents that have been laid out. */
static inline uint8_t *sq_draft_rows_in(const sq_draft *draft, const sq_buffer *contents)
{
    return sq_buffer_end(contents) - draft->records.size - draft->opening.size -
           sq_draft_table_size(draft);
}

/* Lays out the frame's contents, with the table of payloads still to be filled in. */
static inline sq_status sq_draft_lay_out(const sq_draft *draft, sq_buffer *contents, sq_call *call)
{
    uint64_t size = sq_draft_contents_size(draft);
    sq_buffer_reset(contents);
    if (!sq_buffer_reserve(contents, SQ_MAX_VARINT + size))
        return SQ_FAIL_MEMORY(call);
    sq_put_varint(contents, draft->body_count);
    contents->size += sq_draft_table_size(draft);
    sq_put_bytes(contents, draft->opening.data, draft->opening.size);
    sq_put_bytes(contents, draft->records.data, draft->records.size);
    return SQ_OK;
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
