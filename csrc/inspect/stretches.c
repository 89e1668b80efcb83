/* Lays the segments that the index lists, and the files that it cannot know of, along the log. */
#include <stdlib.h>

#include "inspect/survey.h"

static sq_status add(sq_survey *survey, sq_stretch stretch)
{
    if (!sq_array_reserve((void *)&survey->stretches, &survey->stretch_capacity,
                          survey->stretch_count + 1, sizeof stretch))
        return SQ_FAIL_MEMORY(survey->call);
    survey->stretches[survey->stretch_count++] = stretch;
    return SQ_OK;
}

/* Any other file is a dead segment whose removal was cut short. */
static bool may_belong(sq_survey *survey, uint64_t start)
{
    const sq_segment *listed = sq_segments_find(&survey->segments, start);
    if (listed)
        return listed->start == start;
    if (start >= survey->root.position)
        return !survey->root.closed;
    return sq_in_hole(survey, sq_key_of(SQ_KIND_SEGMENT, 0, start));
}

static sq_status add_starts(sq_survey *survey, const sq_starts *files)
{
    SQ_TRY(add(survey, (sq_stretch){0}));
    for (size_t i = 0; i < files->count; i++)
        if (may_belong(survey, files->items[i]))
            SQ_TRY(add(survey, (sq_stretch){.start = files->items[i], .has_file = true}));
    for (size_t i = 0; i < survey->segments.count; i++) {
        const sq_segment *segment = &survey->segments.items[i];
        uint64_t end = segment->start + segment->size;
        SQ_TRY(add(survey, (sq_stretch){.start = segment->start, .listed = true}));
        if (end < survey->root.position) /* or else it may have grown since */
            SQ_TRY(add(survey, (sq_stretch){.start = end}));
    }
    return SQ_OK;
}

static int compare_starts(const void *left, const void *right)
{
    uint64_t a = ((const sq_stretch *)left)->start, b = ((const sq_stretch *)right)->start;
    return (a > b) - (a < b);
}

static void join_up(sq_survey *survey)
{
    sq_stretch *stretches = survey->stretches, *last = stretches;
    qsort(stretches, survey->stretch_count, sizeof *stretches, compare_starts);
    for (size_t i = 1; i < survey->stretch_count; i++) {
        if (stretches[i].start > last->start) {
            last->end = stretches[i].start;
            *++last = stretches[i];
        }
        last->listed |= stretches[i].listed;
        last->has_file |= stretches[i].has_file;
    }
    last->end = SQ_MAX_POSITION;
    survey->stretch_count = (size_t)(last - stretches) + 1;
}

sq_status sq_survey_map_log(sq_survey *survey)
{
    sq_starts files;
    sq_status status = sq_segments_on_disk(survey->source.disk, &files, survey->call);
    if (status == SQ_OK)
        status = add_starts(survey, &files);
    free(files.items);
    SQ_TRY(status);
    join_up(survey);
    return sq_survey_find_end(survey);
}

static int compare_position(const void *position, const void *stretch)
{
    uint64_t wanted = *(const uint64_t *)position;
    return (wanted >= ((const sq_stretch *)stretch)->end) -
           (wanted < ((const sq_stretch *)stretch)->start);
}

const sq_stretch *sq_stretch_at(const sq_survey *survey, uint64_t position)
{
    const sq_stretch *found = bsearch(&position, survey->stretches, survey->stretch_count,
                                      sizeof(sq_stretch), compare_position);
    return found ? found : &survey->stretches[survey->stretch_count - 1];
}
