/* The moves that a strategy makes. It is trusted with nothing: whatever it asks for, every message
 * stays in exactly one stage, and a body is written before the last copy of it is released. */
#ifndef SQ_PAGER_H
#define SQ_PAGER_H

#include "paging/paging.h"

/* What a hook is given while it runs. */
typedef struct sq_visit {
    sq_pager pager; /* first, so that a hook's pointer to it leads here */
    sq_paging *paging;
    sq_paged *paged;
    sq_call *call;
    sq_status failure; /* of the first move that failed, described in `call` */
} sq_visit;

/* For a hook that runs under the lock, in a call that holds the queue. */
sq_visit sq_visit_begin(sq_paging *paging, sq_paged *paged, sq_call *call);

/* Takes what a hook returned, and dismisses the strategy from every lane if that is an error. */
void sq_visit_end(sq_paged *paged, const char *error);

#endif
