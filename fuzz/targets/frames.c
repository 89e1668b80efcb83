/* The log as it lies in segments and in the ring: every frame, before and after the checkpoint. */
#include "fuzz.h"
#include "log/frame.h"
#include "log/segments.h"

enum {
    MAX_CONTENTS = 128 /* longer ones are only a long table of payloads */
};

const bool target_has_fixed_layout = true;

static void splice_frame(void *context, const char *file, uint64_t offset,
                         const sq_frame_header *header, const uint8_t *frame)
{
    (void)frame;
    if (header->contents_size > MAX_CONTENTS)
        return;
    splice_span(context, file, offset, sizeof *header);
    splice_span(context, file, offset + sizeof *header + header->payloads_size,
                header->contents_size);
}

static void splice_ring(splice *s)
{
    const sq_buffer *file = specimen_file(s->source, SQ_RING_FILE);
    uint64_t size = file->size - SQ_RING_HEADER_SIZE;
    sq_ring_header header;
    memcpy(&header, file->data, sizeof header);
    splice_span(s, SQ_RING_FILE, 0, sizeof header);
    for (uint64_t at = header.written, run; size > 0 && at < s->source->log_end; at += run) {
        run = sq_min(s->source->log_end - at, size - at % size);
        splice_span(s, SQ_RING_FILE, SQ_RING_HEADER_SIZE + at % size, run);
    }
}

void target_splice(splice *s)
{
    uint64_t start;
    splice_ring(s);
    specimen_visit_frames(s->source, 0, splice_frame, s);
    for (size_t i = 0; i < s->source->file_count; i++)
        if (sq_segment_parse_name(s->source->files[i].name.text, &start))
            splice_length(s, s->source->files[i].name.text);
}
