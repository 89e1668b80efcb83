/* The bytes of one simulated file: what the cache holds, and what the medium does.
 * Blocks are shared and copied on write, so a copy of a whole disk costs microseconds. */
#ifndef SIM_CONTENTS_H
#define SIM_CONTENTS_H

#include <stddef.h>

#include "random.h"

enum {
    SIM_SECTOR = 512,
    SIM_BLOCK = 4096,
};

/* NULL stands for zeros. */
typedef struct sim_block sim_block;

typedef struct sim_page {
    sim_block *cached, *saved;
    sim_block *earlier; /* some version between the two, which writeback may have saved */
    uint8_t stranded;   /* a bit for each sector that a failed sync marked clean */
} sim_page;

typedef struct sim_contents {
    sim_page *pages;
    size_t count;
    uint64_t size, saved_size, earlier_size;
} sim_contents;

sim_contents sim_contents_copy(const sim_contents *contents);
void sim_contents_free(sim_contents *contents);

/* The range must lie inside the file. */
void sim_contents_read(const sim_contents *contents, void *data, size_t size, uint64_t offset);
bool sim_contents_equal(const sim_contents *contents, const void *data, size_t size,
                        uint64_t offset);
void sim_contents_write(sim_contents *contents, const void *data, size_t size, uint64_t offset);
void sim_contents_resize(sim_contents *contents, uint64_t size);

/* Remembers the cached version of a range, and the size, as ones that a power cut may leave. */
void sim_contents_write_back(sim_contents *contents, size_t size, uint64_t offset);

void sim_contents_sync(sim_contents *contents);
void sim_contents_fail_sync(sim_contents *contents, uint64_t *random);
void sim_contents_cut_power(sim_contents *contents, uint64_t *random);

/* Drops stranded sectors from the cache. Returns whether there were any. */
bool sim_contents_evict(sim_contents *contents);

#endif
