#include "erratic.h"

static const char *open_erratic(const void *settings, sq_setup *setup)
{
    (void)settings;
    *setup = (sq_setup){.batch = 2, .embed_below = 100, .keep_arrivals = true};
    return NULL;
}

/* The sizes of the stages are its seed, so that a run can be replayed. */
static const char *rebalance(void *state, sq_pager *pager, const sq_activity *activity)
{
    uint64_t bits = activity->first_seq + activity->fetched;
    (void)state;
    for (unsigned stage = 0; stage < SQ_STAGES; stage++) {
        bits = (bits + pager->view->stages[stage].bytes + 1) * UINT64_C(0x9e3779b97f4a7c15);
        sq_move move = {.from = {stage, (bits >> 63) != 0, .most = 1 + (bits >> 58 & 31)},
                        .to = bits >> 57 & 1 ? SQ_STAGE_DISK : bits >> 54 & 7,
                        .bodies = bits >> 52 & 3};
        pager->move(pager, &move);
    }
    return NULL;
}

const sq_strategy sim_erratic = {SQ_STRATEGY_VERSION, open_erratic, .rebalance = rebalance};
