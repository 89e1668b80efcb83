/* The stages of RabbitMQ's classic queue v1. From head to tail they are q4, q3, delta, q2, q1.
 * docs/paging.md states the rules, in the terms that are used here. Like any other strategy, it
 * reaches the engine only through its sq_pager. */
#ifndef SQ_V1_STATE_H
#define SQ_V1_STATE_H

#include "spillq.h"

enum {
    SQ_DELTA = SQ_STAGE_DISK,
    SQ_Q1 = SQ_STAGE_Q1,
    SQ_Q2 = SQ_STAGE_Q2,
    SQ_Q3 = SQ_STAGE_Q3,
    SQ_Q4 = SQ_STAGE_Q4,
};

typedef struct sq_v1 {
    sq_v1_settings settings;
    sq_pager *pager;
    uint64_t start; /* of delta */
    uint32_t ticks;
    /* A move has failed, or the engine has made one. Nothing else moves until that is mended. */
    bool disturbed;
    uint32_t mend_in; /* hooks to sit out before trying that again */
    bool reshaped;    /* the order of the stages is worth checking */
} sq_v1;

static inline uint64_t sq_v1_size(const sq_v1 *v1, unsigned stage)
{
    return v1->pager->view->stages[stage].messages;
}

static inline uint64_t sq_v1_edge(const sq_v1 *v1, uint64_t seq)
{
    return (seq / v1->settings.segment_entries + 1) * v1->settings.segment_entries;
}

static inline uint64_t sq_v1_least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* ---- v1_stages.c ---- */

/* Keeps delta's start right. */
sq_moved sq_v1_move(sq_v1 *v1, sq_move move);
sq_moved sq_v1_move_all(sq_v1 *v1, unsigned from, unsigned to);

/* False if the stage is empty, or cannot be read. */
bool sq_v1_oldest(sq_v1 *v1, unsigned stage, sq_message *message);
bool sq_v1_newest(sq_v1 *v1, unsigned stage, sq_message *message);

/* Returns whether the whole segment came in. */
bool sq_v1_page_in(sq_v1 *v1);

/* Does what the rules do when delta or q3 has become empty. */
void sq_v1_refill(sq_v1 *v1);

/* Puts disturbed stages back in order, by sending whatever is out of place to delta. */
void sq_v1_mend(sq_v1 *v1);

/* The first invariant that does not hold, or NULL. */
const char *sq_v1_check(sq_v1 *v1);

/* ---- v1_passes.c ---- */

void sq_v1_page_out(sq_v1 *v1);
void sq_v1_settle(sq_v1 *v1);
void sq_v1_shed(sq_v1 *v1, uint64_t bytes);

#endif
