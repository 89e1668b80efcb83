/* Follows the lives of queues through the log, and keeps what it learns in the salvage index.
 *
 * The store's index is newer than any record before the checkpoint, so such a record never replaces
 * a definition or a generation that the index has given. */
#ifndef SQ_INSPECT_REBUILD_H
#define SQ_INSPECT_REBUILD_H

#include "inspect/survey.h"

/* Learns from the log before the checkpoint what holes hide of the queues. */
sq_status sq_rebuild_queues(sq_survey *survey);

/* Applies a record that creates, defines, purges or deletes a queue. It ignores any other. */
sq_status sq_apply_to_queue(sq_survey *survey, const sq_record *record, uint64_t position);

#endif
