/* Reads the payload of each message in the salvage index, and reports the message or its loss.
 *
 * Messages are reported in order of id, each once with all its queues. Shared payloads whose
 * entries are lost come last. The inspector only borrows the bytes, for the length of its call. */
#ifndef SQ_INSPECT_MESSAGES_H
#define SQ_INSPECT_MESSAGES_H

#include "inspect/survey.h"

/* Call it after sq_take_inventory. */
sq_status sq_survey_messages(sq_survey *survey);

#endif
