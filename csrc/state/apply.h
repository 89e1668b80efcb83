/* The meaning of each record. Live calls and replay change the state through this one function.
 *
 * Replay differs in two ways, both because a reopen follows it: it leaves out transient messages,
 * and a delivered message stays ready. So a run may name messages that are not there.
 *
 * After an error, only part of a record may have been applied. */
#ifndef SQ_APPLY_H
#define SQ_APPLY_H

#include "state/applier.h"

/* The record's targets or runs come next in the frame, and so do its payloads. */
sq_status sq_apply_record(const sq_applier *a, const sq_record *record);

/* Reads and applies each record that is left in the frame. */
SQ_OUTLINED sq_status sq_apply_frame(sq_state *state, sq_frame *frame, sq_call *call);

#endif
