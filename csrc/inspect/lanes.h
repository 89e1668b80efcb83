/* Checks the counts of a queue's ready messages by priority.
 *
 * The stated and the counted figure of each lane but lane 0 are a note of the salvage index.
 * A wide queue states none. */
#ifndef SQ_INSPECT_LANES_H
#define SQ_INSPECT_LANES_H

#include "inspect/holes.h"

sq_status sq_take_lane(sq_salvage_index *salvage, sq_source *source, const sq_item *item);
sq_status sq_count_in_lane(sq_salvage_index *salvage, const sq_known_queue *queue,
                           const sq_item *entry);

/* Call it once every entry has been counted. */
sq_status sq_check_lanes(sq_salvage_index *salvage, const sq_holes *holes, sq_source *source);

#endif
