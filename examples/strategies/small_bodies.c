/* A paging strategy in C: keep small messages in RAM, and page large ones out at once.
 *
 *   cc -shared -fPIC -I"$(python -c 'import spillq; print(spillq.get_include())')" \
 *       small_bodies.c -o small_bodies.so
 *
 *   store.declare_queue("jobs", paging=spillq.paging.load("small_bodies.so"))
 */
#include <spillq_paging.h>

enum {
    LARGE = 1024
};

static const char *open_queue(const void *settings, sq_setup *setup)
{
    (void)settings;
    *setup = (sq_setup){.batch = 64, .keep_arrivals = true};
    return NULL;
}

/* A move that fails leaves its messages where they are, for the next batch. */
static const char *rebalance(void *state, sq_pager *pager, const sq_activity *activity)
{
    (void)state, (void)activity;
    for (uint32_t stage = SQ_STAGE_ARRIVED; stage <= SQ_STAGE_REQUEUED; stage++) {
        sq_choice all = {.stage = stage, .most = SQ_UNLIMITED}, large = all;
        large.min_size = LARGE;
        if (pager->move(pager, &(sq_move){.from = large, .to = SQ_STAGE_DISK}).outcome == SQ_MOVED)
            pager->move(pager, &(sq_move){.from = all, .to = SQ_STAGE_Q4, .bodies = SQ_BODIES_ALL});
    }
    return NULL;
}

const sq_strategy spillq_strategy = {
    .version = SQ_STRATEGY_VERSION,
    .open = open_queue,
    .rebalance = rebalance,
};
