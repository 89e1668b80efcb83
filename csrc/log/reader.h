/* Reads payloads back, from the nearest place that has them: the table of shared payloads, the
 * ring, a read-ahead window, or the segment. Every read is checked. Used by the log's appender. */
#ifndef SQ_READER_H
#define SQ_READER_H

#include "log/log.h"
#include "log/payload.h"

enum {
    SQ_READER_FILES = 64 /* at most, and only while so many segments are read in turn */
};

typedef struct sq_window {
    uint8_t *data;
    uint64_t start, end;
    uint32_t capacity;
} sq_window;

/* One consumer's progress, which shows whether reading ahead would pay. */
typedef struct sq_stream {
    uint64_t last_end;
    unsigned window;
    uint32_t ahead; /* the size of its latest window, or 0 */
} sq_stream;

typedef struct sq_open_segment {
    sq_file file;
    uint64_t start, used_at;
} sq_open_segment;

typedef struct sq_reader {
    sq_log *log;
    sq_payload_table shared;
    sq_arena arena;
    sq_window *windows; /* from the first that is needed */
    unsigned window_count, hand;
    uint64_t window_bytes, window_budget;
    uint64_t share; /* the most that `shared.budget` may be */
    sq_open_segment files[SQ_READER_FILES];
    unsigned file_count;
    uint64_t file_uses, uses_at_trim;
    sq_body_reader *bodies; /* see log/body_reader.h */
} sq_reader;

void sq_reader_init(sq_reader *reader, sq_log *log, uint64_t budget);
void sq_reader_close(sq_reader *reader);

/* Returns a new reference. Bytes that are wrong, missing or unreadable are SQ_CORRUPT. */
sq_status sq_reader_load(sq_reader *reader, sq_stream *stream, sq_extent extent,
                         sq_payload **payload, sq_call *call);

/* The same for one that will be kept for long. With `shared`, there is one copy however small. */
sq_status sq_reader_keep(sq_reader *reader, sq_stream *stream, sq_extent extent, bool shared,
                         sq_payload **payload, sq_call *call);

/* Copies and checks a payload that needs no read. After false, only a load can tell what is wrong,
 * if anything. */
bool sq_reader_copy_at_hand(const sq_reader *reader, sq_stream *stream, sq_extent extent,
                            uint8_t *data);

/* ---- The parts of a load, for one that goes in pieces ---- */

/* So that only the size of a file, never a number in the index, can make us allocate much. */
SQ_OUTLINED sq_status sq_reader_check_present(sq_reader *reader, sq_extent extent, sq_call *call);

/* Some bytes of a payload that is present. They are not checked. */
sq_status sq_reader_read(sq_reader *reader, uint64_t position, void *data, size_t size,
                         sq_call *call);

SQ_RARE sq_status sq_reader_fail_checksum(sq_reader *reader, uint64_t position, sq_call *call);

/* A hint that this payload will be loaded soon. The numbers may be anything. */
static inline void sq_reader_expect(const sq_reader *reader, uint64_t position, uint32_t size)
{
    const sq_ring *ring = &reader->log->ring;
    if (sq_log_tail(reader->log) - position > ring->size)
        return;
    for (uint64_t at = position; at < position + sq_min(size, 512) + 63; at += 64)
        __builtin_prefetch(ring->data + (at & (ring->size - 1)));
}

/* Has loads of that position find this copy, which the caller has just written there. */
void sq_reader_offer(sq_reader *reader, uint64_t position, sq_payload *payload);

/* Closes files that have not been read since the last call, while more than usual are open. */
void sq_reader_trim_files(sq_reader *reader);

/* Closes the segment's file, so that removing it frees its space. */
void sq_reader_drop_segment(sq_reader *reader, uint64_t start);

#endif
