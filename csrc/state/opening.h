/* Opening the state from a checkpoint and the log after it, and closing it. */
#ifndef SQ_OPENING_H
#define SQ_OPENING_H

#include "state/takeover.h"

/* Loads the checkpoint, migrates it, recovers and replays the log, and starts the next epoch. No
 * frame may be appended until a root records that epoch. Close it even after an error.
 *
 * Each queue gets `queue_size` bytes of zeros, which start with its sq_queue_state. `start` is
 * NULL unless the store is to be shared. */
sq_status sq_state_open(sq_state *state, sq_disk *disk, const sq_root *root,
                        const sq_config *config, const sq_session_start *start, size_t queue_size,
                        sq_call *call);

/* Only loads the checkpoint, for a follower, which then replays what it is sent. */
sq_status sq_state_follow(sq_state *state, sq_disk *disk, const sq_root *root,
                          const sq_config *config, size_t queue_size, sq_call *call);

void sq_state_close(sq_state *state);

#endif
