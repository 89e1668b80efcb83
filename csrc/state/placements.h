/* The records that make entries: PUBLISH, MOVE and HISTORY. */
#ifndef SQ_PLACEMENTS_H
#define SQ_PLACEMENTS_H

#include "state/applier.h"

/* Whether it goes into the index by bulk insertion. Its targets are then in order of key. */
static inline bool sq_is_bulk(const sq_publish *publish)
{
    return publish->target_count > 1024;
}

/* Whether the queue will be so short that it shares a leaf. Packing a longer one would only have
 * the next fanout part it from its neighbour again. */
static inline bool sq_packs(const sq_queue_state *queue, const sq_publish *publish)
{
    return sq_count_entries(&queue->counts) + publish->count <= SQ_LEAF_ITEMS / 2;
}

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
