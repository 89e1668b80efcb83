/* Tells which queue an entry belongs to, by its generation, even if the queue's record is lost.
 *
 * A queue's first generation is its own id, and a purge gives it another. If the record of that
 * purge has been reclaimed too, the entries go to a stand-in queue with the generation's id, until
 * one of them is a message whose only queue the log names. The salvage index owns the queues. */
#ifndef SQ_INSPECT_GENERATIONS_H
#define SQ_INSPECT_GENERATIONS_H

#include "inspect/survey.h"

/* Entries must come in order of key. It gives NULL for garbage. */
sq_status sq_queue_of_entry(sq_survey *survey, const sq_item *entry, sq_known_queue **queue);

#endif
