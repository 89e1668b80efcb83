/* The log's unit of atomicity: some payloads, and the records that say what to do with them. */
#ifndef SQ_FRAME_H
#define SQ_FRAME_H

#include "base/bytes.h"
#include "base/call.h"
#include "base/crc32c.h"
#include "base/format.h"

enum {
    SQ_FRAME_OVERHEAD = sizeof(sq_frame_header) + sizeof(uint32_t)
};

/* Where a payload is in the log, and what it must be. */
typedef struct sq_extent {
    uint64_t position;
    uint32_t size, checksum;
} sq_extent;

/* A frame being consumed. Its memory belongs to whoever produced it. */
typedef struct sq_frame {
    uint64_t position, end;
    uint64_t synced; /* the log was on disk up to here when the frame was made */
    sq_parser records;
    sq_parser rows;        /* the payloads not yet taken */
    uint64_t next_payload; /* the position of the first of those */
    uint64_t offset;       /* that of its RENUMBER, once that has been read */
} sq_frame;

uint32_t sq_salt(uint64_t store_id);

static inline uint32_t sq_frame_check(uint32_t salt, uint64_t position,
                                      const sq_frame_header *header)
{
    return sq_crc32c_words(salt, position, header->epoch | (uint64_t)header->unsynced << 32,
                           header->payloads_size | (uint64_t)header->contents_size << 32);
}

static inline uint64_t sq_frame_size(const sq_frame_header *header)
{
    return (uint64_t)SQ_FRAME_OVERHEAD + header->payloads_size + header->contents_size;
}

uint64_t sq_frame_synced(uint64_t position, const sq_frame_header *header);

/* False if the table of payloads does not agree with the header. */
bool sq_frame_parse(sq_frame *frame, uint64_t position, const sq_frame_header *header,
                    const uint8_t *contents);

/* True if this is the first frame of a segment. */
bool sq_frame_segment_head(const sq_frame *frame, sq_segment_head *head);

static inline size_t sq_frame_payloads_left(const sq_frame *frame)
{
    return (size_t)(frame->rows.end - frame->rows.at) / sizeof(sq_payload_row);
}

/* The stable address of the next payload if it is shared: the position of its row in the table.
 * Its own position would not do, because an empty payload has the same one as the next. */
static inline uint64_t sq_frame_next_address(const sq_frame *frame)
{
    return frame->end - sizeof(uint32_t) - (uint64_t)(frame->records.end - frame->rows.at);
}

static inline sq_extent sq_frame_take_payload(sq_frame *frame)
{
    sq_payload_row row;
    SQ_ASSERT(!sq_parser_done(&frame->rows));
    memcpy(&row, frame->rows.at, sizeof row);
    frame->rows.at += sizeof row;
    sq_extent extent = {frame->next_payload, row.size, row.checksum};
    frame->next_payload += row.size;
    return extent;
}

#endif
