/* Builds frames in the ring. One larger than the ring streams through it.
 *
 * Checksums are taken from the ring's copy, so they match the stored bytes even if the caller's
 * buffer changes meanwhile. A frame exists once its last byte is in the ring. */
#include "base/crc32c.h"
#include "log/log.h"

enum {
    HEAD_FRAME_SIZE = SQ_FRAME_OVERHEAD + 1 + sizeof(sq_segment_head),
    COPY_CHUNK = 32 * 1024, /* checksummed while it is still in the first-level cache */
    LONG_COPY = 256 * 1024,
    CACHE_LINE = 64,
    PREFETCH_AHEAD =
        1024, /* the ring is larger than the nearer caches, and another core reads it */
};

static uint64_t ring_room(const sq_log *log, uint64_t position)
{
    return log->ring.size - (position - atomic_load_explicit(&log->written, memory_order_acquire));
}

static inline sq_frame_header header_for(const sq_log *log, uint64_t payloads_size,
                                         uint64_t contents_size)
{
    uint64_t position = sq_log_tail(log);
    uint64_t synced = atomic_load_explicit(&log->synced, memory_order_acquire);
    sq_frame_header header = {
        .epoch = log->epoch,
        .unsynced = (uint32_t)sq_min(position - synced, SQ_UNSYNCED_UNKNOWN),
        .payloads_size = (uint32_t)payloads_size,
        .contents_size = (uint32_t)contents_size,
    };
    header.check = sq_frame_check(log->salt, position, &header);
    return header;
}

/* Makes the frame that has been put in the ring part of the log. */
static inline sq_status finish(sq_log *log, const sq_draft *draft, uint64_t size,
                               const uint8_t *rows, sq_frame *frame, sq_call *call)
{
    uint64_t position = sq_log_tail(log);
    size_t table_size = draft->body_count * sizeof(sq_payload_row);
    sq_segment *segment = &log->segments.items[log->segments.count - 1];
    segment->size += size;
    segment->unsaved = true;
    atomic_store_explicit(&log->tail, position + size, memory_order_release);
    /* Field by field: a compiler builds nested structures on the stack, and stalls copying them. */
    frame->position = position;
    frame->end = position + size;
    frame->synced = 0;
    frame->next_payload = position + sizeof(sq_frame_header);
    frame->rows.at = rows;
    frame->rows.end = frame->records.at = rows + table_size;
    frame->records.end = rows + table_size + draft->records.size;
    frame->rows.failed = frame->records.failed = false;
    /* Part of the frame may have reached the file, so after a failure its fate is unknown. */
    return log->ring.mapped || sq_log_flush(log, call) == SQ_OK ? SQ_OK : SQ_FAILED;
}

/* ---- Any frame, a piece at a time ---- */

static sq_status make_ring_room(sq_log *log, uint64_t size, sq_call *call)
{
    return ring_room(log, log->cursor) >= size ? SQ_OK : sq_log_flush_for_room(log, size, call);
}

static sq_status put(sq_log *log, sq_bytes bytes, uint32_t *crc, sq_call *call)
{
    for (size_t done = 0; done < bytes.size;) {
        SQ_TRY(make_ring_room(log, 1, call));
        uint64_t most = sq_min(sq_min(bytes.size - done, COPY_CHUNK), ring_room(log, log->cursor));
        sq_bytes run = sq_ring_run(&log->ring, log->cursor, most);
        memcpy((void *)run.data, (const uint8_t *)bytes.data + done, run.size);
        if (crc)
            *crc = sq_crc32c(*crc, run.data, run.size);
        done += run.size;
        log->cursor += run.size;
    }
    return SQ_OK;
}

static sq_status put_payloads(sq_log *log, const sq_draft *draft, uint8_t *rows, sq_call *call)
{
    for (size_t i = 0; i < draft->body_count; i++) {
        sq_payload_row row = {.size = (uint32_t)(draft->bodies[i].size + draft->suffix.size)};
        SQ_TRY(put(log, draft->bodies[i], &row.checksum, call));
        SQ_TRY(put(log, draft->suffix, &row.checksum, call));
        if (draft->checksums)
            row.checksum = draft->checksums[i];
        memcpy(rows + i * sizeof row, &row, sizeof row);
    }
    return SQ_OK;
}

