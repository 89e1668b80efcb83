#include "inspect/lanes.h"

#include <inttypes.h>

sq_status sq_take_lane(sq_salvage_index *salvage, sq_source *source, const sq_item *item)
{
    sq_known_queue *queue = sq_salvage_index_queue(salvage, sq_owner_of(item->key));
    if (item->key.minor - 1 >= UINT8_MAX || (queue && sq_is_wide(queue->generation)))
        return sq_report_nonsense(source, "a priority");
    if (!queue)
        return SQ_OK;
    queue->has_lanes = true;
    return sq_note_put(salvage, SQ_TABLE_LANES, sq_lane_number(queue->id, (uint8_t)item->key.minor),
                       &(sq_note){.lane.stated = item->lane.messages});
}

sq_status sq_count_in_lane(sq_salvage_index *salvage, const sq_known_queue *queue,
                           const sq_item *entry)
{
    uint64_t lane = sq_lane_number(queue->id, (uint8_t)sq_lane_of(entry->key));
    sq_note note;
    bool found;
    if (entry->reopened_mark != SQ_MARK_READY || sq_lane_of(entry->key) == 0 ||
        sq_is_wide(queue->generation))
        return SQ_OK;
    SQ_TRY(sq_note_get(salvage, SQ_TABLE_LANES, lane, &note, &found));
    note.lane.counted++;
    return sq_note_put(salvage, SQ_TABLE_LANES, lane, &note);
}

static sq_status check_lane(sq_salvage_index *salvage, const sq_holes *holes, sq_source *source,
                            uint64_t number, const sq_note *note)
{
    const sq_known_queue *queue = sq_salvage_index_queue(salvage, number >> 8);
    uint8_t lane = (uint8_t)number;
    if (!queue || note->lane.stated == note->lane.counted || !sq_is_countable(holes, queue) ||
        sq_in_hole(holes, sq_key_of(SQ_KIND_LANE, queue->id, lane)))
        return SQ_OK;
    return sq_report(source, sq_miscount(queue->id),
                     "a queue counts %" PRIu64
                     " messages of priority %u, but has entries for %" PRIu64,
                     note->lane.stated, lane, note->lane.counted);
}

sq_status sq_check_lanes(sq_salvage_index *salvage, const sq_holes *holes, sq_source *source)
{
    for (uint64_t number = 0;; number++) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_next(salvage, SQ_TABLE_LANES, &number, &note, &found));
        if (!found)
            return SQ_OK;
        SQ_TRY(check_lane(salvage, holes, source, number, &note));
    }
}
