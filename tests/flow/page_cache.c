/* Preloaded, it decides what a read that may not wait finds in the page cache: everything, or with
 * COLD nothing. Evicting real pages is a race, since such a read starts a read-ahead that a fast
 * disk can finish in time. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/uio.h>

ssize_t preadv64v2(int file, const struct iovec *parts, int count, off64_t offset, int flags)
{
    if (COLD && flags & RWF_NOWAIT) {
        errno = EAGAIN;
        return -1;
    }
    return preadv64(file, parts, count, offset);
}
