/* The root file: where the latest checkpoint is.
 *
 * It holds two copies. A checkpoint writes and syncs one and then the other, and frees nothing
 * until both are done. So a torn write leaves a copy whose pages and segments all exist, and
 * damage to one copy loses nothing. A copy is overwritten only while the other is durable. */
#ifndef SQ_ROOT_H
#define SQ_ROOT_H

#include "base/format.h"
#include "os/file.h"

typedef struct sq_root_file {
    sq_file file;
    uint64_t serial;
    unsigned next_copy;
} sq_root_file;

/* Each makes a root file appear all at once; `create`, that of an empty store. */
sq_status sq_root_install(sq_disk *disk, const sq_root *root, sq_call *call);
sq_status sq_root_create(sq_disk *disk, uint64_t store_id, sq_call *call);

/* Reads the newest root and makes sure that it is durable. The file is left closed if it does not
 * exist. Close it even after an error. */
sq_status sq_root_open(sq_root_file *roots, sq_disk *disk, sq_root *root, sq_call *call);

sq_status sq_root_write(sq_root_file *roots, const sq_root *root, sq_call *call);

#endif
