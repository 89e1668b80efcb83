/* Checks and recovers the keys of messages.
 *
 * As in the store's index, a message names a slot, and each key there names its latest message. The
 * keys are notes of the salvage index. Rank 0 has those that the index had at home, and the others
 * of a slot take the ranks from 1 on. The pointers are borrowed. */
#ifndef SQ_INSPECT_COALESCING_H
#define SQ_INSPECT_COALESCING_H

#include "inspect/holes.h"
#include "state/records.h"

typedef struct sq_key_survey {
    sq_source *source;
    sq_salvage_index *salvage;
    const sq_holes *holes;
    int64_t unclaimed; /* keys in the index, less the entries that they rightly name */
    bool some_wrong;
    bool lacks_late_log; /* it has a gap after the checkpoint */
} sq_key_survey;

sq_status sq_take_key(sq_key_survey *keys, const sq_item *item);

/* `early` means that the record lies before the checkpoint. */
sq_status sq_replay_key(sq_key_survey *keys, const sq_record *record, uint64_t position,
                        bool early);

/* Looks for the key of a keyed entry, which may be garbage. */
sq_status sq_count_key(sq_key_survey *keys, const sq_item *entry);
sq_status sq_check_keys(sq_key_survey *keys);

/* Gives the index's keys to the messages of which only a compacted payload is left. */
sq_status sq_rejoin_keys(sq_key_survey *keys);

/* Fills in the key of a message that is not dying. The log is whole from `missing_until` on. */
sq_status sq_find_key(sq_key_survey *keys, const sq_item *message, const sq_extras *extras,
                      uint64_t missing_until, sq_placement *placement);

#endif
