#include "state/records.h"

enum {
    MAX_WRITTEN = 8 * SQ_MAX_VARINT /* by any one of the sq_write functions */
};

uint8_t *sq_write_publish(uint8_t *at, const sq_publish *publish)
{
    const uint64_t delay = 0; /* reserved */
    return SQ_WRITE_VARINTS(at, SQ_RECORD_PUBLISH, publish->first_id, publish->count,
                            (uint64_t)publish->enqueued_at, delay, publish->priority,
                            publish->envelope_size, publish->target_count);
}

static void get_publish(sq_parser *parser, sq_publish *publish)
{
    publish->first_id = sq_get_varint(parser, SQ_MAX_ID - SQ_MAX_BATCH);
    publish->count = sq_get_varint(parser, SQ_MAX_BATCH);
    publish->enqueued_at = (int64_t)sq_get_varint(parser, SQ_MAX_TIME);
    (void)sq_get_varint(parser, 0);
    publish->priority = (uint8_t)sq_get_varint(parser, UINT8_MAX);
    publish->envelope_size = (uint32_t)sq_get_varint(parser, SQ_MAX_ENVELOPE);
    publish->target_count = sq_get_varint(parser, SQ_MAX_BATCH);
    if (publish->count * publish->target_count - 1 >= SQ_MAX_BATCH)
        sq_parser_fail(parser);
}

uint8_t *sq_write_record(uint8_t *at, const sq_record *record)
{
    uint64_t type = record->type;
    switch (record->type) {
    case SQ_RECORD_CREATE_QUEUE:
        return SQ_WRITE_VARINTS(at, type, record->object, record->durable);
    case SQ_RECORD_DEFINE:
        return SQ_WRITE_VARINTS(at, type, record->object, record->definition.size);
    case SQ_RECORD_PUBLISH:
        return sq_write_publish(at, &record->publish);
    case SQ_RECORD_REMOVE:
        return SQ_WRITE_VARINTS(at, type, record->object, record->reason);
    case SQ_RECORD_PURGE:
        return SQ_WRITE_VARINTS(at, type, record->object, record->shelf);
    case SQ_RECORD_REPACK_OWNED:
    case SQ_RECORD_SPILL:
        return SQ_WRITE_VARINTS(at, type, record->object, record->message.lane,
                                record->message.first);
    default:
        return SQ_WRITE_VARINTS(at, type, record->object);
    }
}

void sq_put_record(sq_buffer *buffer, const sq_record *record)
{
    if (sq_buffer_reserve(buffer, MAX_WRITTEN))
        sq_buffer_extend_to(buffer, sq_write_record(sq_buffer_end(buffer), record));
    if (record->type == SQ_RECORD_DEFINE)
        sq_put_bytes(buffer, record->definition.data, record->definition.size);
}

void sq_get_record(sq_frame *frame, sq_record *record)
{
    sq_parser *parser = &frame->records;
    record->type = (sq_record_type)sq_get_varint(parser, SQ_RECORD_SPILL);
    if (record->type == SQ_RECORD_REPACK_SHARED)
        record->object = sq_get_varint(parser, SQ_MAX_POSITION);
    else if (record->type != SQ_RECORD_PUBLISH)
        record->object = sq_get_varint(parser, SQ_MAX_OBJECT - 2);
    switch (record->type) {
    case SQ_RECORD_CREATE_QUEUE:
        record->durable = sq_get_varint(parser, 1);
        break;
    case SQ_RECORD_DEFINE:
        record->definition.size = sq_get_varint(parser, SQ_MAX_DEFINITION);
        record->definition.data = sq_get_bytes(parser, record->definition.size);
        break;
    case SQ_RECORD_PUBLISH:
        get_publish(parser, &record->publish);
        break;
    case SQ_RECORD_REMOVE:
        record->reason = (sq_removal)sq_get_varint(parser, SQ_REMOVED_BY_CANCEL);
        break;
    case SQ_RECORD_PURGE:
        record->shelf = sq_get_varint(parser, SQ_MAX_OBJECT - 2);
        break;
    case SQ_RECORD_REPACK_OWNED:
    case SQ_RECORD_SPILL:
        record->message.lane = (uint8_t)sq_get_varint(parser, UINT8_MAX);
        record->message.first = sq_get_varint(parser, SQ_MAX_ID);
        break;
    case SQ_RECORD_DELETE_QUEUE:
    case SQ_RECORD_DELIVER:
    case SQ_RECORD_REPACK_SHARED:
        break;
    default:
        sq_parser_fail(parser);
    }
    if (sq_record_payloads(record) > sq_frame_payloads_left(frame))
        sq_parser_fail(parser);
}

uint8_t *sq_write_target(uint8_t *at, const sq_publish *publish, sq_target target)
{
    bool expires = target.deadline != SQ_NEVER;
    return SQ_WRITE_VARINTS(at, target.queue, (uint64_t)target.lane << 1 | target.transient,
                            expires ? (uint64_t)(target.deadline - publish->enqueued_at) + 1 : 0);
}

void sq_put_target(sq_buffer *buffer, const sq_publish *publish, sq_target target)
{
    if (sq_buffer_reserve(buffer, MAX_WRITTEN))
        sq_buffer_extend_to(buffer, sq_write_target(sq_buffer_end(buffer), publish, target));
}

sq_target sq_get_target(sq_parser *parser, const sq_publish *publish)
{
    uint64_t queue = sq_get_varint(parser, SQ_MAX_OBJECT);
    uint64_t placing = sq_get_varint(parser, 2 * UINT8_MAX + 1);
    int64_t life = (int64_t)sq_get_varint(parser, SQ_MAX_TIME + 1);
    return (sq_target){
        .queue = queue,
        .lane = (uint8_t)(placing >> 1),
        .transient = placing & 1,
        .deadline = life > 0 ? publish->enqueued_at + life - 1 : SQ_NEVER,
    };
}

static uint8_t *write_run(uint8_t *at, sq_run run)
{
    return SQ_WRITE_VARINTS(at, run.count, run.lane, run.first);
}

uint8_t *sq_write_last_run(uint8_t *at, sq_run run)
{
    return sq_write_varint(run.count > 0 ? write_run(at, run) : at, 0);
}

void sq_put_pending_run(sq_run_writer *writer)
{
    if (sq_buffer_reserve(writer->buffer, MAX_WRITTEN))
        sq_buffer_extend_to(writer->buffer, write_run(sq_buffer_end(writer->buffer), writer->run));
    writer->run.count = 0;
}

void sq_end_runs(sq_run_writer *writer)
{
    if (sq_buffer_reserve(writer->buffer, MAX_WRITTEN))
        sq_buffer_extend_to(writer->buffer,
                            sq_write_last_run(sq_buffer_end(writer->buffer), writer->run));
}

bool sq_get_run(sq_parser *parser, sq_run *run)
{
    run->count = sq_get_varint(parser, SQ_MAX_ID);
    if (run->count == 0)
        return false;
    run->lane = (uint8_t)sq_get_varint(parser, UINT8_MAX);
    run->first = sq_get_varint(parser, SQ_MAX_ID);
    return !parser->failed;
}

void sq_skip_record_list(sq_parser *parser, const sq_record *record)
{
    sq_run run;
    if (record->type == SQ_RECORD_PUBLISH)
        for (uint64_t i = 0; i < record->publish.target_count && !parser->failed; i++)
            (void)sq_get_target(parser, &record->publish);
    while (sq_record_has_runs(record) && sq_get_run(parser, &run))
        continue;
}
