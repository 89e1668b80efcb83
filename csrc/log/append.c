/* Appends a frame of any size, a piece at a time. Large payloads go straight to the segment, and
 * all else streams through the ring.
 *
 * Checksums are taken from the log's own copy, so they match the stored bytes even if the caller's
 * buffer changes meanwhile. A frame exists once its last byte is in the ring. */
#include "base/crc32c.h"
#include "log/log.h"

enum {
    HEAD_FRAME_SIZE = SQ_FRAME_OVERHEAD + 1 + sizeof(sq_segment_head),
    COPY_CHUNK = 32 * 1024, /* checksummed while it is still in the first-level cache */
    LONG_COPY = 256 * 1024,
    STAGING_SIZE = 256 * 1024,
    LARGE_PAYLOADS = 512 * 1024,
};

static sq_status make_ring_room(sq_log *log, uint64_t size, sq_call *call)
{
    return sq_log_ring_room(log, log->cursor) >= size ? SQ_OK
                                                      : sq_log_flush_for_room(log, size, call);
}

static inline sq_status put(sq_log *log, sq_bytes bytes, uint32_t *crc, sq_call *call)
{
    for (size_t done = 0; done < bytes.size;) {
        SQ_TRY(make_ring_room(log, 1, call));
        uint64_t most =
            sq_min(sq_min(bytes.size - done, COPY_CHUNK), sq_log_ring_room(log, log->cursor));
        sq_bytes run = sq_ring_run(&log->ring, log->cursor, most);
        memcpy((void *)run.data, (const uint8_t *)bytes.data + done, run.size);
        if (crc)
            *crc = sq_crc32c(*crc, run.data, run.size);
        done += run.size;
        log->cursor += run.size;
    }
    return SQ_OK;
}

static sq_status write_staged(sq_log *log, sq_call *call)
{
    sq_bytes staged = {log->staging.data, log->staging.size};
    log->staging.size = 0;
    return sq_log_write_through(log, staged, call);
}

static sq_status stage(sq_log *log, sq_bytes bytes, uint32_t *crc, sq_call *call)
{
    sq_buffer *staging = &log->staging;
    for (size_t done = 0, size; done < bytes.size; done += size) {
        size = sq_min(sq_min(bytes.size - done, COPY_CHUNK), STAGING_SIZE - staging->size);
        memcpy(sq_buffer_end(staging), (const uint8_t *)bytes.data + done, size);
        *crc = sq_crc32c(*crc, sq_buffer_end(staging), size);
        staging->size += size;
        if (staging->size == STAGING_SIZE)
            SQ_TRY(write_staged(log, call));
    }
    return SQ_OK;
}

typedef sq_status (*sink)(sq_log *log, sq_bytes bytes, uint32_t *crc, sq_call *call);

static inline sq_status put_payloads(sq_log *log, const sq_draft *draft, sink into, uint8_t *rows,
                                     sq_call *call)
{
    for (size_t i = 0; i < draft->body_count; i++) {
        sq_bytes suffix = draft->suffixes ? draft->suffixes[i] : draft->suffix;
        sq_payload_row row = {.size = (uint32_t)(draft->bodies[i].size + suffix.size)};
        SQ_TRY(into(log, draft->bodies[i], &row.checksum, call));
        SQ_TRY(into(log, suffix, &row.checksum, call));
        if (draft->checksums)
            row.checksum = draft->checksums[i];
        memcpy(rows + i * sizeof row, &row, sizeof row);
    }
    return SQ_OK;
}

static bool skips_ring(const sq_log *log, const sq_frame_header *header)
{
    return header->payloads_size >= sq_min(LARGE_PAYLOADS, 2 * log->ring.size);
}

static sq_status put_payloads_past_ring(sq_log *log, const sq_draft *draft, uint8_t *rows,
                                        sq_call *call)
{
    log->sync_follows = draft->sync_follows;
    sq_buffer_reset(&log->staging);
    if (!sq_buffer_reserve(&log->staging, STAGING_SIZE))
        return SQ_FAIL_MEMORY(call);
    SQ_TRY(sq_log_flush_for_room(log, log->ring.size, call));
    SQ_TRY(put_payloads(log, draft, stage, rows, call));
    return write_staged(log, call);
}

static sq_status put_frame(sq_log *log, const sq_draft *draft, const sq_frame_header *header,
                           uint8_t *rows, sq_call *call)
{
    sq_bytes contents = {log->contents.data, log->contents.size};
    SQ_TRY(put(log, (sq_bytes){header, sizeof *header}, NULL, call));
    SQ_TRY(skips_ring(log, header) ? put_payloads_past_ring(log, draft, rows, call)
                                   : put_payloads(log, draft, put, rows, call));
    uint32_t trailer = sq_crc32c(header->check, contents.data, contents.size);
    SQ_TRY(put(log, contents, NULL, call));
    /* Old bytes in the ring could complete a partial trailer by chance, so make room first. */
    SQ_TRY(make_ring_room(log, sizeof trailer, call));
    return put(log, (sq_bytes){&trailer, sizeof trailer}, NULL, call);
}

