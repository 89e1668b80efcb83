/* What differs from one kind of file system to another. */
#ifndef SQ_FILE_SYSTEM_H
#define SQ_FILE_SYSTEM_H

#include <stdbool.h>

/* Whether no read of it can wait for a disk, as on tmpfs. */
bool sq_is_in_memory(int descriptor);

/* Whether overwriting takes new space. A mapped file is of no use there: when the disk is full, a
 * store into it fails, or waits in the kernel for minutes. */
bool sq_is_copy_on_write(int descriptor);

/* Asks that an empty file be overwritten in place, as `chattr +C` does. Only Btrfs can. */
void sq_prefer_overwriting(int descriptor);

#endif
