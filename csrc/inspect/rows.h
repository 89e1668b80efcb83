/* Learns which queues are tables, and keeps the keys of their rows as notes of the salvage index.
 *
 * A row that is saved has its key in its envelope. These notes name the rows that are lost. */
#ifndef SQ_INSPECT_ROWS_H
#define SQ_INSPECT_ROWS_H

#include "inspect/survey.h"

sq_status sq_take_key_text(sq_survey *survey, const sq_item *chunk);
sq_status sq_replay_listing(sq_survey *survey, const sq_record *record);

/* Points `found` into `text`, or at NULL if the id is not of a row whose whole key is known. */
sq_status sq_find_key_text(sq_salvage_index *salvage, uint64_t id, sq_key_text *text,
                           sq_bytes *found);

#endif
