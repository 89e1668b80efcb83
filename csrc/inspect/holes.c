/* The ranges of keys that damaged pages hide. */
#include "inspect/survey.h"

sq_status sq_add_hole(sq_survey *survey, sq_hole hole)
{
    if (!sq_array_reserve((void *)&survey->holes, &survey->hole_capacity, survey->hole_count + 1,
                          sizeof hole))
        return SQ_FAIL_MEMORY(survey->call);
    survey->holes[survey->hole_count++] = hole;
    return SQ_OK;
}

bool sq_holes_touch(const sq_survey *survey, sq_key from, sq_key to)
{
    size_t low = 0, high = survey->hole_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sq_key_less(from, survey->holes[middle].high))
            high = middle;
        else
            low = middle + 1;
    }
    return low < survey->hole_count && sq_key_less(survey->holes[low].low, to);
}

/* Ids are in order only within a lane, so a range across lanes names them all. */
static sq_status report_entries(sq_survey *survey, const sq_hole *hole, const sq_known_queue *queue,
                                sq_finding finding)
{
    uint64_t plain_lane = sq_entry_key(queue->generation, 0, 0).major;
    bool only_plain = !queue->has_lanes && !sq_kind_has_holes(survey, SQ_KIND_LANE);
    bool in_one_lane = hole->low.major == hole->high.major;
    finding.queue = queue->id;
    finding.first_id =
        in_one_lane || hole->low.major == plain_lane ? sq_max(hole->low.minor, 1) : 1;
    finding.last_id =
        in_one_lane || (only_plain && hole->high.major == plain_lane) ? hole->high.minor - 1 : 0;
    return sq_report(&survey->source, finding, "%s", hole->why);
}

static sq_status report_hole(sq_survey *survey, const sq_hole *hole)
{
    sq_finding finding = {.harm = SQ_HARM_STRUCTURE, .file = SQ_INDEX_FILE};
    if (hole->page == SQ_NO_PAGE)
        return sq_report(&survey->source, finding, "%s", hole->why);
    finding.offset = (uint64_t)hole->page * SQ_PAGE_SIZE;
    finding.size = SQ_PAGE_SIZE;
    bool reported = sq_key_less(hole->low, sq_key_of(SQ_KIND_ENTRY, 0, 0));
    if (reported)
        SQ_TRY(sq_report(&survey->source, finding,
                         "%s; it held records of queues, routing, segments or shared bodies",
                         hole->why));
    for (size_t i = 0; i < survey->ledger.queue_count; i++) {
        const sq_known_queue *queue = &survey->ledger.queues[i];
        sq_query generation = sq_query_generation(queue->generation, SQ_MARK_ANY);
        if (queue->gone || !sq_key_less(hole->low, generation.to) ||
            !sq_key_less(generation.from, hole->high))
            continue;
        SQ_TRY(report_entries(survey, hole, queue, finding));
        reported = true;
    }
    return reported ? SQ_OK : sq_report(&survey->source, finding, "%s", hole->why);
}

sq_status sq_report_holes(sq_survey *survey)
{
    for (size_t i = 0; i < survey->hole_count; i++)
        if (survey->holes[i].why)
            SQ_TRY(report_hole(survey, &survey->holes[i]));
    return SQ_OK;
}
