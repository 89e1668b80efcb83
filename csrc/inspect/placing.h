/* Replays the records that place messages or carry payloads into the salvage index.
 *
 * Before the checkpoint, it places only what a hole hides, and changes only what it has placed. */
#ifndef SQ_INSPECT_PLACING_H
#define SQ_INSPECT_PLACING_H

#include "inspect/survey.h"

/* Where a replay stands. The pointers are borrowed. */
typedef struct sq_replay_cursor {
    sq_survey *survey;
    sq_salvage_index *salvage;
    sq_frame *frame;
    bool early; /* before the checkpoint */
} sq_replay_cursor;

static inline bool sq_may_change(const sq_replay_cursor *r, const sq_item *message)
{
    return !r->early || (message->flags & SQ_NOTE_REBUILT);
}

/* Takes the record's targets and payloads from the frame. */
sq_status sq_replay_placing(sq_replay_cursor *r, const sq_record *record);

#endif
