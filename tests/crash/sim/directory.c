#include "directory.h"

#include <stdlib.h>
#include <string.h>

#include "heap.h"

static void *duplicate(const void *items, size_t size)
{
    void *copy = sim_reallocate(NULL, size);
    return size > 0 ? memcpy(copy, items, size) : copy;
}

sim_directory sim_directory_copy(const sim_directory *directory)
{
    sim_directory copy = *directory;
    copy.capacity = copy.count;
    copy.unsynced_capacity = copy.unsynced_count;
    copy.files = duplicate(copy.files, copy.count * sizeof *copy.files);
    copy.unsynced = duplicate(copy.unsynced, copy.unsynced_count * sizeof *copy.unsynced);
    for (size_t i = 0; i < copy.count; i++) {
        copy.files[i].contents = sim_contents_copy(&copy.files[i].contents);
        copy.files[i].handles = 0;
    }
    return copy;
}

void sim_directory_free(sim_directory *directory)
{
    for (size_t i = 0; i < directory->count; i++)
        sim_contents_free(&directory->files[i].contents);
    free(directory->files);
    free(directory->unsynced);
}

int sim_directory_find(const sim_directory *directory, const char *name)
{
    for (size_t i = 0; name[0] && i < directory->count; i++)
        if (strcmp(directory->files[i].name.text, name) == 0)
            return (int)i;
    return -1;
}

static void apply(sim_directory *directory, const sim_naming *naming)
{
    int replaced = sim_directory_find(directory, naming->name.text);
    if (replaced >= 0)
        directory->files[replaced].name = (sq_name){0};
    directory->files[naming->file].name = naming->name;
}

void sim_directory_name(sim_directory *directory, int file, const char *name)
{
    sim_naming naming = {.file = file};
    SQ_ASSERT(strlen(name) < sizeof naming.name.text);
    memcpy(naming.name.text, name, strlen(name));
    directory->unsynced = sim_reserve(directory->unsynced, &directory->unsynced_capacity,
                                      directory->unsynced_count + 1, sizeof naming);
    directory->unsynced[directory->unsynced_count++] = naming;
    apply(directory, &naming);
}

int sim_directory_create(sim_directory *directory, const char *name)
{
    size_t file = 0;
    while (file < directory->count && directory->files[file].in_use)
        file++;
    if (file == directory->count)
        directory->files = sim_reserve(directory->files, &directory->capacity, ++directory->count,
                                       sizeof(sim_file));
    directory->files[file] = (sim_file){.in_use = true};
    sim_directory_name(directory, (int)file, name);
    return (int)file;
}

void sim_directory_sync(sim_directory *directory)
{
    directory->unsynced_count = 0;
    for (size_t i = 0; i < directory->count; i++) {
        sim_file *file = &directory->files[i];
        file->saved_name = file->name;
        if (!sim_file_is_named(file) && file->handles == 0) {
            sim_contents_free(&file->contents);
            file->in_use = false;
        }
    }
}

void sim_directory_cut_power(sim_directory *directory, uint64_t *random)
{
    static const unsigned undo_odds[] = {0, 1, 2, 4};
    unsigned odds = undo_odds[sim_below(random, 4)];
    for (size_t i = 0; i < directory->count; i++)
        directory->files[i].name = directory->files[i].saved_name;
    for (size_t i = 0; i < directory->unsynced_count; i++)
        if (!sim_one_in(random, odds))
            apply(directory, &directory->unsynced[i]);
    sim_directory_sync(directory);
    for (size_t i = 0; i < directory->count; i++)
        sim_contents_cut_power(&directory->files[i].contents, random);
}

uint64_t sim_directory_used(const sim_directory *directory)
{
    uint64_t used = 0;
    for (size_t i = 0; i < directory->count; i++)
        used += sim_file_space(&directory->files[i]);
    return used;
}
