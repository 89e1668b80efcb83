/* Shared mappings of files, whose faults do not end the process.
 *
 * The kernel raises SIGBUS when it cannot supply a mapped page: the disk has failed, a
 * copy-on-write file system is full, or the file has been cut. The first mapping installs a handler
 * for that. It puts anonymous memory in the mapping's place and tells the owner, who must trust
 * nothing that was read or written there since. Any other SIGBUS goes to the handler that was there
 * before. */
#ifndef SQ_MAPPING_H
#define SQ_MAPPING_H

#include <stdbool.h>
#include <stddef.h>

/* Returns an errno. `*lost` is set atomically before the memory is replaced, in the thread that met
 * the fault, so it must outlive the mapping. */
int sq_mapping_open(int descriptor, size_t size, bool *lost, void **memory);

/* No thread may be using the memory. */
void sq_mapping_close(void *memory, size_t size);

#endif
