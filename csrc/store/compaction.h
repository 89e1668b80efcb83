/* Compaction: freeing sparse segments, by copying what is live in them to the end of the log.
 *
 * The sparsest goes first, and only while the log as a whole is too large. Each frees at least a
 * quarter of its size, so the bytes rewritten stay in proportion to the bytes removed. It holds no
 * queue: a copy whose message has gone by the time that it is logged is simply dead. */
#ifndef SQ_COMPACTION_H
#define SQ_COMPACTION_H

#include "wal/journal.h"

typedef struct sq_compactor {
    sq_journal *journal;
    struct sq_victim *victim; /* the segment in progress, or NULL */
    uint64_t awaited_before;  /* where the log ended as the latest sq_store_compact began */
    uint64_t copied_bytes;
    /* The log's live bytes before they began to fall, and at the last tick or peak. */
    uint64_t live_at_peak, live_before;
} sq_compactor;

/* Whether the segments that start before `before` waste too much. */
bool sq_compaction_is_due(const sq_log *log, bool idle, uint64_t before);

/* One bounded step, if a compaction is in progress or called for. `idle` sets a tighter bound. */
sq_status sq_compact_some(sq_compactor *compactor, bool idle, bool *worked, sq_call *call);
void sq_compactor_stop(sq_compactor *compactor);

/* Ends a drain, if the log's live bytes have not fallen since the last tick. */
void sq_compactor_tick(sq_compactor *compactor);

#endif
