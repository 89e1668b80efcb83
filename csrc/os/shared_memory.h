/* Memory that has no name and takes no disk, which another process gets as a descriptor. Neither
 * process can change its size, so neither can make the other fault. Each function that returns an
 * int returns an errno, or 0. */
#ifndef SQ_SHARED_MEMORY_H
#define SQ_SHARED_MEMORY_H

#include <stddef.h>

#include "os/private.h"

/* It starts as zeros. */
int sq_shared_memory_make(sq_private *file, size_t size);

/* The mapping outlasts the descriptor. A forked child must not use it. */
int sq_shared_memory_map(const sq_private *file, size_t size, void **memory);
void sq_shared_memory_unmap(void *memory, size_t size);

#endif
