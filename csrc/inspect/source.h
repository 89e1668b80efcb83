/* The directory under inspection, and the way to tell the inspector about it.
 *
 * The source owns an overlay of the directory, so nothing done through `disk` changes the store.
 * It borrows the inspector and the call. Every finding goes through sq_report. */
#ifndef SQ_INSPECT_SOURCE_H
#define SQ_INSPECT_SOURCE_H

#include "base/format.h"
#include "os/file.h"
#include "spillq_inspect.h"

typedef struct sq_source {
    const sq_inspector *inspector;
    sq_disk *disk; /* an overlay */
    sq_store_facts facts;
    unsigned steps;
    bool unfit; /* some finding was of harm to more than dead bytes or bodies */
    sq_call *call;
} sq_source;

/* Fills in the facts that the names and sizes of the files give. Close it even after an error. */
sq_status sq_source_open(sq_source *source, const sq_inspector *inspector, sq_call *call);
void sq_source_close(sq_source *source);

/* Takes what the root says into its facts. One that was not found is all zeros. */
void sq_source_note_root(sq_source *source, const sq_root *root);

/* A missing root is damage. */
sq_status sq_source_read_root(sq_source *source, sq_root *root);

/* 0 for a missing file. */
sq_status sq_source_file_size(sq_source *source, const char *name, uint64_t *size);

#define SQ_TELL(source, callback, ...)                                                             \
    (!(source)->inspector->callback ||                                                             \
             (source)->inspector->callback((source)->inspector->context, __VA_ARGS__)              \
         ? SQ_OK                                                                                   \
         : SQ_FAIL((source)->call, SQ_CLOSED, "the inspection was stopped"))

/* Cheap enough to call for each item: only some calls reach the inspector. */
static inline sq_status sq_source_progress(sq_source *source, const char *stage, uint64_t done,
                                           uint64_t total)
{
    return source->steps++ % 64 == 0 ? SQ_TELL(source, progress, stage, done, total) : SQ_OK;
}

/* From an entry's mark and what goes with it. Values out of range become the nearest in meaning. */
static inline void sq_set_standing(sq_placement *placement, uint8_t mark, uint32_t reason,
                                   int64_t due)
{
    if (mark == SQ_MARK_DELAYED)
        placement->due = due < 1 ? 1 : due < 2 * SQ_MAX_TIME ? due : 2 * SQ_MAX_TIME;
    if (mark == SQ_MARK_DYING)
        placement->reason =
            reason - 1 < SQ_REMOVALS - 1 ? (sq_removal)reason : SQ_REMOVED_BY_REJECT;
}

/* Fills in `finding.what`, and reports it. */
sq_status sq_report(sq_source *source, sq_finding finding, const char *format, ...) SQ_PRINTF(3);

/* Reports the damage that the call describes. */
sq_status sq_report_call(sq_source *source, sq_finding finding);

static inline sq_finding sq_miscount(uint64_t queue)
{
    return (sq_finding){.harm = SQ_HARM_STRUCTURE, .file = SQ_INDEX_FILE, .queue = queue};
}

/* Reports an item of the index that passes its checksum but cannot be true. */
sq_status sq_report_nonsense(sq_source *source, const char *what);

#endif
