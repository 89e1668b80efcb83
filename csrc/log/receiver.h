/* The end of a follower's log, which it has been sent and may yet have to drop.
 *
 *     applied <= end <= received
 *
 * The `log` that the state owns reaches as far as has been applied. The receiver has the segments
 * from that log's last one on, and has checked and synced their frames up to `end`. All of those
 * frames are of the log's epoch, so recovery finds them. */
#ifndef SQ_RECEIVER_H
#define SQ_RECEIVER_H

#include "log/recovery.h"
#include "log/scanner.h"
#include "spillq_replica.h"

typedef struct sq_receiver {
    sq_log *log;
    sq_segments segments; /* their sizes count what has been received */
    uint64_t end, received;
    sq_scanner last; /* whose file also takes the writes; or closed */
    sq_scanner applying;
    bool directory_unsynced;
} sq_receiver;

/* For a log whose segments reach up to `applied`, and that has not been started. It recovers what
 * follows, unless the store `is_closed`. Close it even after an error. */
sq_status sq_receiver_open(sq_receiver *receiver, sq_log *log, uint64_t applied, uint32_t epoch,
                           bool is_closed, sq_call *call);
void sq_receiver_close(sq_receiver *receiver);

/* As in spillq_replica.h. */
sq_status sq_receiver_cut(sq_receiver *receiver, uint64_t position, sq_call *call);
sq_status sq_receiver_write(sq_receiver *receiver, const sq_log_piece *piece, sq_call *call);
sq_status sq_receiver_sync(sq_receiver *receiver, sq_call *call);

/* Adds frames to the log, and visits each but the heads of segments, until it reaches `position`.
 */
sq_status sq_receiver_advance(sq_receiver *receiver, uint64_t position, sq_frame_visitor visit,
                              void *context, sq_call *call);

#endif
