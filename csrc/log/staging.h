/* A large frame, written without the owner's lock to a file that then becomes a segment.
 *
 * Its payloads and its contents do not depend on its position. So they can be written first, at the
 * offsets that they will have after a segment's head and a frame's header. Appending the frame then
 * only renames the file, and puts the small parts around them through the ring. Until then the file
 * means nothing, and an open removes it. */
#ifndef SQ_STAGING_H
#define SQ_STAGING_H

#include "log/draft.h"
#include "log/spares.h"

typedef struct sq_staged {
    sq_file file;
    uint64_t capacity;
    sq_buffer contents;
    size_t opening_size;
    uint32_t before_opening, after_opening; /* the checksums of those parts of the contents */
} sq_staged;

/* Needs no lock. `number` makes its name unique. `capacity` is that of the segment to be. */
sq_status sq_stage(sq_spares *spares, uint64_t number, const sq_draft *draft, uint64_t capacity,
                   sq_staged **staged, sq_call *call);

/* Brings the opening up to date with the draft's, in the file and in `contents`. It refuses one of
 * another size than was staged. */
sq_status sq_staged_amend(sq_staged *staged, const sq_draft *draft, sq_call *call);

/* The trailer of the frame whose header has this check. */
uint32_t sq_staged_trailer(const sq_staged *staged, const sq_draft *draft, uint32_t check);

/* Frees it, and removes the file unless that has become a segment. NULL is allowed. */
void sq_staged_free(sq_staged *staged, sq_call *call);

/* Removes those that an earlier owner left. */
sq_status sq_staged_remove_all(sq_disk *disk, sq_call *call);

#endif
