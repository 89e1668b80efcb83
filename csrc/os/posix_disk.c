/* The real disk. Names are relative to a directory descriptor, so chdir cannot disturb a store. */
#define _DARWIN_C_SOURCE
#define _GNU_SOURCE /* for preadv2, statx and sync_file_range */

#include "os/posix_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef STATX_INO
#include <sys/sysmacros.h>
#endif
#ifdef __APPLE__
#include <sys/mount.h>
#endif

#include "base/call.h"
#include "base/format.h"
#include "os/clients.h"
#include "os/file_system.h"
#include "os/mapping.h"
#include "os/posix.h"

#define MAX_TRANSFER ((size_t)1 << 30)
#define MAX_KNOWN 8

typedef struct identity {
    uint64_t device, inode;
} identity;

/* What the descriptors that each commit asks about are open on, which cannot change until a close.
 */
typedef struct known_files {
    pthread_mutex_t lock;
    uint64_t closes; /* they are known as of so many */
    size_t count;
    int descriptors[MAX_KNOWN];
    identity identities[MAX_KNOWN];
} known_files;

typedef struct posix_disk {
    sq_disk table;
    int directory;
    int parent; /* until it is synced, with the directory's first sync; or else negative */
    pthread_mutex_t parent_lock;
    char *path; /* absolute */
    sq_file_lock lock;
    _Atomic uint64_t closes; /* of files, each counted before its descriptor can be used again */
    known_files known;
} posix_disk;

static int directory_of(sq_disk *disk)
{
    return ((posix_disk *)disk)->directory;
}

