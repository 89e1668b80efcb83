/* Files on an sq_disk: whole transfers, retried interruptions and errors that name the file.
 * Each function warns the call that it may block. A failed sync is SQ_FAILED. */
#ifndef SQ_FILE_H
#define SQ_FILE_H

#include "base/task.h"

typedef struct sq_name {
    char text[32];
} sq_name;

/* All zeros when closed. */
typedef struct sq_file {
    sq_disk *disk;
    int handle;
    sq_name name;
} sq_file;

typedef enum sq_if_missing {
    SQ_CREATE,
    SQ_SKIP, /* succeed, and leave the file closed */
    SQ_DAMAGE,
} sq_if_missing;

static inline bool sq_file_is_open(const sq_file *file)
{
    return file->disk != NULL;
}

sq_status sq_file_open(sq_file *file, sq_disk *disk, const char *name, sq_if_missing if_missing,
                       sq_call *call);
void sq_file_close(sq_file *file);

/* Bytes past the end of the file read as zeros, which no checksum accepts in place of data. If the
 * call is non-blocking or can pause, what the page cache lacks is SQ_WOULD_BLOCK. */
sq_status sq_file_read(const sq_file *file, void *data, size_t size, uint64_t offset,
                       sq_call *call);
/* Brings a range into the page cache. Any error is left for the read that follows to meet. */
void sq_disk_warm(sq_disk *disk, const sq_file_range *range);
void sq_file_start_read(const sq_file *file, uint64_t offset, uint64_t size, sq_call *call);
sq_status sq_file_write(const sq_file *file, const void *data, size_t size, uint64_t offset,
                        sq_call *call);
sq_status sq_file_size(const sq_file *file, uint64_t *size, sq_call *call);
sq_status sq_file_allocate(const sq_file *file, uint64_t size, sq_call *call);
sq_status sq_file_truncate(const sq_file *file, uint64_t size, sq_call *call);
sq_status sq_file_sync(const sq_file *file, sq_call *call);
void sq_file_start_sync(const sq_file *file, uint64_t offset, uint64_t size, sq_call *call);
sq_status sq_file_map(const sq_file *file, size_t size, void **memory, sq_call *call);

/* SQ_FAILED if the file or its directory has been deleted, moved or replaced: a sync of it then
 * saves nothing that the next open would find. */
sq_status sq_file_verify_name(const sq_file *file, sq_call *call);

/* SQ_FAILED once what is stored in a mapping may not reach its file. */
SQ_RARE void sq_describe_lost_mapping(sq_call *call);

static inline sq_status sq_disk_check_mapping(const sq_disk *disk, sq_call *call)
{
    /* The handler that sets it may have run in this thread, at any store before this. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&disk->mapping_lost, __ATOMIC_ACQUIRE))
        return SQ_OK;
    sq_describe_lost_mapping(call);
    return SQ_FAILED;
}

sq_traffic sq_disk_traffic(const sq_disk *disk);
sq_status sq_disk_sync(sq_disk *disk, sq_call *call);
sq_status sq_disk_rename(sq_disk *disk, const char *from, const char *to, sq_call *call);
/* A file that is already gone is no error. */
sq_status sq_disk_unlink(sq_disk *disk, const char *name, sq_call *call);
sq_status sq_disk_list(sq_disk *disk, void (*visit)(void *, const char *), void *context,
                       sq_call *call);
sq_status sq_disk_free_space(sq_disk *disk, uint64_t *bytes, sq_call *call);

#endif
