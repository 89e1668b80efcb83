/* The calls of the simulated disk, and the ways in which they fail. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/format.h"
#include "heap.h"
#include "state.h"

#define UNLIMITED (UINT64_C(1) << 40)
#define STORM_ODDS 5

/* Declares `disk` and `state`, and returns if the call is to fail before it does anything. */
#define BEGIN(table, moment, may_need_space)                                                       \
    sim_disk *disk = (sim_disk *)(table);                                                          \
    sim_state *state = disk->state;                                                                \
    int refusal = begin(disk, moment, may_need_space);                                             \
    if (refusal != 0)                                                                              \
    return refusal

static bool happens(sim_disk *disk, uint32_t odds)
{
    return !disk->calm && sim_one_in(&disk->state->random, odds);
}

static int fail(sim_disk *disk, int error)
{
    disk->failures++;
    return -error;
}

static void arrive(sim_disk *disk, const char *moment)
{
    if (disk->before_call)
        disk->before_call(disk);
    if (++disk->calls == disk->plan.fill_at) {
        disk->plan.capacity = sq_max(1, sim_disk_used(disk));
        disk->state->filling = 2;
    }
    sim_crash_amid_stores(disk);
    sim_crash_point(disk, moment);
}

static int begin(sim_disk *disk, const char *moment, bool may_need_space)
{
    static const int errors[] = {EIO, ENOMEM, ENOSPC};
    arrive(disk, moment);
    uint32_t odds = disk->plan.failure_odds;
    if (happens(disk, odds > 0 && disk->stormy ? STORM_ODDS : odds))
        return fail(disk, errors[sim_below(&disk->state->random, 2 + may_need_space)]);
    return happens(disk, disk->plan.hiccup_odds) ? -EINTR : 0;
}

static sim_file *opened(sim_state *state, int handle)
{
    SQ_ASSERT((size_t)handle < state->directory.count && state->directory.files[handle].handles);
    return &state->directory.files[handle];
}

static uint64_t free_bytes(const sim_disk *disk)
{
    uint64_t capacity = disk->plan.capacity;
    return capacity ? capacity - sq_min(capacity, sim_disk_used(disk)) : UNLIMITED;
}

/* Grows the file towards `size`, as far as there is space. */
static bool grow(sim_disk *disk, sim_contents *contents, uint64_t size)
{
    if (size <= contents->size)
        return true;
    uint64_t held = (contents->size + SIM_BLOCK - 1) / SIM_BLOCK * SIM_BLOCK;
    sim_contents_resize(contents, sq_min(size, held + free_bytes(disk) / SIM_BLOCK * SIM_BLOCK));
    disk->state->changed = true;
    return contents->size == size;
}

static size_t shorten(sim_disk *disk, size_t size)
{
    return size > 1 ? 1 + sim_below(&disk->state->random, size - 1) : size;
}

static bool is_named(const sim_file *file, const char *part)
{
    return strstr(file->name.text, part) != NULL;
}

static void store(sim_disk *disk, sim_contents *contents, const void *data, size_t size,
                  uint64_t offset)
{
    sim_contents_write(contents, data, size, offset);
    if (sim_one_in(&disk->state->random, disk->plan.writeback_odds))
        sim_contents_write_back(contents, size, offset);
    disk->state->changed = true;
}

/* ---- Files ---- */

static int sim_open(sq_disk *table, const char *name, bool create)
{
    BEGIN(table, "open", create);
    int handle = sim_directory_find(&state->directory, name);
    if (handle < 0 && !create)
        return -ENOENT;
    if (handle < 0) {
        handle = sim_directory_create(&state->directory, name);
        state->changed = true;
    }
    state->directory.files[handle].handles++;
    return handle;
}

static void sim_close(sq_disk *table, int handle)
{
    opened(((sim_disk *)table)->state, handle)->handles--;
}

