/* Gathers the exchanges and bindings, as notes of the salvage index.
 *
 * Each declaration has a number of its own and never changes, so its chunks may come from anywhere:
 * the index, the log, or an old copy of a page. */
#ifndef SQ_INSPECT_DECLARATIONS_H
#define SQ_INSPECT_DECLARATIONS_H

#include "inspect/survey.h"

sq_status sq_take_declaration(sq_survey *survey, const sq_item *chunk);
sq_status sq_replay_declaration(sq_survey *survey, const sq_record *record, uint64_t position);
sq_status sq_scavenge_declaration(sq_survey *survey, const sq_item *chunk);

/* Reports each declaration, and what is or may be lost. */
sq_status sq_tell_declarations(sq_survey *survey);

#endif
