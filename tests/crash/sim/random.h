/* Seeded choices, so that a seed replays a run exactly. */
#ifndef SIM_RANDOM_H
#define SIM_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

/* SplitMix64. */
static inline uint64_t sim_random(uint64_t *state)
{
    uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

static inline uint64_t sim_below(uint64_t *state, uint64_t bound)
{
    return sim_random(state) % bound;
}

/* Odds of 0 mean never. */
static inline bool sim_one_in(uint64_t *state, uint64_t odds)
{
    return odds > 0 && sim_below(state, odds) == 0;
}

#endif
