/* A queue's lanes: one for each priority that it has been sent. Lane 0 is always there, and a queue
 * that uses no other allocates nothing here. Nor does a wide one, which may have any number of
 * priorities: its plain lane counts them all, and the index alone keeps them in order. */
#ifndef SQ_LANES_H
#define SQ_LANES_H

#include "index/tree.h"

typedef struct sq_residents sq_residents;

typedef struct sq_lane sq_lane;
struct sq_lane {
    uint64_t ready;
    uint64_t durable; /* what will be ready after a reopen */
    uint64_t floor;   /* no ready entry has a lower id */
    uint64_t next_seq;
    sq_cursor tail, head, unacked;
    uintptr_t latest_tail, latest_head; /* where its end entries were, only ever to prefetch */
    sq_residents *residents;            /* NULL if all are on disk, as under v2 */
    sq_lane *higher;
    int32_t number; /* on a wide queue, no ready entry has a higher one, and `floor` is of this */
};

typedef struct sq_lane_table {
    uint64_t with_ready[4]; /* a bit for each lane */
    unsigned size;
    sq_lane *lanes[];
} sq_lane_table;

/* It points into itself, so it must not be copied. */
typedef struct sq_lanes {
    sq_lane plain;
    sq_lane *top; /* the highest with a ready entry, or else the plain one */
    sq_lane_table *table;
} sq_lanes;

/* NULL if it has not been opened. */
static inline sq_lane *sq_lane_find(sq_lanes *lanes, int32_t number)
{
    if (number == 0)
        return &lanes->plain;
    return lanes->table && (uint32_t)number < lanes->table->size ? lanes->table->lanes[number]
                                                                 : NULL;
}

/* For the lane of an entry. That is missing on a wide queue, or else only in a forged index, and
 * then counts go wrong. */
static inline sq_lane *sq_lane_at(sq_lanes *lanes, int32_t number)
{
    sq_lane *lane = lanes->table ? sq_lane_find(lanes, number) : NULL;
    return lane ? lane : &lanes->plain;
}

/* Adds one that is not there yet. */
SQ_OUTLINED sq_status sq_lanes_add(sq_lanes *lanes, uint8_t number, sq_lane **lane, sq_call *call);
void sq_lanes_free(sq_lanes *lanes);

/* Counts every lane as empty. */
void sq_lanes_clear(sq_lanes *lanes);

/* The highest lane below `limit` with a ready entry, and the lowest of all; or NULL. */
sq_lane *sq_lanes_below(sq_lanes *lanes, unsigned limit);
sq_lane *sq_lanes_bottom(sq_lanes *lanes);

/* Call when a lane has come to have ready entries, or to have none, if there is a table. */
SQ_OUTLINED void sq_lanes_rank(sq_lanes *lanes, sq_lane *lane);

static inline void sq_lane_gains(sq_lanes *lanes, sq_lane *lane, uint64_t id)
{
    if (lane->ready++ > 0) {
        lane->floor = sq_min(lane->floor, id);
        return;
    }
    lane->floor = id;
    if (lanes->table)
        sq_lanes_rank(lanes, lane);
}

static inline void sq_lane_loses(sq_lanes *lanes, sq_lane *lane, uint64_t id)
{
    lane->floor += lane->floor == id;
    if (--lane->ready == 0 && lanes->table)
        sq_lanes_rank(lanes, lane);
}

#endif
