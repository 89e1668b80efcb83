/* The steps that verifying and salvaging share: from the index and the log to a salvage index that
 * lists every message. No payload is read, and all that is learnt is kept in the survey. */
#ifndef SQ_INSPECT_INVENTORY_H
#define SQ_INSPECT_INVENTORY_H

#include "inspect/survey.h"

/* Call it once. It reports the store, its queues, its declarations and its windows. */
sq_status sq_take_inventory(sq_survey *survey);

#endif
