#include "inspect/live_disk.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/posix.h"

#define FOR_READING (O_RDONLY | O_CLOEXEC | O_NONBLOCK)

static int open_file(sq_disk *table, const char *name, bool create)
{
    const sq_live_disk *disk = (sq_live_disk *)table;
    (void)create;
    if (strcmp(name, SQ_RING_FILE) == 0)
        return disk->ring_size > 0 ? disk->ring : -ENOENT;
    return (int)sq_or_errno(openat(disk->directory, name, FOR_READING));
}

static void close_file(sq_disk *table, int file)
{
    if (file != ((sq_live_disk *)table)->ring)
        close(file);
}

static int64_t read_file(sq_disk *table, int file, void *data, size_t size, uint64_t offset)
{
    const sq_live_disk *disk = (sq_live_disk *)table;
    if (file == disk->ring) {
        offset %= disk->ring_size;
        size = sq_min(size, disk->ring_size - offset);
        offset += SQ_RING_HEADER_SIZE;
    }
    return sq_or_errno(pread(file, data, size, (off_t)offset));
}

static int64_t size_of_file(sq_disk *table, int file)
{
    struct stat facts;
    if (file == ((sq_live_disk *)table)->ring)
        return SQ_MAX_POSITION;
    return fstat(file, &facts) == 0 ? facts.st_size : -errno;
}

static int list(sq_disk *table, void (*visit)(void *, const char *), void *context)
{
    return sq_posix_list(((sq_live_disk *)table)->directory, visit, context);
}

sq_status sq_live_disk_open(sq_live_disk *disk, const char *path, sq_call *call)
{
    sq_ring_header header;
    struct stat facts;
    *disk = (sq_live_disk){
        .table = {open_file, close_file, read_file, .size = size_of_file, .list = list},
        .directory = open(path, FOR_READING | O_DIRECTORY),
        .written = SQ_MAX_POSITION,
    };
    if (disk->directory < 0 && (errno == ENOENT || errno == ENOTDIR))
        return SQ_FAIL(call, SQ_NOT_FOUND, "there is no such directory");
    if (disk->directory < 0)
        return sq_fail_os(call, errno, "open", "the store's directory");
    /* If the ring cannot be read, its frames are still found once they are in a segment. */
    disk->ring = openat(disk->directory, SQ_RING_FILE, FOR_READING);
    if (disk->ring >= 0 && fstat(disk->ring, &facts) == 0 && facts.st_size > SQ_RING_HEADER_SIZE &&
        pread(disk->ring, &header, sizeof header, 0) == sizeof header) {
        disk->ring_size = (uint64_t)facts.st_size - SQ_RING_HEADER_SIZE;
        disk->written = header.written;
    }
    return SQ_OK;
}

void sq_live_disk_close(sq_live_disk *disk)
{
    close(disk->directory);
    if (disk->ring >= 0)
        close(disk->ring);
}
