/* What the parts of sq_state_apply share. */
#ifndef SQ_APPLIER_H
#define SQ_APPLIER_H

#include "state/apply.h"

typedef struct sq_applier {
    sq_state *state;
    sq_frame *frame;
    sq_call *call;
} sq_applier;

SQ_RARE void sq_describe_nonsense(const sq_applier *a);

static inline sq_status sq_nonsense(const sq_applier *a)
{
    sq_describe_nonsense(a);
    return SQ_CORRUPT;
}

/* ---- placements.c ---- */

sq_status sq_apply_publish(const sq_applier *a, const sq_publish *publish);
sq_status sq_apply_move(const sq_applier *a, const sq_record *record);
sq_status sq_apply_history(const sq_applier *a, const sq_publish *publish);

#endif
