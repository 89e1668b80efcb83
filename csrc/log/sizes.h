/* How large the log's files are. They start small and grow with the log, so that a store which
 * holds little takes little. The ring and the spares follow the size of a new segment. */
#ifndef SQ_SIZES_H
#define SQ_SIZES_H

#include "base/call.h"

typedef struct sq_log_sizes {
    uint64_t least_segment, full_segment, full_ring;
} sq_log_sizes;

/* For a log of `bytes`: about twice that, after the first three segments. A quiet store has no more
 * than those, since its dead ones go, and a busy one is soon at the full size. */
static inline uint64_t sq_segment_size_for(const sq_log_sizes *sizes, uint64_t bytes)
{
    uint64_t size = sizes->least_segment;
    while (size < sizes->full_segment && size / 2 + 2 * sizes->least_segment < bytes)
        size *= 2;
    return sq_min(size, sizes->full_segment);
}

static inline uint64_t sq_ring_size_for(const sq_log_sizes *sizes, uint64_t segment_size)
{
    uint64_t size = sizes->full_ring;
    while (segment_size < sizes->full_segment && size > segment_size)
        size /= 2;
    return size;
}

#endif
