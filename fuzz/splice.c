#include "fuzz.h"

void splice_span(splice *s, const char *name, uint64_t offset, size_t size)
{
    if (s->seed) {
        const sq_buffer *file = specimen_file(s->source, name);
        SQ_ASSERT(offset + size <= file->size);
        sq_put_bytes(s->seed, file->data + offset, size);
        return;
    }
    const uint8_t *bytes = sq_get_bytes(&s->input, size);
    if (!s->input.failed)
        disk_put(s->disk, name, offset, bytes, size);
}

void splice_length(splice *s, const char *name)
{
    uint32_t length = (uint32_t)specimen_file(s->source, name)->size;
    if (s->seed) {
        sq_put_bytes(s->seed, &length, sizeof length);
        return;
    }
    const uint8_t *bytes = sq_get_bytes(&s->input, sizeof length);
    if (s->input.failed)
        return;
    memcpy(&length, bytes, sizeof length);
    disk_cut(s->disk, name, length);
}
