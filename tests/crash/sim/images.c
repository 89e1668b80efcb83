/* Copies of a disk as a kill, a power cut or a fault of the medium would leave it. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/format.h"
#include "state.h"

enum {
    STORE_WIDTH = 16
};

static void note(sim_disk *image, const char *what, const char *subject, uint64_t number)
{
    size_t used = strlen(image->origin);
    (void)snprintf(image->origin + used, sizeof image->origin - used, "%s %s %" PRIu64, what,
                   subject, number);
}

/* ---- Damage ---- */

/* Uniform by file, so that the small ones get their share. */
static sim_file *pick_file(sim_state *state)
{
    sim_file *picked = NULL;
    for (size_t i = 0, seen = 0; i < state->directory.count; i++) {
        sim_file *file = &state->directory.files[i];
        if (sim_file_is_named(file) && file->contents.size > 0 &&
            sim_one_in(&state->random, ++seen))
            picked = file;
    }
    return picked;
}

/* Most of a file is allocated and empty, so this tries for a byte that is in use. */
static uint64_t pick_offset(sim_state *state, const sim_file *file)
{
    uint64_t offset = 0;
    uint8_t byte = 0;
    for (unsigned tries = 0; byte == 0 && tries < 64; tries++) {
        offset = sim_below(&state->random, (file->contents.size >> tries / 8) + 1);
        offset = sq_min(offset, file->contents.size - 1);
        sim_contents_read(&file->contents, &byte, 1, offset);
    }
    return offset;
}

static void flip_bit(sim_state *state, sim_file *file, uint64_t offset)
{
    uint8_t byte;
    sim_contents_read(&file->contents, &byte, 1, offset);
    byte ^= (uint8_t)(1U << sim_below(&state->random, 8));
    sim_contents_write(&file->contents, &byte, 1, offset);
}

/* A sector or a block lands here in place of where it belongs, in this file or another. */
static void misplace_write(sim_state *state, sim_file *file, uint64_t offset)
{
    static const uint8_t zeros[SIM_BLOCK];
    uint8_t bytes[SIM_BLOCK];
    size_t unit = sim_one_in(&state->random, 2) ? SIM_SECTOR : SIM_BLOCK;
    sim_file *source = sim_one_in(&state->random, 2) ? file : pick_file(state);
    uint64_t from = pick_offset(state, source) / unit * unit, to = offset / unit * unit;
    size_t size = sq_min(unit, sq_min(source->contents.size - from, file->contents.size - to));
    sim_contents_read(&source->contents, bytes, size, from);
    if (source == file)
        sim_contents_write(&file->contents, zeros, size, from);
    sim_contents_write(&file->contents, bytes, size, to);
}

static void damage(sim_disk *image)
{
    sim_state *state = image->state;
    sim_file *file = pick_file(state);
    if (!file)
        return;
    uint64_t offset = pick_offset(state, file), kind = sim_below(&state->random, 8);
    if (kind < 4) {
        note(image, "a flipped bit in", file->name.text, offset);
        flip_bit(state, file, offset);
    } else if (kind < 6) {
        note(image, "a misplaced write in", file->name.text, offset);
        misplace_write(state, file, offset);
    } else if (kind < 7) {
        note(image, "a cut in", file->name.text, offset);
        sim_contents_resize(&file->contents, offset);
    } else {
        note(image, "the loss of", file->name.text, 0);
        file->name = (sq_name){0};
    }
}

/* ---- Images ---- */

/* Clean pages may leave the cache, even those that a failed sync did not save. */
static bool evict(sim_directory *directory)
{
    bool any = false;
    for (size_t i = 0; i < directory->count; i++)
        any |= sim_contents_evict(&directory->files[i].contents);
    return any;
}

static uint64_t bytes_revived(const sim_directory *before, const sim_directory *after)
{
    uint64_t revived = 0;
    for (size_t i = 0; i < after->count; i++) {
        uint64_t space = sim_file_space(&after->files[i]);
        revived += space - sq_min(space, sim_file_space(&before->files[i]));
    }
    return revived;
}

static sim_disk *make_image(sim_disk *disk, sim_fault fault)
{
    sim_disk *image = sim_disk_new(sim_random(&disk->state->random));
    sim_state *state = image->state;
    state->directory = sim_directory_copy(&disk->state->directory);
    image->plan = disk->plan;
    image->plan.fill_at = 0;
    image->fault = fault;
    image->lost_cache = fault != SIM_KILL;
    if (fault == SIM_POWER_CUT)
        sim_directory_cut_power(&state->directory, &state->random);
    else if (fault == SIM_DAMAGE)
        damage(image);
    else if (disk->plan.sync_failure_odds > 0 && sim_one_in(&state->random, 4))
        image->lost_cache = evict(&state->directory);
    /* A real disk does not give away blocks while it might yet undo their freeing. */
    if (image->plan.capacity > 0)
        image->plan.capacity += bytes_revived(&disk->state->directory, &state->directory);
    return image;
}

sim_disk *sim_image(sim_disk *disk, sim_fault fault)
{
    sim_absorb_mapping(disk);
    return make_image(disk, fault);
}

static sim_disk *add_image(sim_disk *disk, sim_fault fault, const char *moment)
{
    static const char *const openings[] = {"a kill at", "a power cut at", ", after a kill at"};
    sim_state *state = disk->state;
    sim_disk *image = make_image(disk, fault);
    note(image, openings[fault], moment, disk->calls);
    if (state->first_image)
        state->last_image->state->next_image = image;
    else
        state->first_image = image;
    return state->last_image = image;
}

/* The header's stores are ordered before those of later frames. Of the rest, any may be missing. */
void sim_crash_amid_stores(sim_disk *disk)
{
    sim_state *state = disk->state;
    if (disk->unwatched || !state->mapping ||
        !sim_one_in(&state->random, 2 * (uint64_t)disk->plan.crash_odds))
        return;
    const uint8_t *frames = state->mapping + SQ_RING_HEADER_SIZE;
    size_t size = state->mapping_size - SQ_RING_HEADER_SIZE;
    if (sim_contents_equal(&state->directory.files[state->mapped_file].contents, frames, size,
                           SQ_RING_HEADER_SIZE))
        return;
    sim_disk *image = add_image(disk, SIM_KILL, "a store to the ring, near call");
    sim_contents *ring = &image->state->directory.files[state->mapped_file].contents;
    uint64_t missing_odds = 2 + sim_below(&state->random, 30);
    sim_contents_write(ring, state->mapping, SQ_RING_HEADER_SIZE, 0);
    for (size_t at = 0; at < size; at += STORE_WIDTH)
        if (!sim_one_in(&state->random, missing_odds))
            sim_contents_write(ring, frames + at, STORE_WIDTH, SQ_RING_HEADER_SIZE + at);
}

void sim_crash_point(sim_disk *disk, const char *moment)
{
    sim_state *state = disk->state;
    if (disk->unwatched)
        return;
    sim_absorb_mapping(disk);
    if (sim_one_in(&state->random, disk->plan.crash_odds))
        add_image(disk, SIM_POWER_CUT, moment);
    /* A kill has one outcome, so a second image of the same bytes would add nothing. */
    if (state->changed && sim_one_in(&state->random, disk->plan.crash_odds)) {
        add_image(disk, SIM_KILL, moment);
        state->changed = false;
    }
    if (sim_one_in(&state->random, disk->plan.damage_odds))
        add_image(disk, SIM_DAMAGE, moment);
}

sim_disk *sim_next_image(sim_disk *disk)
{
    sim_disk *image = disk->state->first_image;
    if (image)
        disk->state->first_image = image->state->next_image;
    return image;
}
