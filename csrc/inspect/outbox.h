/* The order in which messages died: first that of the index's dead-letter outbox, and then that of
 * the log's records.
 *
 * Each run of deaths gets a number, in a note of the salvage index. The pointers are
 * borrowed. */
#ifndef SQ_INSPECT_OUTBOX_H
#define SQ_INSPECT_OUTBOX_H

#include "inspect/holes.h"
#include "inspect/log_map.h"

typedef struct sq_outbox_survey {
    sq_source *source;
    sq_salvage_index *salvage;
    const sq_holes *holes;
    const sq_root *root;
    uint64_t numbered; /* the highest so far */
    bool incomplete;   /* the index lacks outbox entries, so the whole log must be read */
} sq_outbox_survey;

sq_status sq_take_outbox_entry(sq_outbox_survey *outbox, const sq_item *item);

/* Looks for the outbox entry of a dying message. */
sq_status sq_count_outbox_entry(sq_outbox_survey *outbox, sq_known_queue *queue,
                                const sq_item *entry);
sq_status sq_check_outbox(sq_outbox_survey *outbox, const sq_known_queue *queue);

/* Adds the outbox entries that the log implies, once the messages have been counted. */
sq_status sq_survey_deaths(sq_outbox_survey *outbox, sq_log_map *log);

/* Fills in when a dying message's turn comes. */
sq_status sq_find_death(sq_outbox_survey *outbox, uint64_t id, sq_placement *placement);

#endif
