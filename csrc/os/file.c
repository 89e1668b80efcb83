#include "os/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/crc32c.h"

#define NEARBY ((uint64_t)128 << 10) /* as far as Linux reads ahead by default */
#define WARM_CHUNK ((size_t)1 << 18)
#define DIRECTORY "the store's directory"

#define UNINTERRUPTED(result, call, operation)                                                     \
    do {                                                                                           \
        sq_blocking(call);                                                                         \
        (result) = (operation);                                                                    \
    } while ((result) == -EINTR)

static sq_status checked(int64_t result, const char *doing, const char *name, sq_call *call)
{
    return result >= 0 ? SQ_OK : sq_fail_os(call, (int)-result, doing, name);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it */
static void add_to(uint64_t *counter, int64_t amount)
{
    __atomic_fetch_add(counter, (uint64_t)amount, __ATOMIC_RELAXED);
}

sq_traffic sq_disk_traffic(const sq_disk *disk)
{
    const sq_traffic *traffic = &disk->traffic;
    return (sq_traffic){.syncs = __atomic_load_n(&traffic->syncs, __ATOMIC_RELAXED),
                        .bytes_written = __atomic_load_n(&traffic->bytes_written, __ATOMIC_RELAXED),
                        .bytes_read = __atomic_load_n(&traffic->bytes_read, __ATOMIC_RELAXED),
                        .seeks = __atomic_load_n(&traffic->seeks, __ATOMIC_RELAXED)};
}

static void count_read(const sq_file *file, uint64_t offset, int64_t size)
{
    sq_traffic *traffic = &file->disk->traffic;
    size_t places = sizeof traffic->read_ends / sizeof *traffic->read_ends;
    uint64_t *end =
        &traffic->read_ends[sq_crc32c(0, file->name.text, strlen(file->name.text)) % places];
    uint64_t last = __atomic_load_n(end, __ATOMIC_RELAXED);
    __atomic_store_n(end, offset + (uint64_t)size, __ATOMIC_RELAXED);
    add_to(&traffic->bytes_read, size);
    if (last == 0 || sq_max(offset, last) - sq_min(offset, last) > NEARBY)
        add_to(&traffic->seeks, 1);
}

sq_status sq_file_open(sq_file *file, sq_disk *disk, const char *name, sq_if_missing if_missing,
                       sq_call *call)
{
    int handle;
    *file = (sq_file){0};
    SQ_TRY(sq_may_wait(call));
    (void)snprintf(file->name.text, sizeof file->name.text, "%s", name);
    UNINTERRUPTED(handle, call, disk->open(disk, name, if_missing == SQ_CREATE));
    if (handle == -ENOENT && if_missing == SQ_SKIP)
        return SQ_OK;
    if (handle == -ENOENT && if_missing == SQ_DAMAGE)
        return SQ_FAIL_DAMAGE(call, name, 0, "the file is missing");
    SQ_TRY(checked(handle, "open", name, call));
    file->disk = disk;
    file->handle = handle;
    return SQ_OK;
}

void sq_file_close(sq_file *file)
{
    if (file->disk)
        file->disk->close(file->disk, file->handle);
    file->disk = NULL;
}

static sq_status read_cached(const sq_file *file, void *data, size_t size, uint64_t offset,
                             sq_call *call)
{
    sq_disk *disk = file->disk;
    sq_blocking(call);
    if (!disk->read_cached ||
        disk->read_cached(disk, file->handle, data, size, offset) != (int64_t)size)
        return SQ_WOULD_BLOCK;
    count_read(file, offset, (int64_t)size);
    return SQ_OK;
}

sq_status sq_file_read(const sq_file *file, void *data, size_t size, uint64_t offset, sq_call *call)
{
    if (sq_is_non_blocking(call))
        return read_cached(file, data, size, offset, call);
    if (sq_defers_io(call) && !sq_is_warm(call->task, file->name.text, offset, size))
        return read_cached(file, data, size, offset, call) == SQ_OK
                   ? SQ_OK
                   : sq_note_miss(call->task, file->name.text, offset, size);
    for (uint8_t *at = data; size > 0;) {
        int64_t done;
        UNINTERRUPTED(done, call, file->disk->read(file->disk, file->handle, at, size, offset));
        SQ_TRY(checked(done, "read", file->name.text, call));
        if (done == 0) {
            memset(at, 0, size);
            break;
        }
        count_read(file, offset, done);
        at += done;
        size -= (size_t)done;
        offset += (uint64_t)done;
    }
    return SQ_OK;
}

/* It has a handle of its own, since another thread may close the one that missed. */
void sq_disk_warm(sq_disk *disk, const sq_file_range *range)
{
    size_t chunk = sq_min(range->size, WARM_CHUNK);
    void *scratch = malloc(chunk + 1);
    int handle = scratch ? disk->open(disk, range->name, false) : -ENOMEM;
    int64_t done = 1;
    for (uint64_t at = 0; handle >= 0 && done > 0 && at < range->size; at += (uint64_t)done)
        done =
            disk->read(disk, handle, scratch, sq_min(chunk, range->size - at), range->offset + at);
    if (handle >= 0)
        disk->close(disk, handle);
    free(scratch);
}

void sq_file_start_read(const sq_file *file, uint64_t offset, uint64_t size, sq_call *call)
{
    sq_blocking(call);
    if (file->disk->start_read)
        file->disk->start_read(file->disk, file->handle, offset, size);
}

sq_status sq_file_write(const sq_file *file, const void *data, size_t size, uint64_t offset,
                        sq_call *call)
{
    SQ_TRY(sq_may_wait(call));
    for (const uint8_t *at = data; size > 0;) {
        int64_t done;
        UNINTERRUPTED(done, call, file->disk->write(file->disk, file->handle, at, size, offset));
        SQ_TRY(checked(done == 0 ? -EIO : done, "write", file->name.text, call));
        add_to(&file->disk->traffic.bytes_written, done);
        at += done;
        size -= (size_t)done;
        offset += (uint64_t)done;
    }
    return SQ_OK;
}

sq_status sq_file_size(const sq_file *file, uint64_t *size, sq_call *call)
{
    int64_t result;
    UNINTERRUPTED(result, call, file->disk->size(file->disk, file->handle));
    *size = (uint64_t)result;
    return checked(result, "measure", file->name.text, call);
}

sq_status sq_file_allocate(const sq_file *file, uint64_t size, sq_call *call)
{
    int result;
    SQ_TRY(sq_may_wait(call));
    UNINTERRUPTED(result, call, file->disk->allocate(file->disk, file->handle, size));
    return checked(result, "allocate", file->name.text, call);
}

sq_status sq_file_truncate(const sq_file *file, uint64_t size, sq_call *call)
{
    int result;
    SQ_TRY(sq_may_wait(call));
    UNINTERRUPTED(result, call, file->disk->truncate(file->disk, file->handle, size));
    return checked(result, "truncate", file->name.text, call);
}

/* The kernel may mark the unsaved pages clean, so a later success would prove nothing. */
sq_status sq_file_sync(const sq_file *file, sq_call *call)
{
    int result;
    UNINTERRUPTED(result, call, file->disk->sync(file->disk, file->handle));
    add_to(&file->disk->traffic.syncs, 1);
    return checked(result, "sync", file->name.text, call) == SQ_OK ? SQ_OK : SQ_FAILED;
}

void sq_file_start_sync(const sq_file *file, uint64_t offset, uint64_t size, sq_call *call)
{
    sq_blocking(call);
    if (file->disk->start_sync)
        file->disk->start_sync(file->disk, file->handle, offset, size);
}

sq_status sq_file_map(const sq_file *file, size_t size, void **memory, sq_call *call)
{
    int result;
    UNINTERRUPTED(result, call, file->disk->map(file->disk, file->handle, size, memory));
    return checked(result, "map", file->name.text, call);
}

sq_status sq_file_verify_name(const sq_file *file, sq_call *call)
{
    sq_disk *disk = file->disk;
    sq_blocking(call);
    if (!disk->verify_name || disk->verify_name(disk, file->handle, file->name.text) == 0)
        return SQ_OK;
    return SQ_FAIL(call, SQ_FAILED,
                   "the store's directory, or a file in it, has been deleted, moved or replaced");
}

void sq_describe_lost_mapping(sq_call *call)
{
    sq_describe(call, "the mapped ring can no longer be written: the disk is full or failing, or "
                      "another program has cut the file");
}

sq_status sq_disk_sync(sq_disk *disk, sq_call *call)
{
    int result;
    UNINTERRUPTED(result, call, disk->sync_directory(disk));
    add_to(&disk->traffic.syncs, 1);
    return checked(result, "sync", DIRECTORY, call) == SQ_OK ? SQ_OK : SQ_FAILED;
}

sq_status sq_disk_rename(sq_disk *disk, const char *from, const char *to, sq_call *call)
{
    int result;
    UNINTERRUPTED(result, call, disk->rename(disk, from, to));
    return checked(result, "rename", from, call);
}

sq_status sq_disk_unlink(sq_disk *disk, const char *name, sq_call *call)
{
    int result;
    UNINTERRUPTED(result, call, disk->unlink(disk, name));
    return checked(result == -ENOENT ? 0 : result, "remove", name, call);
}

sq_status sq_disk_list(sq_disk *disk, void (*visit)(void *, const char *), void *context,
                       sq_call *call)
{
    int result;
    UNINTERRUPTED(result, call, disk->list(disk, visit, context));
    return checked(result, "list", DIRECTORY, call);
}

sq_status sq_disk_free_space(sq_disk *disk, uint64_t *bytes, sq_call *call)
{
    int64_t result;
    UNINTERRUPTED(result, call, disk->free_space(disk));
    *bytes = (uint64_t)result;
    return checked(result, "measure the free space of", DIRECTORY, call);
}
