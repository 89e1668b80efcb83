/* The last resort, for what the log has reclaimed and a hole hides.
 *
 * The index file keeps older copies of its pages, and those under a damaged page are mostly whole.
 * Their checksums were in their parents, so nothing vouches for them: they cannot show that a queue
 * or a message exists, and only fill in for one that does. A declaration is taken all the same,
 * since no other item would show it. What they give is marked as unchecked in the salvage index. */
#ifndef SQ_INSPECT_SCAVENGE_H
#define SQ_INSPECT_SCAVENGE_H

#include "inspect/survey.h"

/* Searches every page of the index file for the texts and details that are still lacking. */
sq_status sq_scavenge(sq_survey *survey);

#endif
