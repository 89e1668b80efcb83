/* Finds where the log ends after an unclean stop, and makes it durable up to there.
 *
 * Unsynced writes land in any order, so only a stamp can tell a torn tail from damage:
 *
 *   At the next position      Below the highest stamp       Otherwise
 *   a whole frame             keep it                       keep it
 *   a frame with a bad body   keep it; a fetch reports it   the log ends here
 *   anything else             SQ_CORRUPT                    the log ends here
 *
 * A frame is looked for with the ring laid over the segment, which is right after a kill, and
 * then in the segment alone, since after a power cut the ring may be of any age. */
#ifndef SQ_RECOVERY_H
#define SQ_RECOVERY_H

#include "log/log.h"

/* Extends `log->segments`, which describes the log up to `from`, with the frames of `epoch`. */
sq_status sq_log_recover(sq_log *log, uint64_t from, uint32_t epoch, uint64_t *end, sq_call *call);

/* The same for a follower. Its frames bear the leader's stamps, which run ahead of its own syncs
 * while it catches up. So a bad body that only they cover may be a torn one, and is SQ_CORRUPT. */
sq_status sq_log_recover_shipped(sq_log *log, uint64_t from, uint32_t epoch, uint64_t *end,
                                 sq_call *call);

typedef sq_status (*sq_frame_visitor)(void *context, sq_frame *frame, sq_call *call);

/* Visits each frame from `from` on, apart from the heads of segments. */
sq_status sq_log_replay(sq_log *log, uint64_t from, sq_frame_visitor visit, void *context,
                        sq_call *call);

#endif
