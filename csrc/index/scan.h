/* Notices that the index is being read from low pages to high, as it is while a backlog drains, and
 * says which pages to ask for ahead of that. The kernel's own read-ahead loses the thread, since
 * the pages lie only roughly in order, and it would work on the reader's time. */
#ifndef SQ_SCAN_H
#define SQ_SCAN_H

#include "base/call.h"

enum {
    SQ_SCAN_NEAR = 64,   /* pages from the front that a read may be, and still be part of it */
    SQ_SCAN_PROOF = 128, /* reads, before anything is asked for */
    SQ_SCAN_STRAY = 8,   /* what a read elsewhere counts against that */
    SQ_SCAN_STEP = 128,  /* pages asked for at a time */
    SQ_SCAN_LEAD = 2048, /* the most pages asked for ahead of the front */
};

typedef struct sq_scan {
    uint64_t front, asked_to;
    unsigned reads;
} sq_scan;

typedef struct sq_page_range {
    uint64_t first, count;
} sq_page_range;

static inline void sq_scan_note(sq_scan *scan, uint64_t page)
{
    if (page + SQ_SCAN_NEAR >= scan->front && page <= scan->front + SQ_SCAN_NEAR) {
        scan->front = sq_max(scan->front, page);
        scan->reads += scan->reads < 2 * SQ_SCAN_PROOF;
    } else if (scan->reads >= SQ_SCAN_STRAY) {
        scan->reads -= SQ_SCAN_STRAY;
    } else {
        *scan = (sq_scan){.front = page};
    }
}

static inline bool sq_scan_wants_more(const sq_scan *scan)
{
    return scan->reads >= SQ_SCAN_PROOF &&
           scan->asked_to + SQ_SCAN_STEP <= scan->front + SQ_SCAN_LEAD;
}

static inline sq_page_range sq_scan_take(sq_scan *scan)
{
    sq_page_range range = {sq_max(scan->asked_to, scan->front), SQ_SCAN_STEP};
    scan->asked_to = range.first + range.count;
    return range;
}

#endif
