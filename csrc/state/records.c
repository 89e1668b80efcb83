#include "state/records.h"

enum {
    MAX_WRITTEN = 16 * SQ_MAX_VARINT, /* by any one of the sq_write functions */
    TARGET_TRANSIENT = 1,
    TARGET_PERSISTENT = 2,
    TARGET_DYING = 4,
    TARGET_LANE_SHIFT = 3,
};

/* A priority or a lane is stored as its 32 bits, so that the usual ones take one byte or two. */
static int32_t get_lane(sq_parser *parser)
{
    return (int32_t)(uint32_t)sq_get_varint(parser, UINT32_MAX);
}

static uint8_t *write_details(uint8_t *at, const sq_publish *publish)
{
    at = SQ_WRITE_VARINTS(at, publish->first_id, publish->count);
    at = sq_write_instant(at, (uint64_t)publish->enqueued_at);
    return SQ_WRITE_VARINTS(at, (uint64_t)publish->delay, (uint32_t)publish->priority,
                            publish->envelope_size, publish->target_count);
}

uint8_t *sq_write_publish(uint8_t *at, const sq_publish *publish)
{
    return write_details(sq_write_varint(at, SQ_RECORD_PUBLISH), publish);
}

/* For an id or a generation that the frame gives out. */
static uint64_t renumbered(sq_frame *frame, uint64_t number, uint64_t most)
{
    return number + frame->offset <= most ? number + frame->offset
                                          : sq_parser_fail(&frame->records);
}

static uint64_t get_new_number(sq_frame *frame, uint64_t most)
{
    return renumbered(frame, sq_get_varint(&frame->records, most), most);
}

static void get_details(sq_frame *frame, sq_publish *publish, uint64_t most)
{
    sq_parser *parser = &frame->records;
    publish->first_id = get_new_number(frame, SQ_MAX_ID - SQ_MAX_BATCH);
    publish->count = sq_get_varint(parser, most);
    publish->enqueued_at = (int64_t)sq_get_varint(parser, SQ_MAX_TIME);
    publish->delay = (int64_t)sq_get_varint(parser, SQ_MAX_TIME);
    publish->priority = get_lane(parser);
    publish->envelope_size = (uint32_t)sq_get_varint(parser, SQ_MAX_ENVELOPE);
    publish->target_count = sq_get_varint(parser, SQ_MAX_BATCH);
    if (publish->count * publish->target_count - 1 >= SQ_MAX_BATCH)
        sq_parser_fail(parser);
}

static sq_run get_message(sq_parser *parser)
{
    int32_t lane = get_lane(parser);
    return (sq_run){sq_get_varint(parser, SQ_MAX_ID), 1, lane};
}

static uint8_t *write_transfer(uint8_t *at, const sq_transfer *transfer)
{
    return SQ_WRITE_VARINTS(at, (uint32_t)transfer->source.lane, transfer->source.first,
                            transfer->address, transfer->payload.position, transfer->payload.size,
                            transfer->payload.checksum);
}

static void get_move(sq_frame *frame, sq_record *record)
{
    sq_parser *parser = &frame->records;
    sq_transfer *transfer = &record->transfer;
    transfer->source = get_message(parser);
    transfer->address = sq_get_varint(parser, SQ_ADDRESSES_BY_ID + SQ_MAX_ID);
    transfer->payload.position = sq_get_varint(parser, SQ_MAX_POSITION);
    transfer->payload.size = (uint32_t)sq_get_varint(parser, SQ_MAX_BODY + SQ_MAX_ENVELOPE);
    transfer->payload.checksum = (uint32_t)sq_get_varint(parser, UINT32_MAX);
    get_details(frame, &record->publish, 1);
    if (record->publish.envelope_size > transfer->payload.size)
        sq_parser_fail(parser);
}

static uint8_t *write_digest(uint8_t *at, const sq_record *record)
{
    memcpy(at, &record->digest, sizeof record->digest);
    return at + sizeof record->digest;
}

