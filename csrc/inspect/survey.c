#include "inspect/survey.h"

#include <stdlib.h>

#include "os/process.h"

/* Far more than the ids that crashes skip. */
#define ID_MARGIN (UINT64_C(1) << 40)

sq_status sq_survey_run(const sq_inspector *inspector, sq_purpose purpose,
                        sq_status (*finish)(sq_survey *survey), sq_call *call)
{
    sq_survey survey = {.purpose = purpose, .call = call};
    sq_status status = sq_source_open(&survey.source, inspector, call);
    if (status == SQ_OK)
        status = sq_ledger_open(&survey.ledger, inspector->scratch, call);
    if (status == SQ_OK)
        status = sq_survey_root(&survey);
    if (status == SQ_OK)
        status = finish(&survey);
    sq_scanner_close(&survey.ring_copy);
    sq_segments_free(&survey.segments);
    free(survey.stretches);
    free(survey.holes);
    sq_ledger_close(&survey.ledger);
    sq_source_close(&survey.source);
    return status;
}

/* Without a root the highest id may have left no trace. No store gives out an id each microsecond
 * for long, so the clock is above it, even if an earlier salvage has taken this same step. */
static uint64_t safe_next_id(const sq_survey *survey)
{
    if (survey->has_root)
        return sq_max(survey->root.next_id, survey->highest_id + 1);
    int64_t now = sq_wall_time();
    return sq_max(sq_max(survey->highest_id, survey->end), now > 0 ? (uint64_t)now : 0) + ID_MARGIN;
}

static sq_status tell_store_and_queues(sq_survey *survey)
{
    sq_source *source = &survey->source;
    source->facts.closed = survey->root.closed;
    source->facts.next_id = safe_next_id(survey);
    SQ_TRY(SQ_TELL(source, store, &source->facts));
    /* Newest first, since a deleted queue that comes back must yield its name to its successor. */
    for (size_t i = survey->ledger.queue_count; i-- > 0;) {
        const sq_known_queue *queue = &survey->ledger.queues[i];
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
        };
        if (!queue->gone)
            SQ_TRY(SQ_TELL(source, queue, &facts));
    }
    return SQ_OK;
}

sq_status sq_survey_take_stock(sq_survey *survey)
{
    SQ_TRY(sq_survey_index(survey));
    SQ_TRY(sq_check_counts(survey));
    if (survey->hole_count > 0) {
        SQ_TRY(sq_survey_replay(survey, 0, survey->root.position));
        survey->walked_early_log = true;
        survey->lacks_early_log = survey->missing_until > 0;
        SQ_TRY(sq_report_holes(survey));
        SQ_TRY(sq_check_rebuilt(survey));
    }
    SQ_TRY(sq_survey_replay(survey, survey->root.position, survey->end));
    survey->lacks_early_log |= !survey->has_root && survey->missing_until > 0;
    if (survey->hole_count > 0) {
        SQ_TRY(sq_rejoin_keys(survey));
        SQ_TRY(sq_scavenge(survey));
    }
    SQ_TRY(sq_count_messages(survey));
    SQ_TRY(tell_store_and_queues(survey));
    return sq_tell_declared(survey);
}

static sq_status salvage(sq_survey *survey)
{
    SQ_TRY(sq_survey_take_stock(survey));
    SQ_TRY(sq_survey_deaths(survey));
    return sq_survey_messages(survey);
}

sq_status sq_inspect_salvage(const sq_inspector *inspector, sq_call *call)
{
    return sq_survey_run(inspector, SQ_FOR_SALVAGE, salvage, call);
}
