/* Acknowledging and rejecting. */
#ifndef SQ_ACK_H
#define SQ_ACK_H

#include "queue/unacked.h"

/* Removes them all or none, for SQ_REMOVED_BY_ACK or SQ_REMOVED_BY_REJECT. */
sq_status sq_complete(sq_engine *engine, const sq_unacked *unacked, sq_removal reason,
                      sq_call *call);

/* Its fast path, for one ack. False, with nothing changed, if that will not do. */
bool sq_ack_fast(sq_engine *engine, sq_queue *queue, const sq_receipt *receipt, sq_status *status,
                 sq_call *call);

#endif
