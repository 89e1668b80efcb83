/* The POSIX disk as it is compiled where there is an F_FULLFSYNC, with its syncs only counted. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <unistd.h>

int full_syncs, plain_syncs;

#define F_FULLFSYNC 51
#define fcntl(file, command) ((void)(file), full_syncs += (command) == F_FULLFSYNC, 0)
#define fsync(file) ((void)(file), plain_syncs++, 0)
#define sq_posix_disk_open apple_disk_open
#define sq_posix_directory_open apple_directory_open
#define sq_posix_disk_open_at apple_disk_open_at
#include "os/posix_disk.c"
