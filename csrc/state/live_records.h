/* Walks a sealed segment, and finds the payloads in it that some entry still needs. */
#ifndef SQ_LIVE_RECORDS_H
#define SQ_LIVE_RECORDS_H

#include "log/scanner.h"
#include "state/records.h"
#include "state/state.h"

typedef struct sq_live_records {
    sq_scanner scanner;
    uint64_t end;
    sq_frame frame;
    sq_record owner; /* what it would take to move the next payload */
    uint64_t left;   /* payloads of the current record */
    bool addressed_in_place;
    bool is_among_runs; /* which it passes one at a time */
    sq_cursor cursor;
} sq_live_records;

/* The segment must be written out. Close the walk even after an error. */
sq_status sq_live_records_open(sq_live_records *walk, sq_state *state, const sq_segment *segment,
                               sq_call *call);
void sq_live_records_close(sq_live_records *walk);

static inline bool sq_live_records_done(const sq_live_records *walk)
{
    return walk->left == 0 && !walk->is_among_runs && sq_parser_done(&walk->frame.records) &&
           walk->frame.end >= walk->end;
}

/* Takes one step. If that passed a live payload, it sets `*found` and the record that would move
 * it, and claims the page that the move would change. After SQ_WOULD_BLOCK it has not moved on.
 * It may pause. */
sq_status sq_live_records_step(sq_live_records *walk, sq_state *state, bool *found,
                               sq_extent *payload, sq_record *record, sq_call *call);

#endif
