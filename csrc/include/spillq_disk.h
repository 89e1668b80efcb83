/* The disk that a store runs on: the real one, or a host's own, such as a simulator's. */
#ifndef SPILLQ_DISK_H
#define SPILLQ_DISK_H

#include "spillq_call.h"

typedef struct sq_traffic {
    uint64_t syncs, bytes_written, bytes_read;
    uint64_t seeks;        /* reads that did not carry on from the last one of their file */
    uint64_t read_ends[8]; /* by a hash of the file's name */
} sq_traffic;

/* One store's directory. All of the core's I/O goes through this table, from several threads at
 * once. Each function returns 0 or a count on success, and a negated errno on failure. */
typedef struct sq_disk sq_disk;
struct sq_disk {
    /* Returns a handle for reading and writing. `create` makes the file if it is missing. */
    int (*open)(sq_disk *disk, const char *name, bool create);
    void (*close)(sq_disk *disk, int file);
    /* Both may transfer less than asked. `read` returns 0 at the end of the file. */
    int64_t (*read)(sq_disk *disk, int file, void *data, size_t size, uint64_t offset);
    /* Optional. As `read`, but it fails with any errno, or returns 0, rather than wait. */
    int64_t (*read_cached)(sq_disk *disk, int file, void *data, size_t size, uint64_t offset);
    /* Optional. Starts to bring that part into the cache, for reads that are soon to come. */
    void (*start_read)(sq_disk *disk, int file, uint64_t offset, uint64_t size);
    int64_t (*write)(sq_disk *disk, int file, const void *data, size_t size, uint64_t offset);
    int64_t (*size)(sq_disk *disk, int file);
    /* Grows the file to at least `size`, and reserves disk space for all of that. */
    int (*allocate)(sq_disk *disk, int file, uint64_t size);
    int (*truncate)(sq_disk *disk, int file, uint64_t size);
    /* Makes the file's bytes and size durable, but not its name. */
    int (*sync)(sq_disk *disk, int file);
    /* Optional. Starts on that part of a sync that is soon to come, and leaves it any error. */
    void (*start_sync)(sq_disk *disk, int file, uint64_t offset, uint64_t size);
    int (*sync_directory)(sq_disk *disk);
    int (*rename)(sq_disk *disk, const char *from, const char *to);
    int (*unlink)(sq_disk *disk, const char *name);
    int (*list)(sq_disk *disk, void (*visit)(void *context, const char *name), void *context);
    /* Optional. ENOENT if another open of the store would not find this file under this name. */
    int (*verify_name)(sq_disk *disk, int file, const char *name);
    /* Optional. Maps the start of the file, shared. The mapping outlives the handle. */
    int (*map)(sq_disk *disk, int file, size_t size, void **memory);
    void (*unmap)(sq_disk *disk, void *memory, size_t size);
    int64_t (*free_space)(sq_disk *disk);
    /* The store is done with the disk. */
    void (*release)(sq_disk *disk);
    sq_traffic traffic; /* kept by the core */
    /* Set atomically by the disk, once a mapping is no longer backed by its file. */
    bool mapping_lost;
};

/* Creates the directory if need be, and locks it until `release`. SQ_LOCKED if it is taken. */
sq_status sq_posix_disk_open(const char *path, sq_disk **disk, sq_call *call);

#endif
