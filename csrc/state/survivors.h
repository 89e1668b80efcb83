/* Walks a sealed segment, and finds the payloads in it that some entry still needs. */
#ifndef SQ_SURVIVORS_H
#define SQ_SURVIVORS_H

#include "log/scanner.h"
#include "state/records.h"
#include "state/state.h"

typedef struct sq_survivors {
    sq_scanner scanner;
    uint64_t end;
    sq_frame frame;
    sq_record owner; /* what it would take to repack the next payload */
    uint64_t left;   /* payloads of the current record */
    bool addressed_in_place;
    sq_cursor cursor;
} sq_survivors;

/* The segment must be written out. Close the walk even after an error. */
sq_status sq_survivors_open(sq_survivors *walk, sq_state *state, const sq_segment *segment,
                            sq_call *call);
void sq_survivors_close(sq_survivors *walk);

static inline bool sq_survivors_done(const sq_survivors *walk)
{
    return walk->left == 0 && sq_parser_done(&walk->frame.records) && walk->frame.end >= walk->end;
}

/* Takes one step. If that passed a live payload, it sets `*found` and the record that would move
 * it, and claims the page that the move would change. */
sq_status sq_survivors_step(sq_survivors *walk, sq_state *state, bool *found, sq_extent *payload,
                            sq_record *record, sq_call *call);

#endif
