#include "log/append.h"

enum {
    LONG_COPY = 256 * 1024,
    LARGE_PAYLOADS = 512 * 1024,
    STAGED_PAYLOADS = 2 * 1024 * 1024,
};

static sq_status make_ring_room(sq_log *log, uint64_t size, sq_call *call)
{
    return sq_log_ring_room(log, log->cursor) >= size ? SQ_OK
                                                      : sq_log_flush_for_room(log, size, call);
}

static inline sq_status put(void *context, sq_bytes bytes, uint32_t *crc, sq_call *call)
{
    sq_log *log = context;
    for (size_t done = 0; done < bytes.size;) {
        SQ_TRY(make_ring_room(log, 1, call));
        uint64_t most =
            sq_min(sq_min(bytes.size - done, SQ_COPY_CHUNK), sq_log_ring_room(log, log->cursor));
        sq_bytes run = sq_ring_run(&log->ring, log->cursor, most);
        memcpy((void *)run.data, (const uint8_t *)bytes.data + done, run.size);
        if (crc)
            *crc = sq_crc32c(*crc, run.data, run.size);
        done += run.size;
        log->cursor += run.size;
    }
    return SQ_OK;
}

static bool skips_ring(const sq_log *log, uint64_t payloads_size)
{
    return payloads_size >= sq_min(LARGE_PAYLOADS, 2 * log->ring.size);
}

static sq_status put_payloads(sq_log *log, const sq_draft *draft, const sq_staged *staged,
                              const sq_frame_header *header, uint8_t *rows, sq_call *call)
{
    if (!skips_ring(log, header->payloads_size))
        return sq_draft_copy_payloads(draft, put, log, rows, call);
    if (staged)
        memcpy(rows, staged->rows, staged->count * sizeof *staged->rows);
    SQ_TRY(sq_log_flush_for_room(log, log->ring.size, call));
    return sq_log_write_through(log, draft, staged ? NULL : rows, call);
}

static sq_status put_frame(sq_log *log, const sq_draft *draft, const sq_staged *staged,
                           const sq_frame_header *header, uint8_t *rows, sq_call *call)
{
    sq_bytes contents = {log->contents.data, log->contents.size};
    SQ_TRY(put(log, (sq_bytes){header, sizeof *header}, NULL, call));
    SQ_TRY(put_payloads(log, draft, staged, header, rows, call));
    uint32_t trailer = sq_crc32c(header->check, contents.data, contents.size);
    SQ_TRY(put(log, contents, NULL, call));
    /* Old bytes in the ring could complete a partial trailer by chance, so make room first. */
    SQ_TRY(make_ring_room(log, sizeof trailer, call));
    return put(log, (sq_bytes){&trailer, sizeof trailer}, NULL, call);
}

static sq_status check_size(const sq_draft *draft, uint64_t payloads_size, sq_call *call)
{
    if (payloads_size > SQ_MAX_BATCH_BYTES ||
        SQ_MAX_VARINT + draft->body_count * sizeof(sq_payload_row) + draft->records.size >
            SQ_MAX_CONTENTS)
        return SQ_FAIL(call, SQ_INVALID, "one call can store at most 2 GiB: split the batch");
    return SQ_OK;
}

