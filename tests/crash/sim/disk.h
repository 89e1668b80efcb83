/* A seeded disk in memory that can suffer every fault that the store must survive.
 *
 * A crash does not stop the run. It makes an image: a copy of the disk as that crash would have
 * left it. One run of a workload so gives an image for each of its I/O calls. */
#ifndef SIM_DISK_H
#define SIM_DISK_H

#include "spillq.h"

typedef enum sim_fault {
    SIM_KILL,
    SIM_POWER_CUT,
    SIM_DAMAGE, /* a kill, and then one fault of the medium */
} sim_fault;

/* A duty that the disk only pretends to do, to show that the checks notice. */
typedef enum sim_skip {
    SIM_SKIP_NOTHING,
    SIM_SKIP_SEGMENT_SYNC,
    SIM_SKIP_INDEX_SYNC,
    SIM_SKIP_ROOT_SYNC,
    SIM_SKIP_DIRECTORY_SYNC,
    SIM_SKIP_REWRITE, /* writes to a segment of the bytes that its cache already holds */
} sim_skip;

/* Odds are one in so many I/O calls; 0 is never. */
typedef struct sim_plan {
    uint32_t crash_odds, damage_odds;
    uint32_t failure_odds;        /* ENOSPC, EIO or ENOMEM */
    uint32_t sync_failure_odds;   /* counted in syncs */
    uint32_t memory_failure_odds; /* counted in allocations; see sim_starve */
    uint32_t hiccup_odds;         /* EINTR, or a short transfer */
    uint32_t writeback_odds;      /* counted in writes */
    uint64_t capacity;            /* 0 is unlimited */
    uint64_t fill_at; /* the call at which the disk fills, with a short write and then ENOSPC */
    sim_skip skip;
} sim_plan;

typedef struct sim_disk sim_disk;
struct sim_disk {
    sq_disk table;
    sim_plan plan;
    bool calm;         /* for now, nothing fails at random */
    bool stormy;       /* for now, if the plan has calls fail, one in a few does */
    bool unwatched;    /* for now, no images are made */
    uint64_t calls;    /* so far */
    uint64_t failures; /* calls that returned an error other than EINTR or ENOENT */
    uint64_t leaks;    /* handles and mappings that outlived a release */
    void (*before_call)(sim_disk *disk);
    void *context;

    /* Of an image: */
    sim_fault fault;
    bool lost_cache;  /* so only what was confirmed has to be there */
    char origin[120]; /* for reports */

    struct sim_state *state;
};

sim_disk *sim_disk_new(uint64_t seed);
void sim_disk_free(sim_disk *disk);
uint64_t sim_disk_used(const sim_disk *disk);
uint64_t sim_disk_files(const sim_disk *disk);

/* Makes the core's allocations fail by this disk's plan, until it is called with NULL. */
void sim_starve(sim_disk *disk);

/* A copy of the disk after `fault`, with the same plan. The caller frees it. */
sim_disk *sim_image(sim_disk *disk, sim_fault fault);

/* Makes the images that the plan asks for. Every I/O call starts with this. */
void sim_crash_point(sim_disk *disk, const char *moment);

/* May make an image of a kill amid the stores to the mapping since the last crash point. */
void sim_crash_amid_stores(sim_disk *disk);

/* The oldest of those not yet taken, or NULL. The caller frees it. */
sim_disk *sim_next_image(sim_disk *disk);

/* If the process dies of an abort or a bad access, it first prints `words`. NULL undoes that. */
void sim_set_last_words(const char *words);

#endif
