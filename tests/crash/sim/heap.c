#include "heap.h"

#include "state.h"

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);

static sim_disk *starved;

void sim_starve(sim_disk *disk)
{
    starved = disk;
}

static bool is_refused(void)
{
    bool refused = starved && !starved->calm &&
                   sim_one_in(&starved->state->random, starved->plan.memory_failure_odds);
    if (refused)
        starved->failures++;
    return refused;
}

void *__wrap_malloc(size_t size)
{
    return is_refused() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_refused() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return is_refused() ? NULL : __real_realloc(memory, size);
}

void *sim_reallocate(void *memory, size_t size)
{
    memory = __real_realloc(memory, sq_max(size, 1));
    SQ_ASSERT(memory);
    return memory;
}

void *sim_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return items;
    *capacity = 2 * count;
    return sim_reallocate(items, *capacity * item_size);
}
