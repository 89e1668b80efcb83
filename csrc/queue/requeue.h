/* Giving deliveries back, at once or after a delay. */
#ifndef SQ_REQUEUE_H
#define SQ_REQUEUE_H

#include "queue/unacked.h"

/* Each checks every receipt before it is SQ_DISK_FULL. A delay must follow a spill, since a delayed
 * message is in no stage, and nothing would ever page it out. */
SQ_OUTLINED sq_status sq_spill_unacked(sq_engine *engine, const sq_unacked *unacked, sq_call *call);
sq_status sq_requeue(sq_engine *engine, const sq_unacked *unacked, int64_t delay, sq_call *call);

#endif
