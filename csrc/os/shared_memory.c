#define _GNU_SOURCE /* for memfd_create */
#define _DARWIN_C_SOURCE

#include "os/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/process.h"

#ifdef __linux__

static int open_unnamed(sq_private *file)
{
    sq_private_begin();
    return sq_private_end(file, memfd_create("spillq", MFD_CLOEXEC | MFD_ALLOW_SEALING));
}

static int fix_size(int descriptor, size_t size)
{
    int error;
    while ((error = posix_fallocate(descriptor, 0, (off_t)size)) == EINTR)
        continue;
    if (error != 0)
        return error;
    return fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0 ? 0 : errno;
}

#else

static int open_unnamed(sq_private *file)
{
    char name[32];
    uint64_t number;
    int error = sq_random_number(&number);
    if (error != 0)
        return error;
    (void)snprintf(name, sizeof name, "/spillq.%" PRIx64, number);
    sq_private_begin();
    error = sq_private_end(file, shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600));
    if (error == 0)
        shm_unlink(name);
    return error;
}

/* macOS lets the size be set only once. */
static int fix_size(int descriptor, size_t size)
{
    return ftruncate(descriptor, (off_t)size) == 0 ? 0 : errno;
}

#endif

int sq_shared_memory_make(sq_private *file, size_t size)
{
    int error = open_unnamed(file);
    if (error == 0)
        error = fix_size(file->descriptor, size);
    if (error != 0)
        sq_private_close(file);
    return error;
}

int sq_shared_memory_map(const sq_private *file, size_t size, void **memory)
{
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->descriptor, 0);
    if (start == MAP_FAILED)
        return errno;
#ifdef MADV_DONTFORK /* or else a child would keep the memory for as long as it lived */
    (void)madvise(start, size, MADV_DONTFORK);
#endif
    *memory = start;
    return 0;
}

void sq_shared_memory_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}
