/* Keeping the cache within its limit, by the clock algorithm.
 *
 * A leaf that has not been used for a lap of the hand is compressed, and only many laps later is it
 * evicted. So the cache holds the ends of several times as many queues, while cold leaves take
 * little from those that are in constant use.
 *
 * Queues that take turns would each be compressed just before their turn. So a leaf that has been
 * decompressed is on probation, as in the 2Q algorithm: unless it is used again soon, it is the
 * first to be compressed, and the others keep their place. In the same way, a leaf that has just
 * been read for a key is the first to be deferred: see index/deltas.h. */
#ifndef SQ_EVICTION_H
#define SQ_EVICTION_H

#include "index/nodes.h"

enum {
    SQ_CACHE_OVERRUN = 64, /* buffers past the limit; more means that evictions are failing */
};

static inline bool sq_nodes_exceed_limit(const sq_nodes *nodes, size_t by)
{
    return nodes->buffers.in_use > nodes->limit + by;
}

/* Whether it has ever been full. */
static inline bool sq_nodes_may_have_evicted(const sq_nodes *nodes)
{
    return nodes->buffers.count >= nodes->limit;
}

/* Only this compresses or evicts, so a walk of the tree needs to pin nothing.
 *
 * While a batch is being written, any other write to the file would wait behind it. Dirty nodes
 * then stay, until the cache has overrun its limit. */
sq_status sq_nodes_trim(sq_nodes *nodes, sq_call *call);

#endif
