/* The table of the log's segments, and how much of each is still wanted. */
#ifndef SQ_SEGMENTS_H
#define SQ_SEGMENTS_H

#include "base/format.h"
#include "os/file.h"

typedef struct sq_segment {
    uint64_t start;
    uint64_t size;     /* of its frames; the next segment starts where they end */
    uint64_t capacity; /* of its file */
    uint64_t live_payloads, live_bytes;
    uint32_t readers; /* calls and body readers that keep it, even if it is dead */
    bool unsaved;     /* the index has older figures */
    bool compacted;   /* compacting it again would gain nothing */
} sq_segment;

/* In order of position. */
typedef struct sq_segments {
    sq_segment *items;
    size_t count, capacity;
    size_t recent;
    uint64_t file_bytes, live_bytes;
} sq_segments;

SQ_OUTLINED sq_name sq_segment_name(uint64_t start);
bool sq_segment_parse_name(const char *name, uint64_t *start);

/* The starts of the segment files on the disk, in no order. The caller frees the buffer. */
typedef struct sq_starts {
    uint64_t *items;
    size_t count, capacity;
    bool failed;
} sq_starts;

sq_status sq_segments_on_disk(sq_disk *disk, sq_starts *starts, sq_call *call);

/* Makes sure that the next `add` has room. */
sq_status sq_segments_reserve(sq_segments *segments, sq_call *call);
sq_segment *sq_segments_add(sq_segments *segments, sq_segment segment);
void sq_segments_resize(sq_segments *segments, sq_segment *segment, uint64_t capacity);

/* Removes dead segments, given by their starts in order. */
void sq_segments_drop(sq_segments *segments, const uint64_t *starts, size_t count);
void sq_segments_free(sq_segments *segments);

SQ_OUTLINED sq_segment *sq_segments_search(sq_segments *segments, uint64_t position);

/* NULL if no segment holds `position`. Valid until the table next gains or loses one. */
SQ_INLINE sq_segment *sq_segments_find(sq_segments *segments, uint64_t position)
{
    if (segments->recent < segments->count) {
        sq_segment *segment = &segments->items[segments->recent];
        if (position - segment->start < segment->size)
            return segment;
    }
    return sq_segments_search(segments, position);
}

/* Of one that takes no more frames. */
static inline bool sq_is_worth_trimming(const sq_segment *segment)
{
    return segment->capacity - segment->size > segment->capacity / 8;
}

static inline sq_segment *sq_segments_last(const sq_segments *segments)
{
    return segments->count > 0 ? &segments->items[segments->count - 1] : NULL;
}

#endif
