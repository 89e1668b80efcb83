/* The names of simulated files: those in the cache, those on the medium, and the changes between.
 * A file has at most one name, so a create, a rename and an unlink are all one kind of change. */
#ifndef SIM_DIRECTORY_H
#define SIM_DIRECTORY_H

#include "contents.h"
#include "os/file.h"

typedef struct sim_file {
    sq_name name, saved_name; /* empty if it has none */
    sim_contents contents;
    unsigned handles;
    bool in_use;
} sim_file;

typedef struct sim_naming {
    int file;
    sq_name name;
} sim_naming;

typedef struct sim_directory {
    sim_file *files;
    size_t count, capacity;
    sim_naming *unsynced;
    size_t unsynced_count, unsynced_capacity;
} sim_directory;

static inline bool sim_file_is_named(const sim_file *file)
{
    return file->name.text[0] != '\0';
}

/* Whole blocks, for as long as it has a name or is open. */
static inline uint64_t sim_file_space(const sim_file *file)
{
    bool exists = sim_file_is_named(file) || file->handles > 0;
    return exists ? (file->contents.size + SIM_BLOCK - 1) / SIM_BLOCK * SIM_BLOCK : 0;
}

/* The copy has no file open. */
sim_directory sim_directory_copy(const sim_directory *directory);
void sim_directory_free(sim_directory *directory);

/* Files are known by their index. Returns -1 if there is none of that name. */
int sim_directory_find(const sim_directory *directory, const char *name);
int sim_directory_create(sim_directory *directory, const char *name);

/* An empty name unlinks the file. */
void sim_directory_name(sim_directory *directory, int file, const char *name);

void sim_directory_sync(sim_directory *directory);

/* Undoes any subset of the unsynced changes, and tears every file. */
void sim_directory_cut_power(sim_directory *directory, uint64_t *random);

uint64_t sim_directory_used(const sim_directory *directory);

#endif