uint8_t *sq_write_record(uint8_t *at, const sq_record *record)
{
    uint64_t type = record->type;
    switch (record->type) {
    case SQ_RECORD_CREATE_QUEUE:
        return SQ_WRITE_VARINTS(at, type, record->object, record->durable);
    case SQ_RECORD_DEFINE:
    case SQ_RECORD_DECLARE:
        return SQ_WRITE_VARINTS(at, type, record->object, record->definition.size);
    case SQ_RECORD_PUBLISH:
        return sq_write_publish(at, &record->publish);
    case SQ_RECORD_REMOVE:
    case SQ_RECORD_DEAD_LETTER:
        return SQ_WRITE_VARINTS(at, type, record->object, record->reason);
    case SQ_RECORD_PURGE:
        return SQ_WRITE_VARINTS(at, type, record->object, record->generation);
    case SQ_RECORD_DELAY:
        return SQ_WRITE_VARINTS(at, type, record->object, (uint64_t)record->due);
    case SQ_RECORD_COMPACT_OWNED:
    case SQ_RECORD_SPILL:
    case SQ_RECORD_KEY:
        at = SQ_WRITE_VARINTS(at, type, record->object, (uint32_t)record->message.lane,
                              record->message.first);
        return record->type == SQ_RECORD_KEY ? write_digest(at, record) : at;
    case SQ_RECORD_SEEN:
        return write_digest(SQ_WRITE_VARINTS(at, type, record->object, (uint64_t)record->until,
                                             record->is_transient),
                            record);
    case SQ_RECORD_LIST:
        return SQ_WRITE_VARINTS(at, type, record->object, record->message.first,
                                record->key_text.size);
    case SQ_RECORD_MOVE:
        at = write_transfer(SQ_WRITE_VARINTS(at, type, record->object), &record->transfer);
        return write_details(at, &record->publish);
    case SQ_RECORD_HISTORY:
        return SQ_WRITE_VARINTS(at, type, record->publish.first_id, record->publish.target_count);
    default:
        return SQ_WRITE_VARINTS(at, type, record->object);
    }
}

void sq_put_record(sq_buffer *buffer, const sq_record *record)
{
    if (sq_buffer_reserve(buffer, MAX_WRITTEN))
        sq_buffer_extend_to(buffer, sq_write_record(sq_buffer_end(buffer), record));
    if (record->type == SQ_RECORD_DEFINE || record->type == SQ_RECORD_DECLARE)
        sq_put_bytes(buffer, record->definition.data, record->definition.size);
    else if (record->type == SQ_RECORD_LIST)
        sq_put_bytes(buffer, record->key_text.data, record->key_text.size);
}

static uint64_t get_object(sq_parser *parser, sq_record_type type)
{
    if (type == SQ_RECORD_PUBLISH || type == SQ_RECORD_HISTORY || type == SQ_RECORD_SESSION)
        return 0;
    return sq_get_varint(parser, type == SQ_RECORD_COMPACT_SHARED ? SQ_ADDRESSES_BY_ID + SQ_MAX_ID
                                                                  : SQ_MAX_OBJECT - 2);
}

static void get_digest(sq_parser *parser, sq_record *record)
{
    const uint8_t *digest = sq_get_bytes(parser, sizeof record->digest);
    if (!parser->failed)
        memcpy(&record->digest, digest, sizeof record->digest);
}

static sq_record_type get_type(sq_frame *frame)
{
    sq_parser *parser = &frame->records;
    sq_record_type type = (sq_record_type)sq_get_varint(parser, SQ_LAST_RECORD);
    if (type != SQ_RECORD_RENUMBER)
        return type;
    const uint8_t *offset = sq_get_bytes(parser, sizeof frame->offset);
    if (!parser->failed)
        memcpy(&frame->offset, offset, sizeof frame->offset);
    if (frame->offset > SQ_MAX_ID)
        sq_parser_fail(parser);
    return (sq_record_type)sq_get_varint(parser, SQ_LAST_RECORD);
}

static void get_keyed(sq_frame *frame, sq_record *record)
{
    sq_parser *parser = &frame->records;
    switch (record->type) {
    case SQ_RECORD_KEY:
        record->message = get_message(parser);
        record->message.first = renumbered(frame, record->message.first, SQ_MAX_ID);
        get_digest(parser, record);
        break;
    case SQ_RECORD_SEEN:
        record->until = (int64_t)sq_get_varint(parser, 2 * SQ_MAX_TIME);
        record->is_transient = sq_get_varint(parser, 1);
        get_digest(parser, record);
        if (record->until == 0)
            sq_parser_fail(parser);
        break;
    default:
        record->message = (sq_run){get_new_number(frame, SQ_MAX_ID), 1, 0};
        record->key_text.size = sq_get_varint(parser, SQ_MAX_TABLE_KEY);
        record->key_text.data = sq_get_bytes(parser, record->key_text.size);
    }
}

