/* The harness's own access to files on the simulated disk. */
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

enum {
    CAPACITY = 4 << 20,
    MAX_CUT = CAPACITY / 4,
};

sim_disk *disk_new(void)
{
    sim_disk *disk = sim_disk_new(0);
    disk->plan.capacity = CAPACITY;
    disk->unwatched = true;
    return disk;
}

static sq_file open_file(sim_disk *disk, const char *name)
{
    sq_file file;
    MUST(sq_file_open(&file, &disk->table, name, SQ_CREATE, &(sq_call){0}));
    return file;
}

void disk_put(sim_disk *disk, const char *name, uint64_t offset, const void *data, size_t size)
{
    sq_file file = open_file(disk, name);
    MUST(sq_file_write(&file, data, size, offset, &(sq_call){0}));
    sq_file_close(&file);
}

void disk_get(sim_disk *disk, const char *name, uint64_t offset, void *data, size_t size)
{
    sq_file file = open_file(disk, name);
    MUST(sq_file_read(&file, data, size, offset, &(sq_call){0}));
    sq_file_close(&file);
}

void disk_cut(sim_disk *disk, const char *name, uint64_t size)
{
    sq_file file = open_file(disk, name);
    MUST(sq_file_truncate(&file, sq_min(size, MAX_CUT), &(sq_call){0}));
    sq_file_close(&file);
}

static void note_name(void *context, const char *name)
{
    specimen *copy = context;
    SQ_ASSERT(copy->file_count < MAX_FILES);
    (void)snprintf(copy->files[copy->file_count++].name.text, sizeof(sq_name), "%s", name);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const file_image *)left)->name.text, ((const file_image *)right)->name.text);
}

static void read_whole(sim_disk *disk, file_image *image)
{
    sq_file file = open_file(disk, image->name.text);
    uint64_t size;
    MUST(sq_file_size(&file, &size, &(sq_call){0}));
    SQ_ASSERT(sq_buffer_reserve(&image->bytes, size));
    MUST(sq_file_read(&file, image->bytes.data, size, 0, &(sq_call){0}));
    image->bytes.size = size;
    sq_file_close(&file);
}

void disk_save(sim_disk *disk, specimen *copy)
{
    copy->disk = disk_copy(disk);
    MUST(sq_disk_list(&copy->disk->table, note_name, copy, &(sq_call){0}));
    qsort(copy->files, copy->file_count, sizeof *copy->files, by_name);
    for (size_t i = 0; i < copy->file_count; i++)
        read_whole(copy->disk, &copy->files[i]);
}

sim_disk *disk_copy(sim_disk *disk)
{
    sim_disk *copy = sim_image(disk, SIM_KILL);
    copy->unwatched = true;
    return copy;
}
