/* Where the records that are being applied come from. */
#ifndef SQ_APPLIER_H
#define SQ_APPLIER_H

#include "state/records.h"
#include "state/state.h"

/* What a record about one message refers to, from a caller that has just written it. */
typedef struct sq_operand {
    sq_queue_state *queue;
    /* Of a PUBLISH: */
    sq_lane *lane;
    sq_target target;
    sq_extent payload;
    /* Of a record with runs: */
    sq_cursor *cursor;
    sq_item *entry;
} sq_operand;

typedef struct sq_applier {
    sq_state *state;
    sq_frame *frame;
    sq_call *call;
    const sq_operand *only; /* optional; it stands for the frame, and saves reading that back */
} sq_applier;

static inline sq_status sq_nonsense(const sq_applier *a)
{
    const sq_segment *segment = sq_segments_find(&a->state->log.segments, a->frame->position);
    uint64_t start = segment ? segment->start : a->frame->position;
    return SQ_FAIL_DAMAGE(a->call, sq_segment_name(start).text, a->frame->position - start,
                          "a frame's records make no sense");
}

#endif