void sq_get_record(sq_frame *frame, sq_record *record)
{
    sq_parser *parser = &frame->records;
    record->type = get_type(frame);
    record->object = get_object(parser, record->type);
    switch (record->type) {
    case SQ_RECORD_CREATE_QUEUE:
        record->durable = sq_get_varint(parser, 1);
        break;
    case SQ_RECORD_DEFINE:
    case SQ_RECORD_DECLARE:
        record->definition.size = sq_get_varint(parser, SQ_MAX_DEFINITION);
        record->definition.data = sq_get_bytes(parser, record->definition.size);
        break;
    case SQ_RECORD_PUBLISH:
        get_details(frame, &record->publish, SQ_MAX_BATCH);
        break;
    case SQ_RECORD_REMOVE:
    case SQ_RECORD_DEAD_LETTER:
        record->reason = (sq_removal)sq_get_varint(parser, SQ_REMOVALS - 1);
        break;
    case SQ_RECORD_PURGE:
        record->generation = get_new_number(frame, SQ_MAX_WIDE - 1);
        break;
    case SQ_RECORD_DELAY:
        record->due = (int64_t)sq_get_varint(parser, 2 * SQ_MAX_TIME);
        break;
    case SQ_RECORD_DELIVER:
        record->due = 0;
        break;
    case SQ_RECORD_COMPACT_OWNED:
    case SQ_RECORD_SPILL:
        record->message = get_message(parser);
        break;
    case SQ_RECORD_KEY:
    case SQ_RECORD_SEEN:
    case SQ_RECORD_LIST:
        get_keyed(frame, record);
        break;
    case SQ_RECORD_MOVE:
        get_move(frame, record);
        break;
    case SQ_RECORD_HISTORY:
        record->publish = (sq_publish){.first_id = get_new_number(frame, SQ_MAX_ID), .count = 1};
        record->publish.target_count = sq_get_varint(parser, SQ_MAX_BATCH);
        break;
    case SQ_RECORD_SESSION:
        record->definition = (sq_bytes){parser->at, (size_t)(parser->end - parser->at)};
        parser->at = parser->end;
        break;
    case SQ_RECORD_NOTE:
        record->definition = sq_get_text(parser);
        break;
    case SQ_RECORD_DELETE_QUEUE:
    case SQ_RECORD_COMPACT_SHARED:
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
    uint64_t placing = (uint64_t)(uint32_t)target.lane << TARGET_LANE_SHIFT |
                       (target.transient ? TARGET_TRANSIENT : 0) |
                       (target.persistent ? TARGET_PERSISTENT : 0) |
                       (target.dying ? TARGET_DYING : 0);
    return SQ_WRITE_VARINTS(at, target.queue, placing,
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
    uint64_t placing = sq_get_varint(parser, (UINT64_C(1) << (32 + TARGET_LANE_SHIFT)) - 1);
    int64_t life = (int64_t)sq_get_varint(parser, SQ_MAX_TIME + 1);
    return (sq_target){
        .queue = queue,
        .lane = (int32_t)(uint32_t)(placing >> TARGET_LANE_SHIFT),
        .transient = placing & TARGET_TRANSIENT,
        .persistent = placing & TARGET_PERSISTENT,
        .dying = placing & TARGET_DYING,
        .deadline = life > 0 ? publish->enqueued_at + life - 1 : SQ_NEVER,
    };
}

static uint8_t *write_run(uint8_t *at, sq_run run)
{
    return SQ_WRITE_VARINTS(at, run.count, (uint32_t)run.lane, run.first);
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
    run->lane = get_lane(parser);
    run->first = sq_get_varint(parser, SQ_MAX_ID);
    return !parser->failed;
}

void sq_skip_record_list(sq_parser *parser, const sq_record *record)
{
    sq_run run;
    if (sq_record_has_targets(record))
        for (uint64_t i = 0; i < record->publish.target_count && !parser->failed; i++)
            (void)sq_get_target(parser, &record->publish);
    while (sq_record_has_runs(record) && sq_get_run(parser, &run))
        continue;
}
