/* Walks the log frame by frame. Where it breaks off, it hunts for the next frame and goes on.
 *
 * Each byte of the walk belongs to one frame or one *gap*, and both are visited in order. A frame
 * and its scanner are valid only during the visit. */
#ifndef SQ_INSPECT_WALK_H
#define SQ_INSPECT_WALK_H

#include "inspect/log_map.h"
#include "state/records.h"

typedef enum sq_gap_cause {
    SQ_GAP_DAMAGE,
    SQ_GAP_RECLAIMED,
    SQ_GAP_UNKNOWN, /* one of those, but the index cannot say which */
} sq_gap_cause;

typedef struct sq_gap {
    uint64_t from, to, segment;
    sq_gap_cause cause;
    bool no_file, reaches_next; /* the latter: it runs to the end of its segment range */
    uint64_t first_id, last_id; /* as in a finding */
} sq_gap;

typedef struct sq_walk sq_walk;
struct sq_walk {
    sq_log_map *log;
    const char *stage;
    sq_status (*frame)(sq_walk *walk, sq_frame *frame);
    sq_status (*gap)(sq_walk *walk, sq_gap gap); /* optional */
    void *context;
    /* Set for `frame`: */
    sq_scanner *scanner;
    uint64_t segment;
    uint32_t epoch;
};

/* `from` is 0 or the start of a frame. */
sq_status sq_walk_log(sq_walk *walk, uint64_t from, uint64_t to);
sq_status sq_report_gap(const sq_log_map *log, const sq_gap *gap, sq_harm harm);

typedef struct sq_record_visitor {
    /* `frame` is a copy, at the targets or runs that follow the record. */
    sq_status (*visit)(void *context, const sq_record *record, sq_frame frame);
    void *context;
} sq_record_visitor;

/* It passes over gaps in silence. */
sq_status sq_walk_records(sq_log_map *log, const char *stage, uint64_t from, uint64_t to,
                          sq_record_visitor visitor);

#endif