static sq_status put_frame(sq_log *log, const sq_draft *draft, const sq_frame_header *header,
                           uint8_t *rows, sq_call *call)
{
    sq_bytes contents = {log->contents.data, log->contents.size};
    SQ_TRY(put(log, (sq_bytes){header, sizeof *header}, NULL, call));
    SQ_TRY(put_payloads(log, draft, rows, call));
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
    sq_frame_header header = header_for(log, sizes->payloads_size, sizes->contents_size);
    log->cursor = sq_log_tail(log);
    sq_status status = put_frame(log, draft, &header, rows, call);
    if (status != SQ_OK) {
        sq_log_abandon_frame(log);
        return status;
    }
    return finish(log, draft, sq_frame_size(&header), rows, frame, call);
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

SQ_OUTLINED static sq_status append_in_pieces(sq_log *log, const sq_draft *draft, sq_frame *frame,
                                              sq_call *call)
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

/* ---- A small frame that has one unbroken place in the ring, as nearly all do ---- */

/* In words, which come straight from registers where the whole would pass through the stack. */
static inline void put_header(uint8_t *at, sq_frame_header header)
{
    uint64_t front = header.check | (uint64_t)header.epoch << 32;
    uint64_t middle = header.unsynced | (uint64_t)header.payloads_size << 32;
    memcpy(at, &front, sizeof front);
    memcpy(at + offsetof(sq_frame_header, unsynced), &middle, sizeof middle);
    memcpy(at + offsetof(sq_frame_header, contents_size), &header.contents_size, sizeof(uint32_t));
}

static inline sq_payload_row copy_payload(uint8_t *at, const sq_draft *draft)
{
    size_t body_size = draft->bodies[0].size, size = body_size + draft->suffix.size;
    if (body_size > 0)
        memcpy(at, draft->bodies[0].data, body_size);
    if (draft->suffix.size > 0)
        memcpy(at + body_size, draft->suffix.data, draft->suffix.size);
    return (sq_payload_row){(uint32_t)size, sq_crc32c(0, at, size)};
}

sq_status sq_log_append(sq_log *log, const sq_draft *draft, sq_frame *frame, sq_call *call)
{
    size_t count = draft->body_count;
    if (count > 1 || draft->checksums)
        return append_in_pieces(log, draft, frame, call);
    uint64_t position = sq_log_tail(log), payloads_size = sq_draft_payloads_size(draft);
    uint64_t contents_size = 1 + count * sizeof(sq_payload_row) + draft->records.size;
    uint64_t size = SQ_FRAME_OVERHEAD + payloads_size + contents_size;
    sq_bytes run = sq_ring_run(&log->ring, position, sq_min(COPY_CHUNK, ring_room(log, position)));
    if (size > run.size || size > log->limit - position)
        return append_in_pieces(log, draft, frame, call);

    sq_frame_header header = header_for(log, payloads_size, contents_size);
    uint8_t *start = (uint8_t *)run.data, *contents = start + sizeof header + payloads_size;
    for (uint64_t line = 0; line < sq_min(size, PREFETCH_AHEAD); line += CACHE_LINE)
        __builtin_prefetch(sq_ring_run(&log->ring, position + PREFETCH_AHEAD + line, 0).data, 1);
    put_header(start, header);
    contents[0] = (uint8_t)count;
    if (count == 1) {
        sq_payload_row row = copy_payload(start + sizeof header, draft);
        memcpy(contents + 1, &row, sizeof row);
    }
    memcpy(contents + contents_size - draft->records.size, draft->records.data,
           draft->records.size);
    uint32_t trailer = sq_crc32c(header.check, contents, contents_size);
    memcpy(contents + contents_size, &trailer, sizeof trailer);
    return finish(log, draft, size, contents + 1, frame, call);
}

uint64_t sq_log_growth(const sq_log *log, uint64_t size)
{
    if (size <= log->limit - sq_log_tail(log))
        return 0;
    uint64_t capacity = capacity_for(log, size);
    return capacity == log->segment_size && sq_spares_count(&log->spares) > 1 ? 0 : capacity;
}
