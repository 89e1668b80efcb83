/* Writing memory-only messages to the log, after which they are transient messages like any other.
 */
#ifndef SQ_SPILL_H
#define SQ_SPILL_H

#include "wal/journal.h"

/* A frame of spills ends with the message that reaches either. */
enum {
    SQ_SPILL_BATCH = 256,
    SQ_SPILL_BYTES = 256 << 10,
};

/* All or none. `ids` must be in order, rising or falling, and are left rising. A payload that
 * another queue has already spilled is not written again. It may pause. */
SQ_OUTLINED sq_status sq_spill(sq_journal *journal, sq_queue_state *queue, sq_lane *lane,
                               uint64_t *ids, size_t count, sq_call *call);

/* All of the queue's that have one of these marks. */
sq_status sq_spill_marked(sq_journal *journal, sq_queue_state *queue, uint8_t marks, sq_call *call);

#endif
