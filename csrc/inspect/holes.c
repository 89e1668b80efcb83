#include "inspect/holes.h"

sq_status sq_add_hole(sq_holes *holes, sq_hole hole, sq_call *call)
{
    if (!sq_array_reserve((void *)&holes->items, &holes->capacity, holes->count + 1, sizeof hole))
        return SQ_FAIL_MEMORY(call);
    holes->items[holes->count++] = hole;
    holes->marks |= hole.marks;
    return SQ_OK;
}

bool sq_holes_touch(const sq_holes *holes, sq_key from, sq_key to)
{
    size_t low = 0, high = holes->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sq_key_less(from, holes->items[middle].high))
            high = middle;
        else
            low = middle + 1;
    }
    return low < holes->count && sq_key_less(holes->items[low].low, to);
}

bool sq_generation_has_holes(const sq_holes *holes, const sq_known_queue *queue)
{
    sq_query generation = sq_query_generation(queue->generation, SQ_MARK_ANY);
    return sq_holes_touch(holes, generation.from, generation.to);
}

bool sq_is_countable(const sq_holes *holes, const sq_known_queue *queue)
{
    return !queue->gone && !sq_generation_has_holes(holes, queue) &&
           !sq_in_hole(holes, sq_key_of(SQ_KIND_QUEUE, 0, queue->id));
}

/* Ids are in order only within a lane, so a range across lanes names them all. */
static sq_status report_entries(const sq_holes *holes, sq_source *source, const sq_hole *hole,
                                const sq_known_queue *queue, sq_finding finding)
{
    uint64_t plain_lane = sq_entry_key(queue->generation, 0, 0).major;
    bool only_plain = !queue->has_lanes && !sq_is_wide(queue->generation) &&
                      !sq_kind_has_holes(holes, SQ_KIND_LANE);
    bool in_one_lane = hole->low.major == hole->high.major;
    bool from_last_lane = hole->low.major == plain_lane && !sq_is_wide(queue->generation);
    finding.queue = queue->id;
    finding.first_id = in_one_lane || from_last_lane ? sq_max(hole->low.minor, 1) : 1;
    finding.last_id =
        in_one_lane || (only_plain && hole->high.major == plain_lane) ? hole->high.minor - 1 : 0;
    return sq_report(source, finding, "%s", hole->why);
}

static sq_status report_hole(const sq_holes *holes, const sq_salvage_index *salvage,
                             sq_source *source, const sq_hole *hole)
{
    sq_finding finding = {.harm = SQ_HARM_STRUCTURE, .file = SQ_INDEX_FILE};
    if (hole->page == SQ_NO_PAGE)
        return sq_report(source, finding, "%s", hole->why);
    finding.offset = (uint64_t)hole->page * SQ_PAGE_SIZE;
    finding.size = SQ_PAGE_SIZE;
    bool reported = sq_key_less(hole->low, sq_key_of(SQ_KIND_ENTRY, 0, 0));
    if (reported)
        SQ_TRY(sq_report(source, finding,
                         "%s; it held records of queues, routing, segments or shared bodies",
                         hole->why));
    for (size_t i = 0; i < salvage->queue_count; i++) {
        const sq_known_queue *queue = &salvage->queues[i];
        sq_query generation = sq_query_generation(queue->generation, SQ_MARK_ANY);
        if (queue->gone || !sq_key_less(hole->low, generation.to) ||
            !sq_key_less(generation.from, hole->high))
            continue;
        SQ_TRY(report_entries(holes, source, hole, queue, finding));
        reported = true;
    }
    return reported ? SQ_OK : sq_report(source, finding, "%s", hole->why);
}

sq_status sq_report_holes(const sq_holes *holes, const sq_salvage_index *salvage, sq_source *source)
{
    for (size_t i = 0; i < holes->count; i++)
        if (holes->items[i].why)
            SQ_TRY(report_hole(holes, salvage, source, &holes->items[i]));
    return SQ_OK;
}
