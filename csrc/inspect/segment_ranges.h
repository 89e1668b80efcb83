/* Lays the segments that the index lists, and the files that it cannot know of, along the log.
 *
 * The ranges are in order, and cover every position from 0 to SQ_MAX_POSITION once. Each lies in
 * at most one file. Their owner frees `items`. */
#ifndef SQ_INSPECT_SEGMENT_RANGES_H
#define SQ_INSPECT_SEGMENT_RANGES_H

#include "index/root.h"
#include "inspect/holes.h"
#include "log/segments.h"

typedef struct sq_segment_range {
    uint64_t start, end;
    bool listed; /* the index names a segment here */
    bool has_file;
} sq_segment_range;

typedef struct sq_segment_ranges {
    sq_segment_range *items;
    size_t count, capacity;
} sq_segment_ranges;

/* `ranges` starts empty. */
sq_status sq_lay_out_segments(sq_segment_ranges *ranges, sq_source *source, const sq_root *root,
                              sq_segments *listed, const sq_holes *holes);
const sq_segment_range *sq_segment_range_at(const sq_segment_ranges *ranges, uint64_t position);

#endif
