/* Enforcing the memory budget: the queues that hold the most are made to shed, whatever their
 * strategies or targets say. A queue that a paused call holds is passed over. All of it may pause.
 */
#ifndef SQ_SHEDDING_H
#define SQ_SHEDDING_H

#include "paging/paging.h"

/* Sheds until `bytes` more fit, and says whether they do. */
bool sq_budget_make_room(sq_paging *paging, uint64_t bytes, sq_call *call);
void sq_budget_enforce(sq_paging *paging, sq_call *call);

/* Sends the lane's newest messages to the disk until `bytes` are freed, or none are left. */
sq_status sq_evict(sq_paging *paging, sq_paged *paged, uint64_t bytes, sq_call *call);

#endif
