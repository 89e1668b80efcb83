/* The records that make entries: PUBLISH, MOVE and HISTORY. */
#ifndef SQ_PLACEMENTS_H
#define SQ_PLACEMENTS_H

#include "state/applier.h"

/* Only sq_apply_record calls these four. */
sq_status sq_apply_only_publish(sq_state *state, const sq_publish *publish, const sq_operand *only,
                                sq_call *call);
sq_status sq_apply_publish(const sq_applier *a, const sq_publish *publish);
SQ_OUTLINED sq_status sq_apply_move(const sq_applier *a, const sq_record *record);
SQ_OUTLINED sq_status sq_apply_history(const sq_applier *a, const sq_publish *publish);

/* Fills in a blank from sq_memory_only_open, and counts it. No record goes with such an entry. */
void sq_fill_memory_only_entry(sq_state *state, sq_queue_state *queue, sq_lane *lane,
                               sq_item *entry, const sq_publish *publish, sq_target target,
                               sq_payload *body);

#endif
