#include "log/frame.h"

#include "base/crc32c.h"

uint32_t sq_salt(uint64_t store_id)
{
    return sq_crc32c(0, &store_id, sizeof store_id);
}

uint64_t sq_frame_synced(uint64_t position, const sq_frame_header *header)
{
    bool known = header->unsynced != SQ_UNSYNCED_UNKNOWN && header->unsynced <= position;
    return known ? position - header->unsynced : 0;
}

bool sq_frame_parse(sq_frame *frame, uint64_t position, const sq_frame_header *header,
                    const uint8_t *contents)
{
    sq_parser parser = sq_parse(contents, header->contents_size);
    size_t table_size = sq_get_varint(&parser, SQ_MAX_BATCH) * sizeof(sq_payload_row);
    const uint8_t *table = sq_get_bytes(&parser, table_size);
    if (parser.failed)
        return false;
    *frame = (sq_frame){
        .position = position,
        .end = position + sq_frame_size(header),
        .synced = sq_frame_synced(position, header),
        .records = parser,
        .rows = sq_parse(table, table_size),
        .next_payload = position + sizeof *header,
    };
    sq_frame walk = *frame;
    while (sq_frame_payloads_left(&walk) > 0)
        if (sq_frame_take_payload(&walk).size > SQ_MAX_BODY + SQ_MAX_ENVELOPE)
            return false;
    return walk.next_payload - frame->next_payload == header->payloads_size;
}

bool sq_frame_segment_head(const sq_frame *frame, sq_segment_head *head)
{
    const sq_parser *records = &frame->records;
    if ((size_t)(records->end - records->at) != sizeof *head || *records->at != SQ_RECORD_SEGMENT)
        return false;
    memcpy(head, records->at, sizeof *head);
    return true;
}
