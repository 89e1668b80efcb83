#include "inspect/survey.h"

#include <stdlib.h>

#include "inspect/roots.h"

static sq_status open_survey(sq_survey *survey, const sq_inspector *inspector)
{
    sq_source *source = &survey->source;
    sq_holes *holes = &survey->holes;
    SQ_TRY(sq_source_open(source, inspector, survey->call));
    SQ_TRY(sq_salvage_index_open(&survey->salvage, inspector->scratch, survey->call));
    SQ_TRY(sq_find_root(source, &survey->root, &survey->has_root));
    survey->log = (sq_log_map){source, &survey->root, holes, survey->has_root,
                               .salt = sq_salt(survey->root.store_id)};
    survey->outbox = (sq_outbox_survey){source, &survey->salvage, holes, .root = &survey->root};
    survey->keys = (sq_key_survey){source, &survey->salvage, .holes = holes};
    if (survey->has_root)
        return SQ_OK;
    return sq_add_hole(holes, (sq_hole){SQ_FIRST_KEY, SQ_END_KEY, SQ_NO_PAGE, NULL, SQ_MARK_ANY},
                       survey->call);
}

sq_status sq_survey_run(const sq_inspector *inspector, sq_purpose purpose,
                        sq_status (*finish)(sq_survey *survey), sq_call *call)
{
    sq_survey survey = {.purpose = purpose, .call = call};
    sq_status status = open_survey(&survey, inspector);
    if (status == SQ_OK)
        status = finish(&survey);
    sq_log_map_close(&survey.log);
    sq_segments_free(&survey.segments);
    free(survey.holes.items);
    sq_salvage_index_close(&survey.salvage);
    sq_source_close(&survey.source);
    return status;
}

sq_status sq_survey_queue(sq_survey *survey, uint64_t id, sq_known_queue **queue)
{
    *queue = sq_salvage_index_queue(&survey->salvage, id);
    if (*queue)
        return SQ_OK;
    SQ_TRY(sq_salvage_index_add_queue(&survey->salvage, id, queue));
    (*queue)->gone = id < survey->root.next_object &&
                     !sq_in_hole(&survey->holes, sq_key_of(SQ_KIND_QUEUE, 0, id));
    return SQ_OK;
}
