/* The library is linked with malloc, calloc and realloc wrapped, so that the core's allocations
 * can fail. The simulator's own go through these functions, and never do. */
#ifndef SIM_HEAP_H
#define SIM_HEAP_H

#include <stddef.h>

void *sim_reallocate(void *memory, size_t size);

/* Returns an array with room for `count` items. */
void *sim_reserve(void *items, size_t *capacity, size_t count, size_t item_size);

#endif
