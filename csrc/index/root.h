/* The root file: where the latest checkpoint is.
 *
 * It holds two copies. A checkpoint writes and syncs one and then the other, and frees nothing
 * until both are done. So a torn write leaves a copy whose pages and segments all exist, and
 * damage to one copy loses nothing. A copy is overwritten only while the other is durable. */
#ifndef SQ_ROOT_H
#define SQ_ROOT_H

#include "base/format.h"
#include "os/file.h"

/* A crash skips the rest of the block, so that no id is ever given out twice. */
#define SQ_ID_BLOCK (UINT64_C(1) << 28)

typedef struct sq_root_file {
    sq_file file;
    uint64_t serial;
    unsigned next_copy;
    bool was_closed; /* both copies were found to say so, in this version of the format */
} sq_root_file;

/* That of a store which is closed, and has never held anything. */
sq_root sq_root_empty(uint64_t store_id);

/* Makes a root file appear all at once, syncs its name, and leaves it open. Close it even after an
 * error. */
sq_status sq_root_create(sq_root_file *roots, sq_disk *disk, const sq_root *root, sq_call *call);

/* Reads the newest root and makes sure that it is durable. The file is left closed if it does not
 * exist. Close it even after an error. */
sq_status sq_root_open(sq_root_file *roots, sq_disk *disk, sq_root *root, sq_call *call);

sq_status sq_root_write(sq_root_file *roots, const sq_root *root, sq_call *call);

/* The same with one sync, for a root that frees nothing. The second copy guards against damage only
 * once the caller has synced the file, which must not be at the same time as the next write. */
sq_status sq_root_write_early(sq_root_file *roots, const sq_root *root, sq_call *call);

#endif