static int posix_open(sq_disk *disk, const char *name, bool create)
{
    int file = openat(directory_of(disk), name, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
    if (file >= 0 && create) /* a full disk is drained by overwriting allocated space */
        sq_prefer_overwriting(file);
    return (int)sq_or_errno(file);
}

static void posix_close_file(sq_disk *disk, int file)
{
    atomic_fetch_add(&((posix_disk *)disk)->closes, 1);
    close(file);
}

static int64_t posix_read(sq_disk *disk, int file, void *data, size_t size, uint64_t offset)
{
    (void)disk;
    return sq_or_errno(pread(file, data, sq_min(size, MAX_TRANSFER), (off_t)offset));
}

#ifdef RWF_NOWAIT
static int64_t posix_read_cached(sq_disk *disk, int file, void *data, size_t size, uint64_t offset)
{
    (void)disk;
    return sq_or_errno(preadv2(file, &(struct iovec){data, size}, 1, (off_t)offset, RWF_NOWAIT));
}
#endif

#ifdef POSIX_FADV_WILLNEED
static void posix_start_read(sq_disk *disk, int file, uint64_t offset, uint64_t size)
{
    (void)disk;
    (void)posix_fadvise(file, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
}
#endif

static int64_t posix_write(sq_disk *disk, int file, const void *data, size_t size, uint64_t offset)
{
    (void)disk;
    return sq_or_errno(pwrite(file, data, sq_min(size, MAX_TRANSFER), (off_t)offset));
}

static int64_t posix_size(sq_disk *disk, int file)
{
    (void)disk;
    struct stat status;
    return fstat(file, &status) == 0 ? status.st_size : -errno;
}

static int posix_truncate(sq_disk *disk, int file, uint64_t size)
{
    (void)disk;
    return (int)sq_or_errno(ftruncate(file, (off_t)size));
}

/* For file systems that cannot reserve space in any other way. */
static int extend_with_zeros(sq_disk *disk, int file, uint64_t size)
{
    static const char zeros[16384];
    int64_t end = posix_size(disk, file);
    while (end >= 0 && (uint64_t)end < size) {
        size_t chunk = sq_min(sizeof zeros, size - (uint64_t)end);
        int64_t done = posix_write(disk, file, zeros, chunk, (uint64_t)end);
        end = done < 0 ? done : end + done;
    }
    return end < 0 ? (int)end : 0;
}

static int posix_allocate(sq_disk *disk, int file, uint64_t size)
{
#ifndef __APPLE__
    int error = posix_fallocate(file, 0, (off_t)size);
    if (error != EOPNOTSUPP && error != EINVAL)
        return -error;
#endif
    return extend_with_zeros(disk, file, size);
}

#ifdef F_FULLFSYNC
/* On macOS fsync stops at the drive's cache, for a directory as for a file. */
static int sync_all(int descriptor)
{
    return fcntl(descriptor, F_FULLFSYNC);
}
#define sync_data sync_all
#else
#define sync_all fsync
#define sync_data fdatasync
#endif

static int posix_sync(sq_disk *disk, int file)
{
    (void)disk;
    return (int)sq_or_errno(sync_data(file));
}

#ifdef SYNC_FILE_RANGE_WRITE
/* With no flag that waits, since a wait would take a write error away from the sync. */
static void posix_start_sync(sq_disk *disk, int file, uint64_t offset, uint64_t size)
{
    (void)disk;
    (void)sync_file_range(file, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}
#endif

/* Makes the name of a directory in it durable, and on success closes it. */
static int sync_parent(int *parent)
{
    if (*parent < 0)
        return 0;
    /* These three say that the directory is a mount point on a file system that has no sync. */
    if (sync_all(*parent) != 0 && errno != EINVAL && errno != EROFS && errno != ENOTSUP)
        return -errno;
    close(*parent);
    *parent = -1;
    return 0;
}

/* Also for a directory that was there already: whoever made it may not have synced its name. */
static int posix_sync_directory(sq_disk *disk)
{
    posix_disk *self = (posix_disk *)disk;
    pthread_mutex_lock(&self->parent_lock);
    int result = sync_parent(&self->parent);
    pthread_mutex_unlock(&self->parent_lock);
    return result < 0 ? result : (int)sq_or_errno(sync_all(self->directory));
}

static int posix_rename(sq_disk *disk, const char *from, const char *to)
{
    return (int)sq_or_errno(renameat(directory_of(disk), from, directory_of(disk), to));
}

static int posix_unlink(sq_disk *disk, const char *name)
{
    return (int)sq_or_errno(unlinkat(directory_of(disk), name, 0));
}

static int posix_list(sq_disk *disk, void (*visit)(void *, const char *), void *context)
{
    return sq_posix_list(directory_of(disk), visit, context);
}

/* Of the file of that name in `at`, or for "" of `at` itself. It asks for no times if it can: once
 * those are read, Linux stamps the next write exactly, and so each sync has an inode to write. */
static bool identify(int at, const char *name, identity *found)
{
    struct stat status;
#ifdef STATX_INO
    struct statx part;
    if (statx(at, name, AT_EMPTY_PATH, STATX_INO, &part) == 0) {
        *found = (identity){makedev(part.stx_dev_major, part.stx_dev_minor), part.stx_ino};
        return true;
    }
#endif
    if ((at >= 0 && !name[0] ? fstat(at, &status) : fstatat(at, name, &status, 0)) != 0)
        return false;
    *found = (identity){(uint64_t)status.st_dev, status.st_ino};
    return true;
}

static bool identify_opened(posix_disk *self, int descriptor, identity *found)
{
    known_files *known = &self->known;
    size_t place = 0;
    pthread_mutex_lock(&known->lock);
    uint64_t closes = atomic_load(&self->closes);
    if (known->closes != closes)
        known->count = 0;
    known->closes = closes;
    while (place < known->count && known->descriptors[place] != descriptor)
        place++;
    bool is_known = place < known->count;
    if (is_known) {
        *found = known->identities[place];
    } else {
        is_known = identify(descriptor, "", found);
        if (is_known && place < MAX_KNOWN) {
            known->descriptors[place] = descriptor;
            known->identities[known->count++] = *found;
        }
    }
    pthread_mutex_unlock(&known->lock);
    return is_known;
}

/* Any other error, as after the process has given up its privileges, says nothing of the name. */
static bool leads_elsewhere(posix_disk *self, int directory, const char *name, int descriptor)
{
    identity named, opened;
    if (!identify(directory, name, &named))
        return errno == ENOENT || errno == ENOTDIR;
    return identify_opened(self, descriptor, &opened) &&
           (named.device != opened.device || named.inode != opened.inode);
}

static int posix_verify_name(sq_disk *disk, int file, const char *name)
{
    posix_disk *self = (posix_disk *)disk;
    bool gone = leads_elsewhere(self, self->directory, name, file);
    /* The root stands for the store, so that the way to it is walked once for each commit. */
    if (!gone && strcmp(name, SQ_ROOT_FILE) == 0)
        gone = leads_elsewhere(self, AT_FDCWD, self->path, self->directory) ||
               leads_elsewhere(self, self->directory, SQ_LOCK_FILE, self->lock.descriptor);
    return gone ? -ENOENT : 0;
}

static int posix_map(sq_disk *disk, int file, size_t size, void **memory)
{
    return -sq_mapping_open(file, size, &disk->mapping_lost, memory);
}

static void posix_unmap(sq_disk *disk, void *memory, size_t size)
{
    (void)disk;
    sq_mapping_close(memory, size);
}

static int64_t posix_free_space(sq_disk *disk)
{
#ifdef __APPLE__ /* where statvfs counts blocks in 32 bits */
    struct statfs status;
    if (fstatfs(directory_of(disk), &status) != 0)
        return -errno;
    return (int64_t)(status.f_bavail * status.f_bsize);
#else
    struct statvfs status;
    if (fstatvfs(directory_of(disk), &status) != 0)
        return -errno;
    return (int64_t)((uint64_t)status.f_bavail * status.f_frsize);
#endif
}

static void close_directory(int directory, int parent)
{
    if (directory >= 0)
        close(directory);
    if (parent >= 0)
        close(parent);
}

static void posix_release(sq_disk *disk)
{
    posix_disk *self = (posix_disk *)disk;
    sq_file_lock_drop(&self->lock);
    close_directory(self->directory, self->parent);
    pthread_mutex_destroy(&self->parent_lock);
    pthread_mutex_destroy(&self->known.lock);
    free(self->path);
    free(self);
}

static const sq_disk POSIX_TABLE = {
    .open = posix_open,
    .close = posix_close_file,
    .read = posix_read,
#ifdef RWF_NOWAIT
    .read_cached = posix_read_cached,
#endif
#ifdef POSIX_FADV_WILLNEED
    .start_read = posix_start_read,
#endif
    .write = posix_write,
    .size = posix_size,
    .allocate = posix_allocate,
    .truncate = posix_truncate,
    .sync = posix_sync,
#ifdef SYNC_FILE_RANGE_WRITE
    .start_sync = posix_start_sync,
#endif
    .sync_directory = posix_sync_directory,
    .rename = posix_rename,
    .unlink = posix_unlink,
    .list = posix_list,
    .verify_name = posix_verify_name,
    .map = posix_map,
    .unmap = posix_unmap,
    .free_space = posix_free_space,
    .release = posix_release,
};

/* A parent that may not be read cannot be synced, and is left negative. */
static int open_or_make_directory(const char *path, int *parent)
{
    int directory = open(path, SQ_OPEN_DIRECTORY);
    if (directory < 0 && errno == ENOENT && (mkdir(path, 0700) == 0 || errno == EEXIST))
        directory = open(path, SQ_OPEN_DIRECTORY);
    if (directory < 0)
        return -errno;
    *parent = (int)sq_or_errno(openat(directory, "..", SQ_OPEN_DIRECTORY));
    if (*parent >= 0 || *parent == -EACCES)
        return directory;
    close(directory);
    return *parent;
}

static int open_with_parents(char *path, int *parent)
{
    int directory = open_or_make_directory(path, parent), grandparent = -1;
    char *slash = strrchr(path, '/');
    if (directory != -ENOENT || !slash || slash == path)
        return directory;
    *slash = '\0';
    int made = open_with_parents(path, &grandparent);
    *slash = '/';
    if (made < 0)
        return made;
    int result = sync_parent(&grandparent);
    close_directory(made, grandparent);
    return result < 0 ? result : open_or_make_directory(path, parent);
}

/* Its links stay as they are, since one that is pointed elsewhere replaces the directory. */
static char *absolute_path(const char *path)
{
    if (path[0] == '/')
        return strdup(path);
    char *here = getcwd(NULL, 0), *whole = NULL;
    if (here && asprintf(&whole, "%s/%s", here, path) < 0)
        whole = NULL;
    free(here);
    return whole;
}

sq_status sq_posix_directory_open(const char *path, int *directory, char **absolute, sq_call *call)
{
    char *scratch = strdup(path);
    int parent = -1;
    *absolute = scratch ? absolute_path(path) : NULL;
    *directory = *absolute ? open_with_parents(scratch, &parent) : -errno;
    free(scratch);
    if (*directory >= 0) {
        if (parent >= 0)
            close(parent);
        return SQ_OK;
    }
    free(*absolute);
    *absolute = NULL;
    return *directory == -ENOMEM ? SQ_FAIL_MEMORY(call)
                                 : sq_fail_os(call, -*directory, "open", "the store's directory");
}

static sq_status fail_as_locked(sq_call *call)
{
    return SQ_FAIL(call, SQ_LOCKED, "the store is already open, in this process or another");
}

static sq_status take_directory(posix_disk *disk, int directory, bool locks, sq_call *call)
{
    disk->directory = (int)sq_or_errno(openat(directory, ".", SQ_OPEN_DIRECTORY));
    disk->parent = (int)sq_or_errno(openat(directory, "..", SQ_OPEN_DIRECTORY));
    if (disk->directory < 0 || (disk->parent < 0 && disk->parent != -EACCES))
        return sq_fail_os(call, disk->directory < 0 ? -disk->directory : -disk->parent, "open",
                          "the store's directory");
    int error = locks ? sq_file_lock_take(&disk->lock, disk->directory, SQ_LOCK_FILE) : 0;
    if (error == 0)
        return SQ_OK;
    return error == EWOULDBLOCK ? fail_as_locked(call)
                                : sq_fail_os(call, error, "lock", SQ_LOCK_FILE);
}

sq_status sq_posix_disk_open_at(int directory, const char *absolute, bool locks, sq_disk **disk,
                                sq_call *call)
{
    posix_disk *made = calloc(1, sizeof *made);
    if (!made)
        return SQ_FAIL_MEMORY(call);
    made->table = POSIX_TABLE;
    pthread_mutex_init(&made->parent_lock, NULL);
    pthread_mutex_init(&made->known.lock, NULL);
    made->path = absolute ? strdup(absolute) : NULL;
    sq_status status = take_directory(made, directory, locks, call);
    if (status == SQ_OK && !made->path)
        status = SQ_FAIL_MEMORY(call);
    if (status != SQ_OK) {
        posix_release(&made->table);
        return status;
    }
    if (sq_is_in_memory(made->directory))
        made->table.read_cached = posix_read;
    if (sq_is_copy_on_write(made->directory))
        made->table.map = NULL;
    *disk = &made->table;
    return SQ_OK;
}

/* Between one owner and the next, nobody has the store's own lock. */
static bool is_shared(int directory)
{
    int shared = openat(directory, SQ_SHARED_DIRECTORY, SQ_OPEN_DIRECTORY);
    bool found = shared >= 0 && sq_other_clients_live(shared, 0);
    if (shared >= 0)
        close(shared);
    return found;
}

sq_status sq_posix_disk_open(const char *path, sq_disk **disk, sq_call *call)
{
    int directory;
    char *absolute;
    sq_blocking(call);
    SQ_TRY(sq_posix_directory_open(path, &directory, &absolute, call));
    sq_status status = is_shared(directory)
                           ? fail_as_locked(call)
                           : sq_posix_disk_open_at(directory, absolute, true, disk, call);
    close(directory);
    free(absolute);
    return status;
}
