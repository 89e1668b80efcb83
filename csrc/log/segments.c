#include "log/segments.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"

sq_name sq_segment_name(uint64_t start)
{
    sq_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 ".seg", start);
    return name;
}

bool sq_segment_parse_name(const char *name, uint64_t *start)
{
    *start = strtoull(name, NULL, 16);
    return *start < SQ_MAX_POSITION && strcmp(name, sq_segment_name(*start).text) == 0;
}

static void note_segment(void *context, const char *name)
{
    sq_starts *starts = context;
    uint64_t start;
    if (!sq_segment_parse_name(name, &start))
        return;
    if (sq_array_reserve((void *)&starts->items, &starts->capacity, starts->count + 1,
                         sizeof start))
        starts->items[starts->count++] = start;
    else
        starts->failed = true;
}

sq_status sq_segments_on_disk(sq_disk *disk, sq_starts *starts, sq_call *call)
{
    *starts = (sq_starts){0};
    SQ_TRY(sq_disk_list(disk, note_segment, starts, call));
    return starts->failed ? SQ_FAIL_MEMORY(call) : SQ_OK;
}

sq_status sq_segments_reserve(sq_segments *segments, sq_call *call)
{
    bool reserved = sq_array_reserve((void *)&segments->items, &segments->capacity,
                                     segments->count + 1, sizeof(sq_segment));
    return reserved ? SQ_OK : SQ_FAIL_MEMORY(call);
}

sq_segment *sq_segments_add(sq_segments *segments, sq_segment segment)
{
    SQ_ASSERT(segments->count < segments->capacity);
    segments->file_bytes += segment.capacity;
    segments->live_bytes += segment.live_bytes;
    segments->items[segments->count] = segment;
    return &segments->items[segments->count++];
}

void sq_segments_resize(sq_segments *segments, sq_segment *segment, uint64_t capacity)
{
    segments->file_bytes += capacity - segment->capacity;
    segment->capacity = capacity;
    segment->unsaved = true;
}

void sq_segments_drop(sq_segments *segments, const uint64_t *starts, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < segments->count; i++) {
        const sq_segment *segment = &segments->items[i];
        if (i - kept < count && segment->start == starts[i - kept])
            segments->file_bytes -= segment->capacity;
        else
            segments->items[kept++] = *segment;
    }
    segments->count = kept;
}

void sq_segments_free(sq_segments *segments)
{
    free(segments->items);
    *segments = (sq_segments){0};
}

sq_segment *sq_segments_search(sq_segments *segments, uint64_t position)
{
    size_t low = 0, high = segments->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        sq_segment *segment = &segments->items[middle];
        if (position < segment->start) {
            high = middle;
        } else if (position - segment->start >= segment->size) {
            low = middle + 1;
        } else {
            segments->recent = middle;
            return segment;
        }
    }
    return NULL;
}
