/* A survey has checked all that is live. This goes on to the dead bytes of the log. */
#include "inspect/contents.h"
#include "inspect/inventory.h"
#include "inspect/messages.h"

static sq_status check_payloads(sq_walk *walk, sq_frame *frame)
{
    sq_survey *survey = walk->context;
    while (sq_frame_payloads_left(frame) > 0) {
        sq_extent payload = sq_frame_take_payload(frame);
        sq_note note;
        bool intact, live;
        SQ_TRY(sq_scanner_check_payload(walk->scanner, payload, &intact, survey->call));
        if (intact)
            continue;
        SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_LIVE, payload.position, &note, &live));
        sq_finding finding = {.file = walk->scanner->file.name.text,
                              .offset = payload.position - walk->segment,
                              .size = payload.size};
        if (!live)
            SQ_TRY(sq_report(&survey->source, finding,
                             "a body that no queue needs any more fails its checksum"));
    }
    return SQ_OK;
}

/* The index has the effect of these frames, and any live body among them has its own finding. */
static sq_status report_early_gap(sq_walk *walk, sq_gap gap)
{
    const sq_survey *survey = walk->context;
    bool is_new = gap.cause == SQ_GAP_DAMAGE && !survey->walked_early_log;
    return is_new ? sq_report_gap(walk->log, &gap, SQ_HARM_NONE) : SQ_OK;
}

static sq_status verify(sq_survey *survey)
{
    sq_walk walk = {&survey->log, "log", check_payloads, report_early_gap, .context = survey};
    SQ_TRY(sq_take_inventory(survey));
    SQ_TRY(sq_survey_messages(survey));
    SQ_TRY(sq_walk_log(&walk, 0, survey->root.position));
    walk.gap = NULL;
    SQ_TRY(sq_walk_log(&walk, survey->root.position, survey->log.end));
    if (survey->source.unfit)
        return SQ_OK;
    /* The engine is stricter about what records may say, and has the last word. */
    sq_status status = sq_contents_check(&survey->source, &survey->salvage);
    if (status != SQ_CORRUPT)
        return status;
    return sq_report_call(&survey->source, (sq_finding){.harm = SQ_HARM_STRUCTURE});
}

sq_status sq_inspect_verify(const sq_inspector *inspector, sq_call *call)
{
    return sq_survey_run(inspector, SQ_FOR_VERIFY, verify, call);
}
