#include "log/append.h"

enum {
    LONG_COPY = 256 * 1024,
    LARGE_PAYLOADS = 512 * 1024,
    STAGED_FRAME = 2 * 1024 * 1024,
    STAGED_CONTENTS = 512 * 1024,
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
        const uint8_t *from = (const uint8_t *)bytes.data + done;
        sq_expect_more_after(run.data);
        if (crc)
            *crc = sq_crc32c_copy(*crc, (void *)run.data, from, run.size);
        else
            memcpy((void *)run.data, from, run.size);
        done += run.size;
        log->cursor += run.size;
    }
    return SQ_OK;
}

static bool skips_ring(const sq_log *log, uint64_t payloads_size)
{
    return payloads_size >= sq_min(LARGE_PAYLOADS, 2 * log->ring.size);
}

/* Moves the cursor past bytes that are in the segment already, or that `draft` puts there. */
static sq_status pass_ring(sq_log *log, uint64_t size, const sq_draft *draft, uint8_t *rows,
                           sq_call *call)
{
    SQ_TRY(sq_log_flush_for_room(log, log->ring.size, call));
    return sq_log_write_through(log, size, draft, rows, call);
}

/* How many bytes after the header do not go through the ring. */
static uint64_t size_past_ring(const sq_log *log, const sq_draft *draft, const sq_staged *staged)
{
    if (staged)
        return draft->payloads_size + staged->contents.size;
    return skips_ring(log, draft->payloads_size) ? draft->payloads_size : 0;
}

static sq_status put_frame(sq_log *log, const sq_draft *draft, const sq_staged *staged,
                           const sq_frame_header *header, uint64_t past_ring, sq_call *call)
{
    uint32_t trailer;
    SQ_TRY(put(log, (sq_bytes){header, sizeof *header}, NULL, call));
    if (staged) {
        SQ_TRY(pass_ring(log, past_ring, NULL, NULL, call));
        trailer = sq_staged_trailer(staged, draft, header->check);
    } else {
        sq_bytes contents = {log->contents.data, log->contents.size};
        uint8_t *rows = sq_draft_rows_in(draft, &log->contents);
        SQ_TRY(past_ring > 0 ? pass_ring(log, past_ring, draft, rows, call)
                             : sq_draft_copy_payloads(draft, put, log, rows, call));
        trailer = sq_crc32c(header->check, contents.data, contents.size);
        SQ_TRY(put(log, contents, NULL, call));
    }
    /* Old bytes in the ring could complete a partial trailer by chance, so make room first. */
    SQ_TRY(make_ring_room(log, sizeof trailer, call));
    return put(log, (sq_bytes){&trailer, sizeof trailer}, NULL, call);
}

static sq_status check_size(const sq_draft *draft, sq_call *call)
{
    if (draft->payloads_size > SQ_MAX_BATCH_BYTES ||
        sq_draft_contents_size(draft) > SQ_MAX_CONTENTS)
        return SQ_FAIL(call, SQ_INVALID, "one call can store at most 2 GiB: split the batch");
    return SQ_OK;
}

