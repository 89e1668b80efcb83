/* What the two parts of a survey's replay share. */
#ifndef SQ_REPLAY_H
#define SQ_REPLAY_H

#include "inspect/survey.h"

typedef struct sq_replay {
    sq_survey *survey;
    sq_ledger *ledger;
    sq_frame *frame;
    bool early;         /* before the checkpoint */
    uint64_t published; /* the highest id so far */
    sq_gap *gaps;       /* those since the last new id, which will bound theirs */
    size_t gap_count, gap_capacity;
} sq_replay;

static inline bool sq_may_change(const sq_replay *r, const sq_item *message)
{
    return !r->early || (message->flags & SQ_NOTE_REBUILT);
}

/* ---- placing.c ---- */

/* Applies a record that has payloads or targets. */
sq_status sq_replay_placing(sq_replay *r, const sq_record *record);

#endif
