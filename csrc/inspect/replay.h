/* Applies the log's records to the salvage index, and reports the gaps between them.
 *
 * Unlike recovery, it expects that some are missing: a record may name a queue that was never
 * created, or a message that was never published. It keeps all that it learns in the survey. */
#ifndef SQ_INSPECT_REPLAY_H
#define SQ_INSPECT_REPLAY_H

#include "inspect/survey.h"

/* The range lies wholly before or after the checkpoint. Before it, only what holes hide changes. */
sq_status sq_survey_replay(sq_survey *survey, uint64_t from, uint64_t to);

#endif
