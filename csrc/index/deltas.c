#include "index/deltas.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "index/difference.h"

/* A delta's number counts units from 1. Its first byte says which size it has, and its steps
 * follow. A free place starts with the number of the next of its size. */
enum {
    UNIT = 32,
    UNITS_PER_BLOCK = SQ_CELL_SPACE / UNIT,
    LARGEST = UNIT << (SQ_DELTA_SIZES - 1),
    MOST_BLOCKS = UINT32_MAX / UNITS_PER_BLOCK - 1,
};

const sq_page *sq_base_add(sq_deltas *deltas, sq_base base, const sq_page *page)
{
    unsigned place = deltas->oldest_base;
    if (!deltas->base_pages)
        deltas->base_pages = malloc(SQ_BASES * sizeof *page);
    if (!deltas->base_pages)
        return NULL;
    deltas->oldest_base = (place + 1) % SQ_BASES;
    deltas->bases[place] = base;
    return memcpy(&deltas->base_pages[place], page, sizeof *page);
}

sq_base *sq_base_of(sq_deltas *deltas, const sq_node *leaf)
{
    for (sq_base *base = deltas->bases; base < deltas->bases + SQ_BASES; base++)
        if (base->leaf == leaf)
            return base;
    return NULL;
}

static uint8_t *bytes_of(const sq_deltas *deltas, uint32_t delta)
{
    size_t unit = delta - 1;
    return deltas->blocks[unit / UNITS_PER_BLOCK]->cells + unit % UNITS_PER_BLOCK * UNIT;
}

static bool add_block(sq_deltas *deltas, sq_buffers *buffers)
{
    sq_call unheard = {0};
    if (deltas->block_count == MOST_BLOCKS ||
        !sq_array_reserve((void *)&deltas->blocks, &deltas->capacity, deltas->block_count + 1,
                          sizeof(sq_page_buffer *)) ||
        sq_buffers_reserve(buffers, 1, &unheard) != SQ_OK)
        return false;
    deltas->unused = (uint32_t)deltas->block_count * UNITS_PER_BLOCK + 1;
    deltas->blocks[deltas->block_count++] = sq_buffers_take(buffers);
    return true;
}

static uint32_t take_place(sq_deltas *deltas, sq_buffers *buffers, unsigned size)
{
    uint32_t delta = deltas->free[size], units = UINT32_C(1) << size;
    if (delta != 0) {
        memcpy(&deltas->free[size], bytes_of(deltas, delta), sizeof delta);
        return delta;
    }
    bool fits =
        deltas->unused != 0 && deltas->unused - 1 + units <= deltas->block_count * UNITS_PER_BLOCK;
    if (!fits && !add_block(deltas, buffers))
        return 0;
    deltas->unused += units;
    return deltas->unused - units;
}

uint32_t sq_delta_add(sq_deltas *deltas, sq_buffers *buffers, const sq_base *base,
                      const sq_item *items, unsigned count)
{
    uint8_t made[LARGEST];
    size_t length = 1 + sq_difference_make(&deltas->base_pages[base - deltas->bases], items, count,
                                           made + 1, LARGEST - 1);
    if (length == 1)
        return 0;
    for (made[0] = 0; (size_t)UNIT << made[0] < length;)
        made[0]++;
    uint32_t delta = take_place(deltas, buffers, made[0]);
    if (delta == 0)
        return 0;
    memcpy(bytes_of(deltas, delta), made, length);
    deltas->count++;
    return delta;
}

bool sq_delta_apply(const sq_deltas *deltas, uint32_t delta, const sq_page *base, sq_page *page)
{
    return sq_difference_apply(bytes_of(deltas, delta) + 1, base, page);
}

static void give_back_blocks(sq_deltas *deltas, sq_buffers *buffers)
{
    while (deltas->block_count > 0)
        sq_buffers_give_back(buffers, deltas->blocks[--deltas->block_count]);
    deltas->unused = 0;
    memset(deltas->free, 0, sizeof deltas->free);
}

void sq_delta_drop(sq_deltas *deltas, sq_buffers *buffers, uint32_t delta)
{
    uint8_t *bytes = bytes_of(deltas, delta);
    uint32_t *first_free = &deltas->free[bytes[0]];
    memcpy(bytes, first_free, sizeof delta);
    *first_free = delta;
    if (--deltas->count == 0)
        give_back_blocks(deltas, buffers);
}

void sq_deltas_close(sq_deltas *deltas, sq_buffers *buffers)
{
    give_back_blocks(deltas, buffers);
    free((void *)deltas->blocks);
    free(deltas->base_pages);
}