/* Unless it is staged, its contents have been laid out in the log's buffer. */
static sq_status write_frame(sq_log *log, const sq_draft *draft, sq_staged *staged, sq_frame *frame,
                             sq_call *call)
{
    uint64_t position = log->cursor = sq_log_tail(log);
    uint64_t past_ring = size_past_ring(log, draft, staged);
    sq_frame_header header =
        sq_log_header(log, position, draft->payloads_size, sq_draft_contents_size(draft));
    sq_status status = put_frame(log, draft, staged, &header, past_ring, call);
    if (status != SQ_OK) {
        sq_log_abandon_frame(log);
        return status;
    }
    sq_log_advance(log, log->cursor);
    if (past_ring > 0)
        log->ring_floor = position + sizeof header + past_ring;
    if (staged) {
        sq_buffer idle = log->contents;
        log->contents = staged->contents;
        staged->contents = idle;
    }
    const uint8_t *rows = sq_draft_rows_in(draft, &log->contents);
    size_t table_size = sq_draft_table_size(draft);
    *frame = (sq_frame){
        .position = position,
        .end = log->cursor,
        .records = sq_parse(rows + table_size, draft->opening.size + draft->records.size),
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
    sq_frame frame;
    /* All that can fail comes first: a segment must not be left without its head. */
    log->cursor = sq_log_tail(log);
    SQ_TRY(make_ring_room(log, SQ_HEAD_FRAME_SIZE, call));
    SQ_TRY(sq_draft_lay_out(&draft, &log->contents, call));
    SQ_TRY(sq_log_add_segment(log, head.capacity, may_take_reserve, staged ? &staged->file : NULL,
                              call));
    return write_frame(log, &draft, NULL, &frame, call);
}

static bool fits_in_segment(const sq_log *log, uint64_t size)
{
    return size <= log->limit - sq_log_tail(log);
}

static sq_status append_staged(sq_log *log, const sq_draft *draft, sq_staged *staged,
                               sq_frame *frame, sq_call *call)
{
    SQ_TRY(sq_staged_amend(staged, draft, call));
    SQ_TRY(start_segment(log, sq_draft_size(draft), false, staged, call));
    return write_frame(log, draft, staged, frame, call);
}

sq_status sq_log_append(sq_log *log, const sq_draft *draft, sq_staged *staged, sq_frame *frame,
                        sq_call *call)
{
    if (staged)
        return append_staged(log, draft, staged, frame, call);
    uint64_t size = sq_draft_size(draft);
    SQ_TRY(check_size(draft, call));
    if (size > LONG_COPY)
        sq_blocking(call);
    if (!fits_in_segment(log, size))
        SQ_TRY(start_segment(log, size, draft->may_take_reserve, NULL, call));
    SQ_TRY(sq_draft_lay_out(draft, &log->contents, call));
    return write_frame(log, draft, NULL, frame, call);
}

/* ---- What is done beforehand, without the owner's lock ---- */

bool sq_log_stages(const sq_log *log, const sq_draft *draft)
{
    uint64_t contents = sq_draft_table_size(draft) + draft->records.size;
    uint64_t size = draft->payloads_size + contents;
    return draft->may_be_staged &&
           (contents >= STAGED_CONTENTS ||
            (skips_ring(log, size) && size >= sq_min(STAGED_FRAME, 2 * log->segment_size)));
}

void sq_log_unstage(sq_log *log, sq_staged *staged, sq_call *call)
{
    uint64_t capacity = staged->capacity;
    bool paused = sq_file_is_open(&staged->file) && sq_pause(call);
    sq_staged_free(staged, call);
    sq_resume(call, paused);
    log->staged_bytes -= capacity;
}

static sq_status stage(sq_log *log, const sq_draft *draft, sq_staged **staged, sq_call *call)
{
    uint64_t number = log->stagings++, capacity = capacity_for(log, sq_draft_size(draft));
    SQ_TRY(check_size(draft, call));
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

static bool lacks_ring_room(const sq_log *log, const sq_draft *draft, const sq_staged *staged)
{
    if (size_past_ring(log, draft, staged) > 0)
        return unwritten_bytes(log) > LONG_COPY;
    return log->ring.size - unwritten_bytes(log) < sq_min(sq_draft_size(draft), log->ring.size / 2);
}

sq_status sq_log_prepare(sq_log *log, const sq_draft *draft, sq_staged **staged, sq_call *call)
{
    if (!sq_defers_io(call))
        return SQ_OK;
    if (!*staged && sq_log_stages(log, draft))
        return stage(log, draft, staged, call);
    uint64_t size = sq_draft_size(draft), tail = sq_log_tail(log);
    bool is_large = size > LONG_COPY / 2, starts_segment = *staged || !fits_in_segment(log, size);
    /* Starting a segment or passing the ring waits for any flush, so none had better be under way,
     * and the next had better be short. */
    bool flushes = lacks_ring_room(log, draft, *staged) ||
                   (starts_segment && is_large && unwritten_bytes(log) > LONG_COPY);
    bool waits = !flushes && (starts_segment || size_past_ring(log, draft, *staged) > 0) &&
                 sq_log_is_flushing(log);
    /* A large frame syncs early, so that a small one beside it does not have to. */
    bool syncs = starts_segment && !flushes && !waits &&
                 sq_log_segments_until_sync(log) <= (is_large ? 2U : 0U);
    /* A full disk has its own ways to find a segment, so one try at a spare is enough. */
    bool stocks = !*staged && log->failed_to_stock != call->task->serial &&
                  sq_log_growth(log, size) == log->segment_size;
    if (!syncs && !flushes && !waits && !stocks)
        return SQ_OK;
    bool paused = sq_pause(call);
    if (waits)
        sq_log_await_flush(log);
    sq_status status = syncs     ? sq_log_sync(log, tail, call)
                       : flushes ? sq_log_flush(log, call)
                                 : SQ_OK;
    bool failed = status == SQ_OK && stocks &&
                  sq_spares_stock(&log->spares, log->spares.kept + 1, call) != SQ_OK;
    sq_resume(call, paused);
    if (failed)
        log->failed_to_stock = call->task->serial;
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
    return sq_defers_io(call) && sq_log_stages(log, draft)
               ? growth_by(log, capacity_for(log, sq_draft_size(draft)))
               : sq_log_growth(log, sq_draft_size(draft));
}

bool sq_log_has_room_at_hand(const sq_log *log, uint64_t size)
{
    uint64_t tail = sq_log_tail(log);
    return size < LARGE_PAYLOADS && fits_in_segment(log, size) &&
           size <= sq_log_ring_room(log, tail);
}
