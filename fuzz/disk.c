/* A disk in memory that is quick to copy and never fails, except by being full. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

enum {
    CAPACITY = 4 << 20,
};

/* A handle is a file's index. Its name is empty once it is unlinked. */
typedef struct memory_disk {
    sq_disk table;
    file_image *files;
    size_t count, capacity;
    uint64_t used;
    unsigned handles, mappings;
} memory_disk;

static memory_disk *self(sq_disk *disk)
{
    return (memory_disk *)disk;
}

static int find(sq_disk *disk, const char *name)
{
    for (size_t i = 0; i < self(disk)->count; i++)
        if (strcmp(self(disk)->files[i].name.text, name) == 0)
            return (int)i;
    return -ENOENT;
}

static void set_name(file_image *file, const char *name)
{
    (void)snprintf(file->name.text, sizeof file->name.text, "%s", name);
}

static int find_or_make(sq_disk *disk, const char *name)
{
    memory_disk *d = self(disk);
    int found = find(disk, name);
    if (found >= 0)
        return found;
    SQ_ASSERT(sq_array_reserve((void *)&d->files, &d->capacity, d->count + 1, sizeof *d->files));
    d->files[d->count] = (file_image){0};
    set_name(&d->files[d->count], name);
    return (int)d->count++;
}

static int open_file(sq_disk *disk, const char *name, bool create)
{
    int file = create ? find_or_make(disk, name) : find(disk, name);
    self(disk)->handles += file >= 0;
    return file;
}

static void close_file(sq_disk *disk, int file)
{
    SQ_ASSERT(file >= 0 && self(disk)->handles-- > 0);
}

static int64_t size_of(sq_disk *disk, int file)
{
    return (int64_t)self(disk)->files[file].bytes.size;
}

static int64_t free_space(sq_disk *disk)
{
    return (int64_t)(CAPACITY - self(disk)->used);
}

static int resize(sq_disk *disk, int file, uint64_t size)
{
    sq_buffer *bytes = &self(disk)->files[file].bytes;
    if (size > bytes->size) {
        if (size - bytes->size > (uint64_t)free_space(disk))
            return -ENOSPC;
        SQ_ASSERT(sq_buffer_reserve(bytes, size - bytes->size));
        memset(bytes->data + bytes->size, 0, size - bytes->size);
    }
    self(disk)->used += size - bytes->size;
    bytes->size = size;
    return 0;
}

static int allocate(sq_disk *disk, int file, uint64_t size)
{
    return resize(disk, file, sq_max(size, self(disk)->files[file].bytes.size));
}

static int64_t read_file(sq_disk *disk, int file, void *data, size_t size, uint64_t offset)
{
    const sq_buffer *bytes = &self(disk)->files[file].bytes;
    if (offset > INT64_MAX)
        return -EINVAL;
    size = sq_min(size, bytes->size - sq_min(offset, bytes->size));
    if (size > 0)
        memcpy(data, bytes->data + offset, size);
    return (int64_t)size;
}

static int64_t write_file(sq_disk *disk, int file, const void *data, size_t size, uint64_t offset)
{
    int error = offset > INT64_MAX ? -EINVAL : allocate(disk, file, offset + size);
    if (error == 0 && size > 0)
        memcpy(self(disk)->files[file].bytes.data + offset, data, size);
    return error == 0 ? (int64_t)size : error;
}

static int sync_file(sq_disk *disk, int file)
{
    (void)disk, (void)file;
    return 0;
}

static int sync_directory(sq_disk *disk)
{
    (void)disk;
    return 0;
}

static int unlink_file(sq_disk *disk, const char *name)
{
    int file = find(disk, name);
    if (file < 0)
        return file;
    set_name(&self(disk)->files[file], "");
    return resize(disk, file, 0);
}

static int rename_file(sq_disk *disk, const char *from, const char *to)
{
    int file = find(disk, from);
    if (file < 0)
        return file;
    (void)unlink_file(disk, to);
    set_name(&self(disk)->files[file], to);
    return 0;
}

static int list(sq_disk *disk, void (*visit)(void *, const char *), void *context)
{
    for (size_t i = 0; i < self(disk)->count; i++)
        if (self(disk)->files[i].name.text[0] != '\0')
            visit(context, self(disk)->files[i].name.text);
    return 0;
}

static int map(sq_disk *disk, int file, size_t size, void **memory)
{
    SQ_ASSERT(size <= self(disk)->files[file].bytes.size); /* or a real one would raise SIGBUS */
    *memory = self(disk)->files[file].bytes.data;
    self(disk)->mappings++;
    return 0;
}

static void unmap(sq_disk *disk, void *memory, size_t size)
{
    SQ_ASSERT(memory && size > 0 && self(disk)->mappings-- > 0);
}

static void release(sq_disk *disk)
{
    SQ_ASSERT(self(disk)->handles == 0 && self(disk)->mappings == 0);
}

sq_disk *disk_new(void)
{
    memory_disk *disk = calloc(1, sizeof *disk);
    SQ_ASSERT(disk);
    disk->table = (sq_disk){
        .open = open_file,
        .close = close_file,
        .read = read_file,
        .write = write_file,
        .size = size_of,
        .allocate = allocate,
        .truncate = resize,
        .sync = sync_file,
        .sync_directory = sync_directory,
        .rename = rename_file,
        .unlink = unlink_file,
        .list = list,
        .map = map,
        .unmap = unmap,
        .free_space = free_space,
        .release = release,
    };
    return &disk->table;
}

void disk_free(sq_disk *disk)
{
    for (size_t i = 0; i < self(disk)->count; i++)
        sq_buffer_free(&self(disk)->files[i].bytes);
    free(self(disk)->files);
    free(disk);
}

/* ---- For the harness. What would overfill the disk is left undone. ---- */

void disk_put(sq_disk *disk, const char *name, uint64_t offset, const void *data, size_t size)
{
    (void)write_file(disk, find_or_make(disk, name), data, size, offset);
}

void disk_get(sq_disk *disk, const char *name, uint64_t offset, void *data, size_t size)
{
    SQ_ASSERT(read_file(disk, find_or_make(disk, name), data, size, offset) == (int64_t)size);
}

void disk_cut(sq_disk *disk, const char *name, uint64_t size)
{
    (void)resize(disk, find_or_make(disk, name), size);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const file_image *)left)->name.text, ((const file_image *)right)->name.text);
}

void disk_save(sq_disk *disk, specimen *copy)
{
    for (size_t i = 0; i < self(disk)->count; i++) {
        const file_image *file = &self(disk)->files[i];
        if (file->name.text[0] == '\0')
            continue;
        SQ_ASSERT(copy->file_count < MAX_FILES);
        file_image *saved = &copy->files[copy->file_count++];
        saved->name = file->name;
        sq_put_bytes(&saved->bytes, file->bytes.data, file->bytes.size);
    }
    qsort(copy->files, copy->file_count, sizeof *copy->files, by_name);
}

sq_disk *disk_restore(const specimen *copy)
{
    sq_disk *disk = disk_new();
    for (const file_image *file = copy->files; file < copy->files + copy->file_count; file++)
        disk_put(disk, file->name.text, 0, file->bytes.data, file->bytes.size);
    return disk;
}
