/* The hooks of v1: where a published or requeued message goes, and when a pass runs. */
#include "paging/v1_state.h"

#include <stdlib.h>

enum {
    TICKS_TO_A_PASS = 1001
};

const sq_v1_settings sq_v1_defaults = {.segment_entries = 2048, .embed_below = 4096};

static const char *open_v1(const void *given, sq_setup *setup)
{
    const sq_v1_settings *settings = given ? given : &sq_v1_defaults;
    sq_v1 *v1 = calloc(1, sizeof *v1);
    if (!v1)
        return "out of memory";
    v1->settings = *settings;
    v1->settings.segment_entries += settings->segment_entries == 0;
    v1->disturbed = true; /* it has yet to see what is on disk */
    *setup = (sq_setup){v1, 1, settings->embed_below, .keep_arrivals = !settings->lazy};
    return NULL;
}

/* `count` must not pass the next pass. */
static void tick(sq_v1 *v1, uint64_t count)
{
    v1->ticks = (uint32_t)((v1->ticks + count) % TICKS_TO_A_PASS);
    if (v1->ticks == 0)
        sq_v1_page_out(v1);
}

/* A batch gives what the same messages would, published one by one. */
static void publish(sq_v1 *v1, uint64_t count)
{
    while (count > 0) {
        uint64_t step = sq_v1_least(count, TICKS_TO_A_PASS - v1->ticks);
        sq_v1_move(v1, (sq_move){.from = {SQ_STAGE_ARRIVED, .most = step},
                                 .to = sq_v1_size(v1, SQ_Q3) == 0 ? SQ_Q4 : SQ_Q1});
        tick(v1, step);
        count -= step;
    }
}

static sq_moved requeue_before(sq_v1 *v1, unsigned stage, uint64_t end_id, uint64_t end_seq)
{
    sq_choice choice = {SQ_STAGE_REQUEUED, .most = SQ_UNLIMITED, .end_id = end_id,
                        .end_seq = end_seq};
    return sq_v1_move(v1, (sq_move){.from = choice, .to = stage});
}

static void requeue_to_q4(sq_v1 *v1)
{
    sq_message head = {0}, left_out;
    sq_v1_oldest(v1, SQ_Q3, &head);
    /* Where the budget keeps a body on disk, q3 has to start from there. */
    if (requeue_before(v1, SQ_Q4, head.id, 0).outcome == SQ_MOVE_NO_ROOM &&
        sq_v1_oldest(v1, SQ_STAGE_REQUEUED, &left_out))
        sq_v1_move(v1, (sq_move){.from = {SQ_Q4, true, SQ_UNLIMITED, .first_id = left_out.id},
                                 .to = SQ_Q3});
}

/* The rule is "below delta's start". The bounds by id keep order even if a seq has wrapped. */
static void requeue_to_q3(sq_v1 *v1)
{
    sq_message newest, oldest;
    if (sq_v1_size(v1, SQ_DELTA) == 0)
        requeue_before(v1, SQ_Q3, 0, 0);
    if (sq_v1_size(v1, SQ_STAGE_REQUEUED) == 0)
        return;
    if (sq_v1_newest(v1, SQ_Q3, &newest))
        requeue_before(v1, SQ_Q3, newest.id, 0);
    if (v1->start > 0 && sq_v1_oldest(v1, SQ_DELTA, &oldest))
        requeue_before(v1, SQ_Q3, oldest.id, v1->start);
}

static void requeue_amid(sq_v1 *v1, unsigned stage)
{
    sq_message oldest;
    if (sq_v1_oldest(v1, stage, &oldest))
        sq_v1_move(
            v1, (sq_move){.from = {SQ_STAGE_REQUEUED, .most = SQ_UNLIMITED, .first_id = oldest.id},
                          .to = stage});
}

/* Only a message that was delayed can be newer than some in q1 or q2. Where the budget keeps its
 * body on disk, the older ones have to leave q1. */
static void requeue_to_tail(sq_v1 *v1)
{
    sq_message left_out;
    requeue_amid(v1, SQ_Q1);
    if (sq_v1_size(v1, SQ_Q1) > 0 && sq_v1_newest(v1, SQ_STAGE_REQUEUED, &left_out))
        sq_v1_move(v1, (sq_move){.from = {SQ_Q1, .most = SQ_UNLIMITED, .end_id = left_out.id},
                                 .to = sq_v1_size(v1, SQ_DELTA) == 0 ? SQ_Q3 : SQ_Q2});
    requeue_amid(v1, SQ_Q2);
}

static void requeue(sq_v1 *v1)
{
    requeue_to_tail(v1);
    if (!v1->settings.lazy)
        requeue_to_q4(v1);
    requeue_to_q3(v1);
    sq_v1_move_all(v1, SQ_STAGE_REQUEUED, SQ_DELTA);
    tick(v1, 1);
}

static sq_v1 *resume(void *state, sq_pager *pager, bool urgent)
{
    sq_v1 *v1 = state;
    v1->pager = pager;
    if (v1->disturbed && (urgent || v1->mend_in-- == 0))
        sq_v1_mend(v1);
    return v1;
}

static const char *rebalance(void *state, sq_pager *pager, const sq_activity *activity)
{
    ((sq_v1 *)state)->disturbed |= activity->evicted > 0;
    sq_v1 *v1 = resume(state, pager, false);
    if (v1->settings.lazy && activity->arrived >= sq_v1_size(v1, SQ_DELTA))
        v1->start = activity->first_seq;
    v1->reshaped |= activity->dropped > 0;
    sq_v1_refill(v1);
    if (activity->requeued > 0)
        requeue(v1);
    publish(v1, activity->arrived);
    if (activity->target_lowered)
        sq_v1_page_out(v1);
    return sq_v1_check(v1);
}

/* A batch pages in, all at once, what the same fetches would one by one. */
static const char *prefetch(void *state, sq_pager *pager, uint64_t count)
{
    sq_v1 *v1 = resume(state, pager, false);
    while (sq_v1_size(v1, SQ_Q4) + sq_v1_size(v1, SQ_Q3) < count && sq_v1_page_in(v1))
        continue;
    return sq_v1_check(v1);
}

static const char *shed(void *state, sq_pager *pager, uint64_t bytes)
{
    sq_v1 *v1 = resume(state, pager, true);
    sq_v1_shed(v1, bytes);
    return sq_v1_check(v1);
}

static const char *settle(void *state, sq_pager *pager)
{
    sq_v1 *v1 = resume(state, pager, true);
    sq_v1_settle(v1);
    return sq_v1_check(v1);
}

const sq_strategy sq_strategy_v1 = {
    .version = SQ_STRATEGY_VERSION,
    .open = open_v1,
    .close = free,
    .rebalance = rebalance,
    .prefetch = prefetch,
    .shed = shed,
    .settle = settle,
};
