/* A short way to append a small frame with at most one payload, which nearly every frame is.
 * The caller writes its records straight into the ring. Nothing here can fail or block. */
#ifndef SQ_FAST_H
#define SQ_FAST_H

#include "log/log.h"

enum {
    SQ_FAST_PAYLOAD = 16 * 1024,
    SQ_FAST_RECORDS = 160,
    SQ_FAST_OVERHEAD = SQ_FRAME_OVERHEAD + 1 + sizeof(sq_payload_row) + SQ_FAST_RECORDS,
};

typedef struct sq_fast_frame {
    uint64_t position;
    uint8_t *start, *contents;
    uint8_t *records; /* the caller advances this, by at most SQ_FAST_RECORDS */
    uint8_t payload_count;
} sq_fast_frame;

/* Works out `fast_limit` afresh, a little past the `wanted` bytes if there is room. */
SQ_OUTLINED void sq_fast_look_ahead(sq_log *log, uint64_t wanted);

/* False if the frame must take the long way. It writes nothing, so the caller may still give up:
 * the ring past the tail holds the oldest payloads that are read from it. */
static inline bool sq_fast_begin(sq_log *log, size_t payload_size, sq_fast_frame *frame)
{
    uint64_t position = atomic_load_explicit(&log->tail, memory_order_relaxed);
    uint64_t end = position + payload_size + SQ_FAST_OVERHEAD;
    if (payload_size > SQ_FAST_PAYLOAD)
        return false;
    if (end > sq_min(log->fast_limit, log->limit)) {
        sq_fast_look_ahead(log, end - position);
        if (end > log->fast_limit)
            return false;
    }
    frame->position = position;
    frame->start = log->ring.data + (position & (log->ring.size - 1));
    frame->contents = frame->start + sizeof(sq_frame_header) + payload_size;
    frame->payload_count = 0;
    frame->records = frame->contents + 1;
    return true;
}

/* Comes before the records. The two parts make up the size given to sq_fast_begin. */
static inline sq_extent sq_fast_payload(sq_fast_frame *frame, sq_bytes body, sq_bytes suffix)
{
    uint8_t *at = frame->start + sizeof(sq_frame_header);
    sq_payload_row row = {(uint32_t)(body.size + suffix.size),
                          sq_crc32c_copy(0, at, body.data, body.size)};
    if (suffix.size > 0)
        row.checksum = sq_crc32c_copy(row.checksum, at + body.size, suffix.data, suffix.size);
    frame->payload_count = 1;
    memcpy(frame->records, &row, sizeof row);
    frame->records += sizeof row;
    return (sq_extent){frame->position + sizeof(sq_frame_header), row.size, row.checksum};
}

static inline void sq_fast_end(sq_log *log, const sq_fast_frame *frame)
{
    size_t contents_size = (size_t)(frame->records - frame->contents);
    size_t payload_size = (size_t)(frame->contents - frame->start) - sizeof(sq_frame_header);
    sq_frame_header header = sq_log_header(log, frame->position, payload_size, contents_size);
    /* In words, which come from registers where the whole would pass through the stack. */
    uint64_t front = header.check | (uint64_t)header.epoch << 32;
    uint64_t middle = header.unsynced | (uint64_t)header.payloads_size << 32;
    memcpy(frame->start, &front, sizeof front);
    memcpy(frame->start + offsetof(sq_frame_header, unsynced), &middle, sizeof middle);
    memcpy(frame->start + offsetof(sq_frame_header, contents_size), &header.contents_size,
           sizeof header.contents_size);
    frame->contents[0] = frame->payload_count;
    uint32_t trailer = sq_crc32c(header.check, frame->contents, contents_size);
    memcpy(frame->records, &trailer, sizeof trailer);
    sq_log_advance(log, frame->position + sq_frame_size(&header));
}

#endif