static int64_t sim_read(sq_disk *table, int handle, void *data, size_t size, uint64_t offset)
{
    BEGIN(table, "read", false);
    const sim_contents *contents = &opened(state, handle)->contents;
    size = sq_min(size, contents->size - sq_min(offset, contents->size));
    if (happens(disk, disk->plan.hiccup_odds))
        size = shorten(disk, size);
    sim_contents_read(contents, data, size, offset);
    return (int64_t)size;
}

static int64_t sim_write(sq_disk *table, int handle, const void *data, size_t size, uint64_t offset)
{
    BEGIN(table, "write", true);
    sim_file *file = opened(state, handle);
    if (state->filling > 0 && --state->filling == 0)
        return fail(disk, ENOSPC);
    if (state->filling > 0 || happens(disk, disk->plan.hiccup_odds))
        size = shorten(disk, size);
    if (!grow(disk, &file->contents, offset + size)) {
        if (file->contents.size <= offset)
            return fail(disk, ENOSPC);
        size = file->contents.size - offset;
    }
    if (disk->plan.skip != SIM_SKIP_REWRITE || !is_named(file, ".seg") ||
        !sim_contents_equal(&file->contents, data, size, offset))
        store(disk, &file->contents, data, size, offset);
    return (int64_t)size;
}

static int64_t sim_size(sq_disk *table, int handle)
{
    BEGIN(table, "size", false);
    return (int64_t)opened(state, handle)->contents.size;
}

static int sim_allocate(sq_disk *table, int handle, uint64_t size)
{
    BEGIN(table, "allocate", true);
    return grow(disk, &opened(state, handle)->contents, size) ? 0 : fail(disk, ENOSPC);
}

static int sim_truncate(sq_disk *table, int handle, uint64_t size)
{
    BEGIN(table, "truncate", false);
    sim_contents_resize(&opened(state, handle)->contents, size);
    state->changed = true;
    return 0;
}

/* ---- Syncs ---- */

static bool skips_sync_of(const sim_disk *disk, const sim_file *file)
{
    sim_skip skip = disk->plan.skip;
    return (skip == SIM_SKIP_SEGMENT_SYNC && is_named(file, ".seg")) ||
           (skip == SIM_SKIP_INDEX_SYNC && is_named(file, SQ_INDEX_FILE)) ||
           (skip == SIM_SKIP_ROOT_SYNC && strcmp(file->name.text, SQ_ROOT_FILE) == 0);
}

static int sim_sync(sq_disk *table, int handle)
{
    sim_disk *disk = (sim_disk *)table;
    arrive(disk, "sync");
    sim_file *file = opened(disk->state, handle);
    if (happens(disk, disk->plan.hiccup_odds))
        return -EINTR;
    if (happens(disk, disk->plan.sync_failure_odds)) {
        sim_contents_fail_sync(&file->contents, &disk->state->random);
        disk->state->changed = true;
        return fail(disk, sim_one_in(&disk->state->random, 2) ? EIO : ENOSPC);
    }
    if (!skips_sync_of(disk, file))
        sim_contents_sync(&file->contents);
    return 0;
}

static int sim_sync_directory(sq_disk *table)
{
    sim_disk *disk = (sim_disk *)table;
    arrive(disk, "sync_directory");
    if (happens(disk, disk->plan.hiccup_odds))
        return -EINTR;
    if (happens(disk, disk->plan.sync_failure_odds))
        return fail(disk, EIO);
    if (disk->plan.skip != SIM_SKIP_DIRECTORY_SYNC)
        sim_directory_sync(&disk->state->directory);
    return 0;
}

/* ---- The directory ---- */

static int give_name(sim_state *state, const char *from, const char *to)
{
    int file = sim_directory_find(&state->directory, from);
    if (file < 0)
        return -ENOENT;
    sim_directory_name(&state->directory, file, to);
    state->changed = true;
    return 0;
}

static int sim_rename(sq_disk *table, const char *from, const char *to)
{
    BEGIN(table, "rename", true);
    return give_name(state, from, to);
}

static int sim_unlink(sq_disk *table, const char *name)
{
    BEGIN(table, "unlink", false);
    return give_name(state, name, "");
}

