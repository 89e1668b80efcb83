/* Hands the inspector all that can be saved of a store. */
#include "inspect/inventory.h"
#include "inspect/messages.h"

static sq_status salvage(sq_survey *survey)
{
    SQ_TRY(sq_take_inventory(survey));
    SQ_TRY(sq_survey_deaths(&survey->outbox, &survey->log));
    return sq_survey_messages(survey);
}

sq_status sq_inspect_salvage(const sq_inspector *inspector, sq_call *call)
{
    return sq_survey_run(inspector, SQ_FOR_SALVAGE, salvage, call);
}