/* Lays out the contents, with the table of payloads still to be filled in at `*rows`. */
static sq_status plan_frame(sq_log *log, const sq_draft *draft, sq_frame_header *header,
                            uint8_t **rows, sq_call *call)
{
    sq_buffer *contents = &log->contents;
    size_t table_size = draft->body_count * sizeof(sq_payload_row);
    uint64_t payloads_size = sq_draft_payloads_size(draft);
    SQ_TRY(check_size(draft, payloads_size, call));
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

static sq_status write_frame(sq_log *log, const sq_draft *draft, const sq_staged *staged,
                             const sq_frame_header *sizes, uint8_t *rows, sq_frame *frame,
                             sq_call *call)
{
    uint64_t position = log->cursor = sq_log_tail(log);
    sq_frame_header header =
        sq_log_header(log, position, sizes->payloads_size, sizes->contents_size);
    sq_status status = put_frame(log, draft, staged, &header, rows, call);
    if (status != SQ_OK) {
        sq_log_abandon_frame(log);
        return status;
    }
    sq_log_advance(log, log->cursor);
    if (skips_ring(log, header.payloads_size))
        log->ring_floor = position + sizeof header + header.payloads_size;
    size_t table_size = draft->body_count * sizeof(sq_payload_row);
    *frame = (sq_frame){
        .position = position,
        .end = log->cursor,
        .records = sq_parse(rows + table_size, draft->records.size),
        .rows = sq_parse(rows, table_size),
        .next_payload = position + sizeof header,
    };
    return sq_log_outlive_kill(log, call);
}

static uint64_t capacity_for(const sq_log *log, uint64_t frame_size)
{
    return sq_max(log->segment_size, SQ_HEAD_FRAME_SIZE + frame_size);
}

static sq_status start_segment(sq_log *log, uint64_t frame_size, bool may_take_reserve,
                               sq_staged *staged, sq_call *call)
{
    sq_segment_head head = {
        .type = SQ_RECORD_SEGMENT,
        .version = SQ_FORMAT_VERSION,
        .magic = SQ_MAGIC,
        .store_id = log->store_id,
        .capacity = staged ? staged->capacity : capacity_for(log, frame_size),
    };
    sq_draft draft = {.records = {&head, sizeof head}};
    sq_frame_header header;
    sq_frame frame;
    uint8_t *rows;
    /* All that can fail comes first: a segment must not be left without its head. */
    log->cursor = sq_log_tail(log);
    SQ_TRY(make_ring_room(log, SQ_HEAD_FRAME_SIZE, call));
    SQ_TRY(plan_frame(log, &draft, &header, &rows, call));
    SQ_TRY(sq_log_add_segment(log, head.capacity, may_take_reserve, staged ? &staged->file : NULL,
                              call));
    return write_frame(log, &draft, NULL, &header, rows, &frame, call);
}

static bool fits_in_segment(const sq_log *log, uint64_t size)
{
    return size <= log->limit - sq_log_tail(log);
}

static sq_status append(sq_log *log, const sq_draft *draft, sq_staged *staged, sq_frame *frame,
                        sq_call *call)
{
    sq_frame_header header;
    uint8_t *rows;
    SQ_TRY(plan_frame(log, draft, &header, &rows, call));
    if (staged || !fits_in_segment(log, sq_frame_size(&header))) {
        SQ_TRY(start_segment(log, sq_frame_size(&header), draft->may_take_reserve, staged, call));
        SQ_TRY(plan_frame(log, draft, &header, &rows, call)); /* the head reused the buffer */
    }
    return write_frame(log, draft, staged, &header, rows, frame, call);
}

sq_status sq_log_append(sq_log *log, const sq_draft *draft, sq_staged **staged, sq_frame *frame,
                        sq_call *call)
{
    if (!staged || !*staged || !sq_staged_matches(*staged, draft))
        return append(log, draft, NULL, frame, call);
    sq_status status = append(log, draft, *staged, frame, call);
    sq_log_unstage(log, *staged, call);
    *staged = NULL;
    if (status == SQ_OK && sq_is_filled(log, sq_segments_last(&log->segments)))
        log->limit = sq_log_tail(log);
    return status;
}

/* ---- What is done beforehand, without the owner's lock ---- */

static bool is_to_be_staged(const sq_log *log, const sq_draft *draft)
{
    uint64_t size = sq_draft_payloads_size(draft);
    return !draft->may_take_reserve && skips_ring(log, size) &&
           size >= sq_min(STAGED_PAYLOADS, 2 * log->segment_size);
}

static uint64_t staged_capacity(const sq_log *log, const sq_draft *draft)
{
    return capacity_for(log, sq_draft_size(draft) + SQ_RECORDS_SLACK);
}

void sq_log_unstage(sq_log *log, sq_staged *staged, sq_call *call)
{
    log->staged_bytes -= staged ? staged->capacity : 0;
    sq_staged_free(staged, call);
}

static sq_status stage(sq_log *log, const sq_draft *draft, sq_staged **staged, sq_call *call)
{
    uint64_t number = log->stagings++, capacity = staged_capacity(log, draft);
    SQ_TRY(check_size(draft, sq_draft_payloads_size(draft), call));
    sq_log_unstage(log, *staged, call);
    *staged = NULL;
    log->staged_bytes += capacity;
    bool paused = sq_pause(call);
    sq_status status = sq_stage(&log->spares, number, draft, capacity, staged, call);
    sq_resume(call, paused);
    log->staged_bytes -= *staged ? 0 : capacity;
    return status == SQ_OK ? SQ_WOULD_BLOCK : status;
}

static uint64_t unwritten_bytes(const sq_log *log)
{
    return log->ring.size - sq_log_ring_room(log, sq_log_tail(log));
}

static bool lacks_ring_room(const sq_log *log, const sq_draft *draft)
{
    if (skips_ring(log, sq_draft_payloads_size(draft)))
        return unwritten_bytes(log) > LONG_COPY;
    return log->ring.size - unwritten_bytes(log) < sq_min(sq_draft_size(draft), log->ring.size / 2);
}

sq_status sq_log_prepare(sq_log *log, const sq_draft *draft, sq_staged **staged, sq_call *call)
{
    if (!sq_defers_io(call))
        return SQ_OK;
    bool stages = is_to_be_staged(log, draft);
    if (stages && !(*staged && sq_staged_matches(*staged, draft)))
        return stage(log, draft, staged, call);
    uint64_t size = sq_draft_size(draft), tail = sq_log_tail(log);
    bool is_large = size > LONG_COPY / 2, starts_segment = stages || !fits_in_segment(log, size);
    /* Starting a segment waits for any flush that is under way, so that had better be short. */
    bool flushes = lacks_ring_room(log, draft) ||
                   (starts_segment && is_large && unwritten_bytes(log) > LONG_COPY);
    /* A large frame syncs early, so that a small one beside it does not have to. */
    bool syncs =
        starts_segment && !flushes && sq_log_segments_until_sync(log) <= (is_large ? 2U : 0U);
    /* A full disk has its own ways to find a segment, so one try at a spare is enough. */
    bool stocks =
        !stages && call->task->retries == 0 && sq_log_growth(log, size) == log->segment_size;
    if (!syncs && !flushes && !stocks)
        return SQ_OK;
    bool paused = sq_pause(call);
    sq_status status = syncs     ? sq_log_sync(log, tail, call)
                       : flushes ? sq_log_flush(log, call)
                                 : SQ_OK;
    if (status == SQ_OK && stocks)
        (void)sq_spares_stock(&log->spares, log->spares.kept + 1, call);
    sq_resume(call, paused);
    return status == SQ_OK ? SQ_WOULD_BLOCK : status;
}

static uint64_t growth_by(const sq_log *log, uint64_t capacity)
{
    bool has_surplus = sq_spares_count(&log->spares) > log->spares.kept;
    return capacity == log->segment_size && has_surplus ? 0 : capacity;
}

uint64_t sq_log_growth(const sq_log *log, uint64_t size)
{
    return fits_in_segment(log, size) ? 0 : growth_by(log, capacity_for(log, size));
}

uint64_t sq_log_growth_for(const sq_log *log, const sq_draft *draft, const sq_call *call)
{
    return sq_defers_io(call) && is_to_be_staged(log, draft)
               ? growth_by(log, staged_capacity(log, draft))
               : sq_log_growth(log, sq_draft_size(draft));
}

bool sq_log_has_room_at_hand(const sq_log *log, uint64_t size)
{
    uint64_t tail = sq_log_tail(log);
    return size < LARGE_PAYLOADS && fits_in_segment(log, size) &&
           size <= sq_log_ring_room(log, tail);
}
