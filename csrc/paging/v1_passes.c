/* Paging out: the passes that bring a v1 queue down to its target, or to the memory budget. */
#include "paging/v1_state.h"

enum {
    PASS_QUOTA = 8000,
    LEAST_SURPLUS = 4096,
    SHED_STEP = 256, /* messages */
};

typedef struct pass {
    uint64_t moved;
    bool cut_short;
} pass;

static uint64_t excess(uint64_t amount, uint64_t allowed)
{
    return amount > allowed ? amount - allowed : 0;
}

/* R */
static uint64_t ready_bodies(const sq_v1 *v1)
{
    uint64_t bodies = 0;
    for (unsigned stage = SQ_Q1; stage <= SQ_Q4; stage++)
        bodies += v1->pager->view->stages[stage].bodies;
    return bodies;
}

/* U */
static uint64_t held_bodies(const sq_v1 *v1)
{
    const sq_stage_size *held = &v1->pager->view->stages[SQ_STAGE_HELD];
    return held->bodies - held->embedded;
}

static sq_move from_q1(const sq_v1 *v1, uint64_t most)
{
    return (sq_move){.from = {SQ_Q1, .most = most},
                     .to = sq_v1_size(v1, SQ_DELTA) == 0 ? SQ_Q3 : SQ_Q2};
}

static sq_move from_q4(uint64_t most)
{
    return (sq_move){.from = {SQ_Q4, .newest_first = true, .most = most}, .to = SQ_Q3};
}

static sq_move from_held(const sq_v1 *v1, uint64_t most)
{
    return (sq_move){.from = {SQ_STAGE_HELD, .newest_first = true,
                              .most = sq_v1_least(most, held_bodies(v1)),
                              .min_size = v1->settings.embed_below},
                     .to = SQ_STAGE_DISK};
}

static sq_move from_q3(uint64_t most)
{
    return (sq_move){.from = {SQ_Q3, .newest_first = true, .most = most}, .to = SQ_DELTA};
}

static sq_move from_q2(uint64_t most)
{
    return (sq_move){.from = {SQ_Q2, .most = most}, .to = SQ_DELTA};
}

/* ---- To the target ---- */

static uint64_t move_while_over(sq_v1 *v1, sq_move move, uint64_t target)
{
    move.most_released = excess(ready_bodies(v1), target);
    return move.most_released > 0 ? sq_v1_move(v1, move).messages : 0;
}

static pass release_bodies(sq_v1 *v1, uint64_t target)
{
    const sq_rates *rates = &v1->pager->view->rates;
    uint64_t over = excess(ready_bodies(v1) + held_bodies(v1), target);
    uint64_t quota = sq_v1_least(over, PASS_QUOTA), left = quota;
    if (rates->fetched - rates->settled >
        rates->readied - rates->fetched - v1->pager->view->drop_rate)
        left -= sq_v1_move(v1, from_held(v1, left)).messages;
    left -= move_while_over(v1, from_q1(v1, left), target);
    left -= move_while_over(v1, from_q4(left), target);
    left -= sq_v1_move(v1, from_held(v1, left)).messages;
    return (pass){quota - left, over > PASS_QUOTA && left == 0};
}

static uint64_t allowed_positions(const sq_v1 *v1, uint64_t target)
{
    uint64_t segment = v1->settings.segment_entries, q3 = sq_v1_size(v1, SQ_Q3);
    if (target == 0)
        return sq_v1_least(q3, segment);
    uint64_t n = sq_v1_least(sq_v1_size(v1, SQ_Q2) + sq_v1_size(v1, SQ_DELTA) + q3, UINT32_MAX);
    uint64_t allowed = n - n * n / (n + target);
    return allowed > segment ? allowed : segment;
}

