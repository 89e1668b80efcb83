/* What the disks that lie on real files share. Results are those of the sq_disk table. */
#ifndef SQ_POSIX_H
#define SQ_POSIX_H

#include <errno.h>
#include <stdint.h>

#define SQ_OPEN_DIRECTORY (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static inline int64_t sq_or_errno(int64_t result)
{
    return result < 0 ? -errno : result;
}

/* Visits each name in the directory with this descriptor. */
int sq_posix_list(int directory, void (*visit)(void *, const char *), void *context);

#endif
