/* Where the records that are being applied come from. */
#ifndef SQ_APPLIER_H
#define SQ_APPLIER_H

#include "state/records.h"
#include "state/state.h"

/* The one target or run of a record, from a caller that has just written it. */
typedef struct sq_operand {
    sq_queue_state *queue;
    sq_target target;
    sq_run run;
} sq_operand;

typedef struct sq_applier {
    sq_state *state;
    sq_frame *frame;
    sq_call *call;
    const sq_operand *only; /* optional; it saves reading the record's list back from the frame */
} sq_applier;

static inline sq_status sq_nonsense(const sq_applier *a)
{
    const sq_segment *segment = sq_segments_find(&a->state->log.segments, a->frame->position);
    uint64_t start = segment ? segment->start : a->frame->position;
    return SQ_FAIL_DAMAGE(a->call, sq_segment_name(start).text, a->frame->position - start,
                          "a frame's records make no sense");
}

/* Call between two entries. A long frame pauses there, with its queues kept. */
static inline void sq_count_entry(const sq_applier *a)
{
    if (!a->only)
        sq_count_work(a->call, 1);
}

#endif
