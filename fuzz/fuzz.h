/* What the fuzz targets share.
 *
 * An input picks a specimen, which is a store that the real core made, and replaces the part of it
 * that its target is about. The store is then inspected, opened and used. Every checksum is the
 * constant 0, so that a mutation reaches the code behind it. */
#ifndef FUZZ_H
#define FUZZ_H

#include "base/bytes.h"
#include "base/format.h"
#include "log/frame.h"
#include "os/file.h"
#include "sim/disk.h"

/* For what cannot fail unless the harness is wrong. */
#define MUST(expression) SQ_ASSERT((expression) == SQ_OK)

enum {
    SPECIMENS = 5,
    MAX_FILES = 64,
    START_TIME = 1000000,
    LIFETIME = 1000, /* of the messages that expire */
};

/* A policy is not stored, so a definition's first byte says what a queue is for. */
enum {
    FOR_STACK = 's',
    FOR_TABLE = 't',
};

typedef struct file_image {
    sq_name name;
    sq_buffer bytes;
} file_image;

typedef struct specimen {
    sim_disk *disk;
    file_image files[MAX_FILES];
    size_t file_count;
    sq_root root;
    uint64_t log_end;
} specimen;

/* ---- files.c ---- */

/* An empty disk of a few megabytes, which fails only by being full. */
sim_disk *disk_new(void);

void disk_save(sim_disk *disk, specimen *copy);
sim_disk *disk_copy(sim_disk *disk);
void disk_put(sim_disk *disk, const char *name, uint64_t offset, const void *data, size_t size);
void disk_get(sim_disk *disk, const char *name, uint64_t offset, void *data, size_t size);
void disk_cut(sim_disk *disk, const char *name, uint64_t size);

/* ---- rows.c: a few keys, which part on either side of the end of an edge and of a chunk ---- */

enum {
    ROW_KEYS = 7,
    LONGEST_ROW_KEY = SQ_CHUNK_SIZE + 2,
};

typedef struct row {
    sq_digest digest;
    uint8_t envelope[1 + sizeof(uint32_t) + LONGEST_ROW_KEY];
    sq_bytes text;
    sq_messages message; /* it suits any queue */
} row;

/* It points into itself. Any number will do. */
void row_make(row *made, unsigned number);

/* ---- specimens.c ---- */

sq_config small_config(const int64_t *clock, bool map_ring);
void specimen_make(specimen *made, unsigned number);

/* Asserts that there is each type of record for a replay to meet, and each kind of item. */
void specimens_check(const specimen *all);

typedef void (*frame_visitor)(void *context, const char *file, uint64_t offset,
                              const sq_frame_header *header, const uint8_t *frame);

static inline sq_frame parse_frame(const sq_frame_header *header, const uint8_t *bytes)
{
    sq_frame frame;
    SQ_ASSERT(sq_frame_parse(&frame, 0, header, bytes + sizeof *header + header->payloads_size));
    return frame;
}

/* Visits the frames that are in segment files, in order, from the position `from` on. */
void specimen_visit_frames(const specimen *source, uint64_t from, frame_visitor visit,
                           void *context);
const sq_buffer *specimen_file(const specimen *source, const char *name);

/* ---- exercise.c ---- */

/* Opens the store, uses all of it, and opens it again. If it is `sound`, no call may fail. */
void exercise(sim_disk *disk, uint8_t habits, bool sound);

/* Asserts that a failure is one that damage may cause, and that there is none if it is `sound`. */
void check_status(sq_status status, const sq_call *call, bool sound);

/* So that the sanitizer sees a size that is too large. */
static inline void touch_last_byte(const void *data, size_t size)
{
    if (size > 0)
        (void)((const volatile uint8_t *)data)[size - 1];
}

/* ---- inspection.c ---- */

/* Describes, dumps, verifies and salvages copies of the store. */
void inspect(sim_disk *disk, bool sound);

/* ---- following.c ---- */

/* Reads the log of a store that was made from `source`, as the recorder of traces does. */
void follow(sim_disk *disk, const specimen *source, bool sound);

/* ---- splice.c: an input as the bytes of some spans of files, end to end ---- */

/* With a seed it copies the spans out of the specimen; with a disk, out of the input onto that. */
typedef struct splice {
    const specimen *source;
    sq_buffer *seed;
    sim_disk *disk;
    sq_parser input;
} splice;

void splice_span(splice *s, const char *name, uint64_t offset, size_t size);

/* Four bytes that stand for the length of the file. */
void splice_length(splice *s, const char *name);

/* ---- Each target defines these ---- */

/* Whether each byte of an input has a fixed meaning, so that inserting one would spoil the rest. */
extern const bool target_has_fixed_layout;

void target_splice(splice *s);

#endif
