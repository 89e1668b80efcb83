/* Appending a frame of any size. A frame exists once its last byte is in the ring.
 *
 * Payloads of under 512 KiB go through the ring, like the rest of the frame, and larger ones
 * straight to the active segment. A frame of 2 MiB, or with 512 KiB of contents, is staged
 * beforehand, where its draft allows that and the call can pause. */
#ifndef SQ_APPEND_H
#define SQ_APPEND_H

#include "log/log.h"
#include "log/staging.h"

/* Whether the draft is one to be staged. The answer does not depend on its opening. */
bool sq_log_stages(const sq_log *log, const sq_draft *draft);

/* Does in a pause what the append would have to wait for: staging, writing the ring out, making a
 * spare, or a sync. After a pause it is SQ_WOULD_BLOCK, for the caller to look at the store again.
 * `*staged` starts NULL, and is kept between tries with the same draft. */
sq_status sq_log_prepare(sq_log *log, const sq_draft *draft, sq_staged **staged, sq_call *call);

/* Appends a frame, which then survives a kill. `frame` is valid until the next append. After any
 * error but SQ_FAILED, the frame will never be seen. `staged` is the draft's, or NULL. */
SQ_OUTLINED sq_status sq_log_append(sq_log *log, const sq_draft *draft, sq_staged *staged,
                                    sq_frame *frame, sq_call *call);

/* Frees what was staged. If no frame has taken the file, it pauses to remove that. */
SQ_RARE void sq_log_unstage(sq_log *log, sq_staged *staged, sq_call *call);

/* The size of the file that a frame of about `size` bytes would need to have made, or 0. */
uint64_t sq_log_growth(const sq_log *log, uint64_t size);

/* The same for a draft, which needs a file of its own if it is to be staged. */
uint64_t sq_log_growth_for(const sq_log *log, const sq_draft *draft, const sq_call *call);

/* Whether a frame of about `size` bytes can be appended with no more than a copy into the page
 * cache. */
bool sq_log_has_room_at_hand(const sq_log *log, uint64_t size);

#endif
