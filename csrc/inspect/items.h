/* Takes the items of the store's index into the survey, and counts what its entries refer to.
 *
 * The order of keys puts the catalog before the entries. Between the two the log is mapped, and the
 * queues that holes hide are rebuilt, so that each entry can find its queue. */
#ifndef SQ_INSPECT_ITEMS_H
#define SQ_INSPECT_ITEMS_H

#include "inspect/survey.h"

/* It maps the log even if there is no index. For SQ_FOR_FRAMES it stops after the segments. */
sq_status sq_survey_index(sq_survey *survey);

#endif
