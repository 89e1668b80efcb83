/* Giving a queue its strategy, steering it, and taking it away. The call holds the queue. */
#ifndef SQ_STRATEGY_H
#define SQ_STRATEGY_H

#include "paging/paging.h"

/* Without the lock. Free the result with sq_paged_free, unless a queue takes it. */
sq_status sq_strategy_open(const sq_strategy *strategy, const void *settings, sq_paged **opened,
                           sq_call *call);

/* Pages everything out, and goes on with `*successor`, which it takes; or with v2, for NULL. */
sq_status sq_replace_strategy(sq_paging *paging, sq_queue_state *queue, sq_paged **successor,
                              sq_call *call);

/* Adds a lane, with the queue's strategy. */
SQ_OUTLINED sq_status sq_open_lane(sq_paging *paging, sq_queue_state *queue, int32_t number,
                                   sq_call *call);

void sq_pin_ram_target(sq_paging *paging, sq_queue_state *queue, uint64_t target);

/* Runs the `settle` hook, or has it run. */
sq_status sq_page_out(sq_paging *paging, sq_queue_state *queue, sq_call *call);

/* Both leave the plug-ins due, to be closed. */
void sq_detach_strategy(sq_paging *paging, sq_queue_state *queue);
void sq_paging_close(sq_paging *paging);

#endif
