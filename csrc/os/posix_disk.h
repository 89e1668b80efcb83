/* The real disk, for the processes that share a store. Each keeps its directory open, and so finds
 * the same one whatever becomes of the path. */
#ifndef SQ_POSIX_DISK_H
#define SQ_POSIX_DISK_H

#include "spillq_disk.h"

/* Creates it if need be. The caller closes the descriptor, and frees the absolute path. */
sq_status sq_posix_directory_open(const char *path, int *directory, char **absolute, sq_call *call);

/* As sq_posix_disk_open, whoever shares the store. Without `locks` it is only for reading. */
sq_status sq_posix_disk_open_at(int directory, const char *absolute, bool locks, sq_disk **disk,
                                sq_call *call);

#endif
