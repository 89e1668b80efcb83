/* RabbitMQ's RAM-duration controller, which sets each queue's target. docs/paging.md has the rules.
 *
 * A queue reports how many seconds of its traffic it holds in RAM. One monitor turns the reports
 * and the share of the budget in use into the duration that every queue should hold. */
#ifndef SQ_CONTROLLER_H
#define SQ_CONTROLLER_H

#include "paging/paging.h"

static inline int64_t sq_control_time(const sq_paging *paging)
{
    return paging->clock->manual ? sq_clock_now(paging->clock) : sq_steady_time();
}

void sq_control_begin(sq_paging *paging, sq_paged *paged);
void sq_control_count(const sq_paging *paging, sq_paged *paged, const sq_activity *activity);
void sq_set_ram_target(sq_paging *paging, sq_paged *paged, uint64_t target);

/* Makes the reports that are due, and runs the monitor if that is. */
void sq_control(sq_paging *paging, sq_call *call);

#endif