static pass release_positions(sq_v1 *v1, uint64_t target)
{
    uint64_t q3 = sq_v1_size(v1, SQ_Q3);
    uint64_t surplus = excess(sq_v1_size(v1, SQ_Q2) + q3, allowed_positions(v1, target));
    uint64_t quota = sq_v1_least(surplus, PASS_QUOTA);
    sq_message head;
    if (surplus < LEAST_SURPLUS || !sq_v1_oldest(v1, SQ_Q3, &head))
        return (pass){0};
    sq_move past_head_segment = from_q3(sq_v1_least(quota, q3 - 1));
    past_head_segment.from.first_seq = sq_v1_edge(v1, head.seq);
    uint64_t moved = sq_v1_move(v1, past_head_segment).messages;
    moved += sq_v1_move(v1, from_q2(quota - moved)).messages;
    return (pass){moved, surplus > PASS_QUOTA && moved > 0};
}

static pass run_lazy_pass(sq_v1 *v1, uint64_t target)
{
    uint64_t over = excess(ready_bodies(v1) + held_bodies(v1), target);
    uint64_t moved = sq_v1_move(v1, from_held(v1, over)).messages;
    moved += sq_v1_move(v1, from_q3(excess(sq_v1_size(v1, SQ_Q3), target))).messages;
    return (pass){moved, false};
}

static pass run_pass(sq_v1 *v1)
{
    uint64_t target = v1->pager->view->ram_target;
    if (target == SQ_UNLIMITED)
        return (pass){0};
    if (v1->settings.lazy)
        return run_lazy_pass(v1, target);
    pass a = release_bodies(v1, target), b = release_positions(v1, target);
    return (pass){a.moved + b.moved, a.cut_short || b.cut_short};
}

void sq_v1_page_out(sq_v1 *v1)
{
    while (run_pass(v1).cut_short)
        continue;
}

void sq_v1_settle(sq_v1 *v1)
{
    while (run_pass(v1).moved > 0)
        continue;
}

/* ---- To the budget: the same moves, with no quota, no minimum and no protected segment ---- */

static sq_moved first_to_move(sq_v1 *v1, const sq_move *moves, size_t count, uint64_t bytes)
{
    sq_moved moved = {0};
    for (size_t i = 0; i < count && moved.messages == 0; i++) {
        sq_move move = moves[i];
        move.most_freed = bytes;
        moved = sq_v1_move(v1, move);
    }
    return moved;
}

static sq_moved shed_bodies(sq_v1 *v1, uint64_t bytes)
{
    const sq_move moves[] = {from_q1(v1, SHED_STEP), from_q4(SHED_STEP), from_held(v1, SHED_STEP)};
    return first_to_move(v1, moves, sizeof moves / sizeof *moves, bytes);
}

/* The head of q3 stays, since the invariants need it. */
static sq_moved shed_positions(sq_v1 *v1, uint64_t bytes)
{
    const sq_move moves[] = {from_q2(SHED_STEP),
                             from_q3(sq_v1_least(SHED_STEP, excess(sq_v1_size(v1, SQ_Q3), 1)))};
    return first_to_move(v1, moves, sizeof moves / sizeof *moves, bytes);
}

static sq_moved shed_the_rest(sq_v1 *v1, uint64_t bytes)
{
    const sq_move moves[] = {
        {.from = {SQ_STAGE_HELD, .newest_first = true, .most = SHED_STEP}, .to = SQ_STAGE_DISK},
        {.from = {SQ_Q3, .most = v1->pager->view->stages[SQ_Q3].bodies},
         .to = SQ_Q3,
         .bodies = SQ_BODIES_NONE},
    };
    return first_to_move(v1, moves, sizeof moves / sizeof *moves, bytes);
}

void sq_v1_shed(sq_v1 *v1, uint64_t bytes)
{
    uint64_t many_positions = (uint64_t)v1->settings.segment_entries + LEAST_SURPLUS;
    while (bytes > 0) {
        sq_moved bodies = shed_bodies(v1, bytes), more = {0};
        bytes = excess(bytes, bodies.freed);
        if (bodies.released == 0 || sq_v1_size(v1, SQ_Q2) + sq_v1_size(v1, SQ_Q3) > many_positions)
            more = shed_positions(v1, bytes);
        if (bodies.messages + more.messages == 0)
            more = shed_the_rest(v1, bytes);
        if (bodies.messages + more.messages == 0)
            return;
        bytes = excess(bytes, more.freed);
    }
}