static int sim_list(sq_disk *table, void (*visit)(void *, const char *), void *context)
{
    BEGIN(table, "list", false);
    for (size_t i = 0; i < state->directory.count; i++)
        if (sim_file_is_named(&state->directory.files[i]))
            visit(context, state->directory.files[i].name.text);
    return 0;
}

static int64_t sim_free_space(sq_disk *table)
{
    sim_disk *disk = (sim_disk *)table;
    int refusal = begin(disk, "free_space", false);
    return refusal != 0 ? refusal : (int64_t)free_bytes(disk);
}

/* ---- The mapping ---- */

void sim_absorb_mapping(sim_disk *disk)
{
    sim_state *state = disk->state;
    for (size_t at = 0; at < state->mapping_size; at += SIM_BLOCK) {
        sim_contents *contents = &state->directory.files[state->mapped_file].contents;
        if (!sim_contents_equal(contents, state->mapping + at, SIM_BLOCK, at))
            store(disk, contents, state->mapping + at, SIM_BLOCK, at);
    }
}

static int sim_map(sq_disk *table, int handle, size_t size, void **memory)
{
    BEGIN(table, "map", false);
    sim_file *file = opened(state, handle);
    SQ_ASSERT(!state->replaced && size % SIM_BLOCK == 0 && size <= file->contents.size);
    SQ_ASSERT(!state->mapping || handle == state->mapped_file);
    sim_absorb_mapping(disk);
    state->replaced = state->mapping;
    *memory = state->mapping = sim_reallocate(NULL, size);
    sim_contents_read(&file->contents, state->mapping, size, 0);
    state->mapping_size = size;
    state->mapped_file = handle;
    file->handles++;
    return 0;
}

static void sim_unmap(sq_disk *table, void *memory, size_t size)
{
    sim_state *state = ((sim_disk *)table)->state;
    if (memory == state->replaced) {
        state->replaced = NULL;
    } else {
        SQ_ASSERT(memory == state->mapping && size == state->mapping_size);
        sim_absorb_mapping((sim_disk *)table);
        state->mapping = NULL;
        state->mapping_size = 0;
    }
    sim_close(table, state->mapped_file);
    free(memory);
}

/* ---- Disks ---- */

/* The disk lives on, so that a store can be opened on it again. */
static void sim_release(sq_disk *table)
{
    sim_disk *disk = (sim_disk *)table;
    for (size_t i = 0; i < disk->state->directory.count; i++)
        disk->leaks += disk->state->directory.files[i].handles;
}

static const sq_disk TABLE = {
    .open = sim_open,
    .close = sim_close,
    .read = sim_read,
    .write = sim_write,
    .size = sim_size,
    .allocate = sim_allocate,
    .truncate = sim_truncate,
    .sync = sim_sync,
    .sync_directory = sim_sync_directory,
    .rename = sim_rename,
    .unlink = sim_unlink,
    .list = sim_list,
    .map = sim_map,
    .unmap = sim_unmap,
    .free_space = sim_free_space,
    .release = sim_release,
};

sim_disk *sim_disk_new(uint64_t seed)
{
    sim_disk *disk = sim_reallocate(NULL, sizeof *disk);
    sim_state *state = sim_reallocate(NULL, sizeof *state);
    *state = (sim_state){.random = seed};
    *disk = (sim_disk){.table = TABLE, .state = state};
    return disk;
}

void sim_disk_free(sim_disk *disk)
{
    for (sim_disk *image; (image = sim_next_image(disk));)
        sim_disk_free(image);
    sim_directory_free(&disk->state->directory);
    free(disk->state);
    free(disk);
}

uint64_t sim_disk_used(const sim_disk *disk)
{
    return sim_directory_used(&disk->state->directory);
}

uint64_t sim_disk_files(const sim_disk *disk)
{
    uint64_t count = 0;
    for (size_t i = 0; i < disk->state->directory.count; i++)
        count += sim_file_is_named(&disk->state->directory.files[i]);
    return count;
}
