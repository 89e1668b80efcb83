#include "inspect/rebuild.h"

static sq_status define(sq_survey *survey, sq_known_queue *queue, sq_bytes definition,
                        uint64_t position)
{
    /* The index has the latest before the checkpoint, whose own record may have been reclaimed. */
    if (position < survey->root.position && sq_is_defined(queue) && queue->defined_at == 0)
        return SQ_OK;
    queue->defined_at = position;
    sq_buffer_reset(&queue->definition);
    sq_put_bytes(&queue->definition, definition.data, definition.size);
    queue->definition_size = definition.size;
    return queue->definition.failed ? SQ_FAIL_MEMORY(survey->call) : SQ_OK;
}

static sq_status purge(sq_survey *survey, sq_known_queue *queue, uint64_t generation)
{
    if (generation < queue->generation) /* the index knows of a later purge */
        return sq_note_generation(&survey->salvage, generation, 0);
    SQ_TRY(sq_note_generation(&survey->salvage, queue->generation, 0));
    queue->generation = generation;
    return sq_note_generation(&survey->salvage, generation, queue->gone ? 0 : queue->id);
}

sq_status sq_apply_to_queue(sq_survey *survey, const sq_record *record, uint64_t position)
{
    sq_known_queue *queue;
    switch (record->type) {
    case SQ_RECORD_CREATE_QUEUE:
        SQ_TRY(sq_survey_queue(survey, record->object, &queue));
        queue->gone |= !record->durable;
        return SQ_OK;
    case SQ_RECORD_DEFINE:
        SQ_TRY(sq_survey_queue(survey, record->object, &queue));
        return queue->gone ? SQ_OK : define(survey, queue, record->definition, position);
    case SQ_RECORD_PURGE:
        SQ_TRY(sq_survey_queue(survey, record->object, &queue));
        return purge(survey, queue, record->generation);
    case SQ_RECORD_DELETE_QUEUE:
        SQ_TRY(sq_survey_queue(survey, record->object, &queue));
        queue->gone = true;
        sq_buffer_free(&queue->definition);
        return sq_note_generation(&survey->salvage, queue->generation, 0);
    default:
        return SQ_OK;
    }
}

static sq_status note_owner(sq_survey *survey, uint64_t owner, uint64_t first, uint64_t count)
{
    sq_known_queue *queue;
    SQ_TRY(sq_survey_queue(survey, owner, &queue));
    for (uint64_t i = 0; !queue->indexed && i < count; i++)
        SQ_TRY(
            sq_note_put(&survey->salvage, SQ_TABLE_OWNERS, first + i, &(sq_note){.queue = owner}));
    return SQ_OK;
}

/* `list` is a copy of the parser, at what follows the record. */
static sq_status note_owners(sq_survey *survey, const sq_record *record, sq_parser list)
{
    const sq_publish *publish = &record->publish;
    if (record->type == SQ_RECORD_COMPACT_OWNED)
        return note_owner(survey, record->object, record->message.first, 1);
    if (!sq_record_has_targets(record) || publish->target_count != 1)
        return SQ_OK;
    sq_target target = sq_get_target(&list, publish);
    if (list.failed || target.transient)
        return SQ_OK;
    return note_owner(survey, target.queue, publish->first_id, publish->count);
}

static sq_status visit_record(void *context, const sq_record *record, sq_frame frame)
{
    sq_survey *survey = context;
    SQ_TRY(sq_apply_to_queue(survey, record, frame.position));
    return note_owners(survey, record, frame.records);
}

sq_status sq_rebuild_queues(sq_survey *survey)
{
    return sq_walk_records(&survey->log, "queues", 0, survey->root.position,
                           (sq_record_visitor){visit_record, survey});
}
