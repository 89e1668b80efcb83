#include "inspect/inventory.h"

#include "inspect/counts.h"
#include "inspect/declarations.h"
#include "inspect/items.h"
#include "inspect/replay.h"
#include "inspect/scavenge.h"
#include "inspect/windows.h"
#include "os/process.h"

/* Far more than the ids that crashes skip. */
#define ID_MARGIN (UINT64_C(1) << 40)

/* Without a root the highest id may have left no trace. No store gives out an id each microsecond
 * for long, so the clock is above it, even if an earlier salvage has taken this same step. */
static uint64_t safe_next_id(const sq_survey *survey)
{
    if (survey->has_root)
        return sq_max(survey->root.next_id, survey->highest_id + 1);
    int64_t now = sq_wall_time();
    return sq_max(sq_max(survey->highest_id, survey->log.end), now > 0 ? (uint64_t)now : 0) +
           ID_MARGIN;
}

static sq_status tell_store_and_queues(sq_survey *survey)
{
    sq_source *source = &survey->source;
    sq_source_note_root(source, &survey->root);
    source->facts.next_id = safe_next_id(survey);
    SQ_TRY(SQ_TELL(source, store, &source->facts));
    /* Newest first, since a deleted queue that comes back must yield its name to its successor. */
    for (size_t i = survey->salvage.queue_count; i-- > 0;) {
        const sq_known_queue *queue = &survey->salvage.queues[i];
        sq_queue_facts facts = {
            .id = queue->id,
            .definition = {queue->definition.data,
                           sq_is_defined(queue) ? queue->definition.size : 0},
            .messages = queue->found.messages,
            .body_bytes = queue->found.body_bytes,
            .delayed = queue->found.delayed,
            .dying = queue->found.dying,
            .oldest = -1,
            .revived = queue->revived,
            .unchecked = queue->unchecked,
            .outdated = queue->defined_at > 0 && queue->defined_at < survey->missing_until,
            .is_wide = sq_is_wide(queue->generation) || queue->has_wide_lanes,
            .has_rows = queue->has_rows,
        };
        if (!queue->gone)
            SQ_TRY(SQ_TELL(source, queue, &facts));
    }
    return SQ_OK;
}

sq_status sq_take_inventory(sq_survey *survey)
{
    SQ_TRY(sq_survey_index(survey));
    SQ_TRY(sq_check_counts(survey));
    if (survey->holes.count > 0) {
        SQ_TRY(sq_survey_replay(survey, 0, survey->root.position));
        survey->walked_early_log = true;
        survey->lacks_early_log = survey->missing_until > 0;
        SQ_TRY(sq_report_holes(&survey->holes, &survey->salvage, &survey->source));
        SQ_TRY(sq_check_rebuilt(survey));
    }
    SQ_TRY(sq_survey_replay(survey, survey->root.position, survey->log.end));
    survey->lacks_early_log |= !survey->has_root && survey->missing_until > 0;
    survey->keys.lacks_late_log = survey->missing_until > survey->root.position;
    if (survey->holes.count > 0) {
        SQ_TRY(sq_rejoin_keys(&survey->keys));
        SQ_TRY(sq_scavenge(survey));
    }
    SQ_TRY(sq_count_messages(survey));
    SQ_TRY(tell_store_and_queues(survey));
    SQ_TRY(sq_tell_declarations(survey));
    return sq_tell_windows(survey);
}
