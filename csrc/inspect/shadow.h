/* The bytes of one file of an overlay: the real file's, apart from the blocks that were written.
 * Results are those of the sq_disk table. A shadow borrows its scratch file, and its owner closes
 * `real` and frees `blocks`. */
#ifndef SQ_INSPECT_SHADOW_H
#define SQ_INSPECT_SHADOW_H

#include "base/bytes.h"

/* The temporary file that holds the written blocks of all shadows. */
typedef struct sq_scratch {
    int descriptor;
    uint32_t blocks;
} sq_scratch;

typedef struct sq_shadow {
    int real;
    uint64_t size;
    uint64_t visible; /* from here on, a block that was not written holds zeros */
    uint32_t *blocks; /* where each is in the scratch file, counted from 1; or 0 */
    size_t count, capacity;
} sq_shadow;

/* A block that the disk cannot read comes back as zeros, and so is found as damage. */
int64_t sq_shadow_read(const sq_shadow *shadow, const sq_scratch *scratch, void *data, size_t size,
                       uint64_t offset);
int64_t sq_shadow_write(sq_shadow *shadow, sq_scratch *scratch, const void *data, size_t size,
                        uint64_t offset);
int sq_shadow_resize(sq_shadow *shadow, sq_scratch *scratch, uint64_t size);

#endif
