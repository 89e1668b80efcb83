#include "log/draft.h"

enum {
    BUFFER_SIZE = 256 * 1024,
    SYNC_STRIDE = 512 * 1024,
};

typedef struct writer {
    sq_buffer *buffer;
    const sq_file *file;
    uint64_t offset;
    bool sync_follows;
} writer;

/* The disk starts on each whole stride, which is not written to again, while the rest is copied. */
static sq_status flush(writer *w, sq_call *call)
{
    uint64_t from = w->offset / SYNC_STRIDE * SYNC_STRIDE;
    SQ_TRY(sq_file_write(w->file, w->buffer->data, w->buffer->size, w->offset, call));
    w->offset += w->buffer->size;
    w->buffer->size = 0;
    uint64_t to = w->offset / SYNC_STRIDE * SYNC_STRIDE;
    if (w->sync_follows && from < to)
        sq_file_start_sync(w->file, from, to - from, call);
    return SQ_OK;
}

static sq_status put(void *context, sq_bytes bytes, uint32_t *crc, sq_call *call)
{
    writer *w = context;
    sq_buffer *buffer = w->buffer;
    for (size_t done = 0, size; done < bytes.size; done += size) {
        size = sq_min(sq_min(bytes.size - done, SQ_COPY_CHUNK), BUFFER_SIZE - buffer->size);
        *crc =
            sq_crc32c_copy(*crc, sq_buffer_end(buffer), (const uint8_t *)bytes.data + done, size);
        buffer->size += size;
        if (buffer->size == BUFFER_SIZE)
            SQ_TRY(flush(w, call));
    }
    return SQ_OK;
}

sq_status sq_draft_write_payloads(const sq_draft *draft, sq_buffer *buffer, const sq_file *file,
                                  uint64_t offset, void *rows, sq_call *call)
{
    writer w = {buffer, file, offset, draft->sync_follows};
    sq_buffer_reset(buffer);
    if (!sq_buffer_reserve(buffer, BUFFER_SIZE))
        return SQ_FAIL_MEMORY(call);
    SQ_TRY(sq_draft_copy_payloads(draft, put, &w, rows, call));
    return flush(&w, call);
}
