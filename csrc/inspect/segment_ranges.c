#include "inspect/segment_ranges.h"

#include <stdlib.h>

typedef struct layout {
    sq_segment_ranges *ranges;
    sq_segments *listed;
    const sq_root *root;
    const sq_holes *holes;
    sq_call *call;
} layout;

static sq_status add(const layout *l, sq_segment_range range)
{
    sq_segment_ranges *ranges = l->ranges;
    if (!sq_array_reserve((void *)&ranges->items, &ranges->capacity, ranges->count + 1,
                          sizeof range))
        return SQ_FAIL_MEMORY(l->call);
    ranges->items[ranges->count++] = range;
    return SQ_OK;
}

/* Any other file is a dead segment whose removal was cut short. */
static bool may_belong(const layout *l, uint64_t start)
{
    const sq_segment *listed = sq_segments_find(l->listed, start);
    if (listed)
        return listed->start == start;
    if (start >= l->root->position)
        return !l->root->closed;
    return sq_in_hole(l->holes, sq_key_of(SQ_KIND_SEGMENT, 0, start));
}

static sq_status add_starts(const layout *l, const sq_starts *files)
{
    SQ_TRY(add(l, (sq_segment_range){0}));
    for (size_t i = 0; i < files->count; i++)
        if (may_belong(l, files->items[i]))
            SQ_TRY(add(l, (sq_segment_range){.start = files->items[i], .has_file = true}));
    for (size_t i = 0; i < l->listed->count; i++) {
        const sq_segment *segment = &l->listed->items[i];
        uint64_t end = segment->start + segment->size;
        SQ_TRY(add(l, (sq_segment_range){.start = segment->start, .listed = true}));
        if (end < l->root->position) /* or else it may have grown since */
            SQ_TRY(add(l, (sq_segment_range){.start = end}));
    }
    return SQ_OK;
}

static int compare_starts(const void *left, const void *right)
{
    uint64_t a = ((const sq_segment_range *)left)->start,
             b = ((const sq_segment_range *)right)->start;
    return (a > b) - (a < b);
}

static void join_up(sq_segment_ranges *ranges)
{
    sq_segment_range *items = ranges->items, *last = items;
    qsort(items, ranges->count, sizeof *items, compare_starts);
    for (size_t i = 1; i < ranges->count; i++) {
        if (items[i].start > last->start) {
            last->end = items[i].start;
            *++last = items[i];
        }
        last->listed |= items[i].listed;
        last->has_file |= items[i].has_file;
    }
    last->end = SQ_MAX_POSITION;
    ranges->count = (size_t)(last - items) + 1;
}

sq_status sq_lay_out_segments(sq_segment_ranges *ranges, sq_source *source, const sq_root *root,
                              sq_segments *listed, const sq_holes *holes)
{
    const layout l = {ranges, listed, root, holes, source->call};
    sq_starts files;
    sq_status status = sq_segments_on_disk(source->disk, &files, source->call);
    if (status == SQ_OK)
        status = add_starts(&l, &files);
    free(files.items);
    SQ_TRY(status);
    join_up(ranges);
    return SQ_OK;
}

static int compare_position(const void *position, const void *range)
{
    uint64_t wanted = *(const uint64_t *)position;
    return (wanted >= ((const sq_segment_range *)range)->end) -
           (wanted < ((const sq_segment_range *)range)->start);
}

const sq_segment_range *sq_segment_range_at(const sq_segment_ranges *ranges, uint64_t position)
{
    const sq_segment_range *found = bsearch(&position, ranges->items, ranges->count,
                                            sizeof(sq_segment_range), compare_position);
    return found ? found : &ranges->items[ranges->count - 1];
}
