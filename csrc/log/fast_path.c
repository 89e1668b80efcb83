#include "log/fast_path.h"

enum {
    CACHE_LINE = 64,
    LOOK_AHEAD = 1024, /* of the ring, fetched into the cache at a time */
};

void sq_fast_look_ahead(sq_log *log, uint64_t wanted)
{
    uint64_t tail = sq_log_tail(log);
    uint64_t room = sq_min(sq_log_ring_room(log, tail), log->limit - tail);
    uint64_t ahead = sq_ring_run(&log->ring, tail, sq_min(room, wanted + LOOK_AHEAD)).size;
    log->fast_limit = log->has_no_fast_path ? 0 : tail + ahead;
    /* The ring is larger than the nearer caches, and another core has read it since. */
    sq_bytes next = sq_ring_run(&log->ring, log->fast_limit, LOOK_AHEAD);
    for (size_t line = 0; line < next.size; line += CACHE_LINE)
        __builtin_prefetch((const uint8_t *)next.data + line, 1);
}
