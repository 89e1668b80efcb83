/* The effects of the commonest records. sq_state_apply reads a record and calls these; whoever has
 * just written one may call them directly, and save reading it back. */
#ifndef SQ_APPLY_H
#define SQ_APPLY_H

#include "state/records.h"
#include "state/state.h"

/* PUBLISH is a placement for each target, and then the publication, which takes the payloads. */
sq_status sq_apply_placement(sq_state *state, sq_queue *queue, const sq_publish *publish,
                             sq_target target, sq_frame *frame, sq_call *call);
sq_status sq_apply_publication(sq_state *state, const sq_publish *publish, uint64_t placements,
                               sq_frame *frame, sq_call *call);

/* Fills in a blank entry, and counts it. `shared_address` is 0 for a payload with one owner. */
void sq_fill_entry(sq_state *state, sq_queue *queue, sq_lane *lane, sq_item *entry,
                   const sq_publish *publish, sq_target target, sq_extent payload,
                   uint64_t shared_address);

/* The same for a blank from sq_memory_only_open. No record goes with it. */
void sq_fill_memory_only_entry(sq_state *state, sq_queue *queue, sq_lane *lane, sq_item *entry,
                               const sq_publish *publish, sq_target target, sq_payload *body);

/* A DELIVER of one entry. */
void sq_apply_delivery(sq_state *state, sq_queue *queue, const sq_cursor *cursor, sq_item *entry,
                       int64_t lease_end);

/* One run of any record but a PURGE; or else all of them, which come next in the frame. */
sq_status sq_apply_run(sq_state *state, const sq_record *record, sq_queue *queue, sq_run run,
                       sq_call *call);
SQ_OUTLINED sq_status sq_apply_runs(sq_state *state, const sq_record *record, sq_queue *queue,
                                    sq_frame *frame, sq_call *call);

#endif
