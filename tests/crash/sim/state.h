/* The private part of a simulated disk. */
#ifndef SIM_STATE_H
#define SIM_STATE_H

#include "directory.h"
#include "disk.h"

typedef struct sim_state {
    sim_directory directory;
    uint64_t random;
    uint8_t *mapping;
    size_t mapping_size;
    uint8_t *replaced; /* an earlier mapping of the same file, which may only be unmapped */
    int mapped_file;
    unsigned filling; /* writes still to go wrong since the disk filled */
    bool changed;     /* since the last image of a kill */
    sim_disk *first_image, *last_image, *next_image;
} sim_state;

/* Brings stores made through the mapping into the cache. */
void sim_absorb_mapping(sim_disk *disk);

#endif
