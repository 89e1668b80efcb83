/* Gathers the deduplication windows that outlast a reopen, as notes of the salvage index.
 *
 * Nothing counts them, so only the marks of a hole say whether it hides any. */
#ifndef SQ_INSPECT_WINDOWS_H
#define SQ_INSPECT_WINDOWS_H

#include "inspect/survey.h"

sq_status sq_take_window(sq_survey *survey, const sq_item *item);

/* `early` means that the record lies before the checkpoint. */
sq_status sq_replay_window(sq_survey *survey, const sq_record *record, bool early);

/* Reports each window of a queue that exists, and what may be lost. */
sq_status sq_tell_windows(sq_survey *survey);

#endif
