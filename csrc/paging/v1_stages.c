/* Moving between v1's stages, and keeping their invariants. */
#include "paging/v1_state.h"

enum {
    MEND_AGAIN_AFTER = 256 /* hooks */
};

sq_moved sq_v1_move(sq_v1 *v1, sq_move move)
{
    if (v1->disturbed || move.from.most == 0 || sq_v1_size(v1, move.from.stage) == 0)
        return (sq_moved){0};
    bool delta_was_empty = sq_v1_size(v1, SQ_DELTA) == 0;
    if (move.to == SQ_Q1 || move.to == SQ_Q4)
        move.bodies = SQ_BODIES_ALL;
    sq_moved moved = v1->pager->move(v1->pager, &move);
    v1->disturbed = moved.outcome > SQ_MOVE_NO_ROOM;
    v1->reshaped |= move.from.stage != SQ_STAGE_ARRIVED;
    if (move.to == SQ_DELTA && move.from.stage != SQ_STAGE_HELD && moved.messages > 0 &&
        (delta_was_empty || moved.lowest_seq < v1->start))
        v1->start = moved.lowest_seq;
    return moved;
}

sq_moved sq_v1_move_all(sq_v1 *v1, unsigned from, unsigned to)
{
    return sq_v1_move(v1, (sq_move){.from = {from, .most = SQ_UNLIMITED}, .to = to});
}

static bool look_at_end(sq_v1 *v1, unsigned stage, bool newest, sq_message *message)
{
    if (sq_v1_size(v1, stage) == 0)
        return false;
    bool found = v1->pager->list(v1->pager, &(sq_choice){stage, newest, .most = 1}, message) == 1;
    v1->disturbed |= !found;
    return found;
}

bool sq_v1_oldest(sq_v1 *v1, unsigned stage, sq_message *message)
{
    return look_at_end(v1, stage, false, message);
}

bool sq_v1_newest(sq_v1 *v1, unsigned stage, sq_message *message)
{
    return look_at_end(v1, stage, true, message);
}

bool sq_v1_page_in(sq_v1 *v1)
{
    sq_message oldest;
    if (!sq_v1_oldest(v1, SQ_DELTA, &oldest))
        return false;
    uint64_t edge = sq_v1_edge(v1, oldest.seq); /* which steps over the segments that are empty */
    sq_moved moved = sq_v1_move(
        v1, (sq_move){.from = {SQ_DELTA, .most = SQ_UNLIMITED, .end_seq = edge}, .to = SQ_Q3});
    if (moved.messages == 0)
        return false;
    v1->start = moved.outcome == SQ_MOVED ? edge : moved.highest_seq + 1;
    if (sq_v1_size(v1, SQ_DELTA) == 0)
        sq_v1_move_all(v1, SQ_Q2, SQ_Q3);
    return moved.outcome == SQ_MOVED;
}

void sq_v1_refill(sq_v1 *v1)
{
    if (v1->settings.lazy)
        return;
    if (sq_v1_size(v1, SQ_DELTA) == 0)
        sq_v1_move_all(v1, SQ_Q2, SQ_Q3);
    if (sq_v1_size(v1, SQ_Q3) > 0)
        return;
    if (sq_v1_size(v1, SQ_DELTA) > 0)
        sq_v1_page_in(v1);
    else
        sq_v1_move_all(v1, SQ_Q1, SQ_Q4);
}

void sq_v1_mend(sq_v1 *v1)
{
    static const unsigned tail[] = {SQ_STAGE_REQUEUED, SQ_Q2, SQ_Q1, SQ_STAGE_ARRIVED};
    sq_message oldest;
    v1->disturbed = false;
    for (size_t i = 0; i < sizeof tail / sizeof *tail; i++)
        sq_v1_move_all(v1, tail[i], SQ_DELTA);
    if (sq_v1_oldest(v1, SQ_DELTA, &oldest)) {
        v1->start = oldest.seq;
        for (unsigned stage = SQ_Q3; stage <= SQ_Q4; stage++)
            sq_v1_move(v1, (sq_move){.from = {stage, .most = SQ_UNLIMITED, .first_id = oldest.id},
                                     .to = SQ_DELTA});
    }
    sq_v1_refill(v1);
    v1->reshaped = true;
    v1->mend_in = v1->disturbed ? MEND_AGAIN_AFTER : 0;
}

static bool is_in_order(sq_v1 *v1)
{
    static const unsigned head_to_tail[] = {SQ_Q4, SQ_Q3, SQ_DELTA, SQ_Q2, SQ_Q1};
    sq_message last = {0}, first;
    for (size_t i = 0; i < sizeof head_to_tail / sizeof *head_to_tail; i++) {
        if (!sq_v1_oldest(v1, head_to_tail[i], &first))
            continue;
        if (first.id <= last.id)
            return false;
        if (head_to_tail[i] == SQ_DELTA || !sq_v1_newest(v1, head_to_tail[i], &last))
            last = first;
    }
    return true;
}

const char *sq_v1_check(sq_v1 *v1)
{
    const sq_stage_size *stages = v1->pager->view->stages;
    bool reshaped = v1->reshaped, lazy = v1->settings.lazy;
    v1->reshaped = false;
    if (v1->disturbed)
        return NULL;
    if (stages[SQ_STAGE_ARRIVED].messages + stages[SQ_STAGE_REQUEUED].messages > 0)
        return "v1 has left a message outside its stages";
    if (lazy && stages[SQ_Q1].messages + stages[SQ_Q2].messages + stages[SQ_Q4].messages > 0)
        return "a lazy queue has messages in q1, q2 or q4";
    if (!lazy && stages[SQ_Q3].messages == 0 &&
        stages[SQ_DELTA].messages + stages[SQ_Q1].messages > 0)
        return "q3 is empty, with messages behind it";
    if (stages[SQ_DELTA].messages == 0 && stages[SQ_Q2].messages > 0)
        return "q2 has messages, and delta has none";
    if (stages[SQ_Q2].bodies + stages[SQ_Q3].bodies !=
        stages[SQ_Q2].embedded + stages[SQ_Q3].embedded)
        return "q2 or q3 holds a body that is not embedded";
    return !reshaped || is_in_order(v1) ? NULL : "v1's stages are out of order";
}
