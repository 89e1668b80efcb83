/* Reads the frames of one segment file, trusting nothing in it. */
#ifndef SQ_SCANNER_H
#define SQ_SCANNER_H

#include "log/frame.h"
#include "log/ring.h"

#define SQ_ANY_EPOCH 0

/* All zeros, or closed, before it is opened. */
typedef struct sq_scanner {
    sq_file file;
    uint64_t start, file_size;
    uint32_t salt, epoch;
    const sq_ring *overlay; /* if set, what it has not written out stands in for the file */
    uint8_t *window;
    uint64_t window_start, window_end;
    sq_buffer contents;
} sq_scanner;

/* If the file is missing and that is allowed, it reads as empty. Close it even after an error. */
sq_status sq_scanner_open(sq_scanner *scanner, sq_disk *disk, uint64_t start, uint32_t salt,
                          uint32_t epoch, sq_if_missing if_missing, sq_call *call);
/* The same for any file whose offsets are positions in the log. It takes frames of any epoch. */
sq_status sq_scanner_open_named(sq_scanner *scanner, sq_disk *disk, const char *name, uint32_t salt,
                                sq_if_missing if_missing, sq_call *call);
void sq_scanner_close(sq_scanner *scanner);

sq_status sq_scanner_read(sq_scanner *scanner, uint64_t position, void *data, size_t size,
                          sq_call *call);

/* Whether reading these bytes would take only a copy from its window. */
static inline bool sq_scanner_has(const sq_scanner *scanner, uint64_t position, uint64_t size)
{
    return position >= scanner->window_start && position + size <= scanner->window_end;
}

/* For a file that may have been written since it was last read. */
static inline void sq_scanner_forget(sq_scanner *scanner)
{
    scanner->window_end = 0;
}

/* As sq_scanner_has, for the whole of the frame at `position`. */
bool sq_scanner_has_frame(const sq_scanner *scanner, uint64_t position);

/* Sets `*found` if a frame with sound header and contents lies at `position` and ends by `limit`.
 * It is valid until the next call of this function. */
sq_status sq_scanner_frame(sq_scanner *scanner, uint64_t position, uint64_t limit, sq_frame *frame,
                           bool *found, sq_call *call);

/* As above, where a frame is known to have been synced: its absence is damage. */
sq_status sq_scanner_expect_frame(sq_scanner *scanner, uint64_t position, uint64_t limit,
                                  sq_frame *frame, sq_call *call);

sq_status sq_scanner_check_payload(sq_scanner *scanner, sq_extent payload, bool *intact,
                                   sq_call *call);

/* Moves `*position` forward to the next sound header in the file, if there is one. */
sq_status sq_scanner_hunt(sq_scanner *scanner, uint64_t *position, sq_frame_header *header,
                          bool *found, sq_call *call);

#endif
