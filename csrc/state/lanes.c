#include "state/lanes.h"

#include <stdlib.h>
#include <string.h>

static bool make_room_for(sq_lanes *lanes, uint8_t number)
{
    unsigned size = lanes->table ? lanes->table->size : 0;
    if (number < size)
        return true;
    sq_lane_table *table = realloc(lanes->table, sizeof *table + (number + 1U) * sizeof(sq_lane *));
    if (!table)
        return false;
    memset((void *)(table->lanes + size), 0, (number + 1U - size) * sizeof(sq_lane *));
    if (size == 0) {
        *table = (sq_lane_table){.with_ready = {lanes->plain.ready > 0}};
        table->lanes[0] = &lanes->plain;
    }
    table->size = number + 1U;
    lanes->table = table;
    return true;
}

sq_status sq_lanes_add(sq_lanes *lanes, uint8_t number, sq_lane **lane, sq_call *call)
{
    sq_lane *made = make_room_for(lanes, number) ? malloc(sizeof *made) : NULL;
    if (!made)
        return SQ_FAIL_MEMORY(call);
    sq_lane *lower = &lanes->plain;
    while (lower->higher && lower->higher->number < number)
        lower = lower->higher;
    *made = (sq_lane){.higher = lower->higher, .number = number};
    *lane = lanes->table->lanes[number] = lower->higher = made;
    return SQ_OK;
}

void sq_lanes_free(sq_lanes *lanes)
{
    for (sq_lane *lane = lanes->plain.higher, *next; lane; lane = next) {
        next = lane->higher;
        free(lane);
    }
    free(lanes->table);
}

void sq_lanes_clear(sq_lanes *lanes)
{
    if (lanes->table)
        memset(lanes->table->with_ready, 0, sizeof lanes->table->with_ready);
    lanes->top = &lanes->plain;
    for (sq_lane *lane = &lanes->plain; lane; lane = lane->higher)
        lane->ready = lane->durable = lane->floor = 0;
}

sq_lane *sq_lanes_below(sq_lanes *lanes, unsigned limit)
{
    const sq_lane_table *table = lanes->table;
    if (!table)
        return limit > 0 && lanes->plain.ready > 0 ? &lanes->plain : NULL;
    while (limit > 0) {
        unsigned last = limit - 1;
        uint64_t bits = table->with_ready[last / 64] << (63 - last % 64);
        if (bits)
            return table->lanes[last - (unsigned)__builtin_clzll(bits)];
        limit = last - last % 64;
    }
    return NULL;
}

sq_lane *sq_lanes_bottom(sq_lanes *lanes)
{
    const sq_lane_table *table = lanes->table;
    for (unsigned word = 0; table && word < 4; word++)
        if (table->with_ready[word])
            return table->lanes[64 * word + (unsigned)__builtin_ctzll(table->with_ready[word])];
    return lanes->plain.ready > 0 ? &lanes->plain : NULL;
}

void sq_lanes_rank(sq_lanes *lanes, sq_lane *lane)
{
    uint64_t *word = &lanes->table->with_ready[lane->number / 64];
    uint64_t bit = UINT64_C(1) << lane->number % 64;
    if (lane->ready > 0) {
        *word |= bit;
        lane->head = lane->unacked = lane->tail; /* most often that is where its one entry is */
        if (lane->number > lanes->top->number)
            lanes->top = lane;
        return;
    }
    *word &= ~bit;
    if (lane == lanes->top) {
        sq_lane *next = sq_lanes_below(lanes, (unsigned)lane->number);
        lanes->top = next ? next : &lanes->plain;
    }
}