/* Lays out the contents, with the table of payloads still to be filled in at `*rows`. */
static sq_status plan_frame(sq_log *log, const sq_draft *draft, sq_frame_header *header,
                            uint8_t **rows, sq_call *call)
{
    sq_buffer *contents = &log->contents;
    size_t table_size = draft->body_count * sizeof(sq_payload_row);
    uint64_t payloads_size = sq_draft_payloads_size(draft);
    if (payloads_size > SQ_MAX_BATCH_BYTES ||
        SQ_MAX_VARINT + table_size + draft->records.size > SQ_MAX_CONTENTS)
        return SQ_FAIL(call, SQ_INVALID, "one call can store at most 2 GiB: split the batch");
    if (payloads_size > LONG_COPY)
        sq_blocking(call);

    sq_buffer_reset(contents);
    if (!sq_buffer_reserve(contents, SQ_MAX_VARINT + table_size + draft->records.size))
        return SQ_FAIL_MEMORY(call);
    sq_put_varint(contents, draft->body_count);
    *rows = contents->data + contents->size;
    contents->size += table_size;
    sq_put_bytes(contents, draft->records.data, draft->records.size);
    header->payloads_size = (uint32_t)payloads_size;
    header->contents_size = (uint32_t)contents->size;
    return SQ_OK;
}

static sq_status write_frame(sq_log *log, const sq_draft *draft, const sq_frame_header *sizes,
                             uint8_t *rows, sq_frame *frame, sq_call *call)
{
    uint64_t position = log->cursor = sq_log_tail(log);
    sq_frame_header header =
        sq_log_header(log, position, sizes->payloads_size, sizes->contents_size);
    sq_status status = put_frame(log, draft, &header, rows, call);
    if (status != SQ_OK) {
        sq_log_abandon_frame(log);
        return status;
    }
    sq_log_advance(log, log->cursor);
    if (skips_ring(log, &header))
        log->ring_floor = position + sizeof header + header.payloads_size;
    size_t table_size = draft->body_count * sizeof(sq_payload_row);
    *frame = (sq_frame){
        .position = position,
        .end = log->cursor,
        .records = sq_parse(rows + table_size, draft->records.size),
        .rows = sq_parse(rows, table_size),
        .next_payload = position + sizeof header,
    };
    /* Part of the frame may have reached the file, so after a failure its fate is unknown. */
    return log->ring.mapped || sq_log_flush(log, call) == SQ_OK ? SQ_OK : SQ_FAILED;
}

static uint64_t capacity_for(const sq_log *log, uint64_t frame_size)
{
    return sq_max(log->segment_size, HEAD_FRAME_SIZE + frame_size);
}

static sq_status start_segment(sq_log *log, uint64_t frame_size, bool may_take_reserve,
                               sq_call *call)
{
    sq_segment_head head = {
        .type = SQ_RECORD_SEGMENT,
        .version = SQ_FORMAT_VERSION,
        .magic = SQ_MAGIC,
        .store_id = log->store_id,
        .capacity = capacity_for(log, frame_size),
    };
    sq_draft draft = {.records = {&head, sizeof head}};
    sq_frame_header header;
    sq_frame frame;
    uint8_t *rows;
    /* All that can fail comes first: a segment must not be left without its head. */
    log->cursor = sq_log_tail(log);
    SQ_TRY(make_ring_room(log, HEAD_FRAME_SIZE, call));
    SQ_TRY(plan_frame(log, &draft, &header, &rows, call));
    SQ_TRY(sq_log_add_segment(log, head.capacity, may_take_reserve, call));
    return write_frame(log, &draft, &header, rows, &frame, call);
}

sq_status sq_log_append(sq_log *log, const sq_draft *draft, sq_frame *frame, sq_call *call)
{
    sq_frame_header header;
    uint8_t *rows;
    SQ_TRY(plan_frame(log, draft, &header, &rows, call));
    if (sq_frame_size(&header) > log->limit - sq_log_tail(log)) {
        SQ_TRY(start_segment(log, sq_frame_size(&header), draft->may_take_reserve, call));
        SQ_TRY(plan_frame(log, draft, &header, &rows, call)); /* the head reused the buffer */
    }
    return write_frame(log, draft, &header, rows, frame, call);
}

uint64_t sq_log_growth(const sq_log *log, uint64_t size)
{
    if (size <= log->limit - sq_log_tail(log))
        return 0;
    uint64_t capacity = capacity_for(log, size);
    bool has_surplus = sq_spares_count(&log->spares) > log->spares.kept;
    return capacity == log->segment_size && has_surplus ? 0 : capacity;
}

bool sq_log_has_room_at_hand(const sq_log *log, uint64_t size)
{
    uint64_t tail = sq_log_tail(log);
    return size < LARGE_PAYLOADS && size <= log->limit - tail &&
           size <= sq_log_ring_room(log, tail);
}
