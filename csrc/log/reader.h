/* Reads payloads back, from the nearest place that has them: the table of shared payloads, the
 * ring, a read-ahead window, the sieve, or the segment. Every read is checked. Used by the log's
 * appender. */
#ifndef SQ_READER_H
#define SQ_READER_H

#include "log/log.h"
#include "log/payload.h"
#include "log/sieve.h"

enum {
    SQ_READER_FILES = 64, /* at most, and only while so many segments are read in turn */
    SQ_COMMON_STREAMS = 64,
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
    uint32_t list;  /* the serial of its latest in the sieve, or 0 */
    /* Small payloads that it has had to read alone, and that were not on that list. Starting the
     * list counts as one. */
    uint32_t strays;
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
    /* Consumers that take turns may read the log in order between them, though none does alone.
     * Each of these follows the reads in one region of it, whoever makes them. */
    sq_stream common[SQ_COMMON_STREAMS];
    sq_sieve sieve;
    uint64_t cache_limit; /* for `shared` and the sieve together */
    uint64_t share;       /* the most that that may be */
    sq_open_segment files[SQ_READER_FILES];
    unsigned file_count;
    unsigned most_files; /* leaves nearly all of the process's descriptors to the program */
    uint64_t file_uses, uses_at_trim;
    sq_body_reader *bodies; /* see log/body_reader.h */
} sq_reader;

void sq_reader_init(sq_reader *reader, sq_log *log, uint64_t budget);
void sq_reader_close(sq_reader *reader);
void sq_reader_limit_cache(sq_reader *reader, uint64_t limit);

/* Gives the stream the sieve, with an empty list, unless there is too little memory for that. */
bool sq_reader_start_sieve(sq_reader *reader, sq_stream *stream, uint64_t size);

static inline bool sq_has_sieve(const sq_reader *reader, const sq_stream *stream)
{
    return reader->sieve.list && reader->sieve.serial == stream->list;
}

/* Returns a new reference. Bytes that are wrong, missing or unreadable are SQ_CORRUPT. */
sq_status sq_reader_load(sq_reader *reader, sq_stream *stream, sq_extent extent,
                         sq_payload **payload, sq_call *call);

/* The same for one that will be kept for long. With `shared`, there is one copy however small. */
sq_status sq_reader_keep(sq_reader *reader, sq_stream *stream, sq_extent extent, bool shared,
                         sq_payload **payload, sq_call *call);

/* Copies and checks a payload that needs no read. After false, only a load can tell what is wrong,
 * if anything. */
bool sq_reader_copy_at_hand(sq_reader *reader, sq_stream *stream, sq_extent extent, uint8_t *data);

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

/* Gives up what has not been used since the last call: the sieve, and files while more than usual
 * are open. */
void sq_reader_trim(sq_reader *reader);

/* Closes the segment's file, so that removing it frees its space. */
void sq_reader_drop_segment(sq_reader *reader, uint64_t start);

#endif
