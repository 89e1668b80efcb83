/* A disk that only reads a store's files, and takes no lock, so the owner may change them
 * meanwhile.
 *
 * The ring's file reads as the log would: each position gives the byte that the ring has for it. */
#ifndef SQ_INSPECT_LIVE_DISK_H
#define SQ_INSPECT_LIVE_DISK_H

#include "base/format.h"
#include "os/file.h"

typedef struct sq_live_disk {
    sq_disk table;
    int directory, ring;
    /* As they were at the open. Without a ring, `written` is the greatest position. */
    uint64_t ring_size, written;
} sq_live_disk;

/* SQ_NOT_FOUND if there is no such directory. Close it unless it fails. */
sq_status sq_live_disk_open(sq_live_disk *disk, const char *path, sq_call *call);
void sq_live_disk_close(sq_live_disk *disk);

#endif
