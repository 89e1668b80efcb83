#include "index/compression.h"

#include <string.h>

enum {
    WIDTH = sizeof(uint32_t),
    COLUMNS = sizeof(sq_item) / WIDTH,
};

/* Four columns, which the compiler handles with one instruction where the processor has one. */
typedef uint32_t quad __attribute__((vector_size(4 * WIDTH)));

typedef struct header {
    sq_item first;
    sq_columns varying; /* each of them follows, with a value for every item */
} header;

static inline quad quad_of(const sq_item *item, size_t number)
{
    quad columns;
    memcpy(&columns, (const uint8_t *)item + number * sizeof columns, sizeof columns);
    return columns;
}

sq_columns sq_varying_columns(const sq_item *items, unsigned count)
{
    quad differences[COLUMNS / 4] = {{0}};
    sq_columns varying = 0;
    for (unsigned i = 1; i < count; i++)
        for (unsigned q = 0; q < COLUMNS / 4; q++)
            differences[q] |= quad_of(&items[i], q) ^ quad_of(items, q);
    for (unsigned column = 0; column < COLUMNS; column++)
        varying |= (sq_columns)(differences[column / 4][column % 4] != 0) << column;
    return varying;
}

size_t sq_compressed_size(sq_columns varying, unsigned count)
{
    return sizeof(header) + (size_t)__builtin_popcount(varying) * count * WIDTH;
}

static size_t offset_of_lowest(sq_columns columns)
{
    return (size_t)__builtin_ctz(columns) * WIDTH;
}

void sq_compress_items(const sq_item *items, unsigned count, sq_columns varying, void *compressed)
{
    uint8_t *next = (uint8_t *)compressed + sizeof(header);
    if (count == 0)
        return;
    memcpy(compressed, &(header){items[0], varying}, sizeof(header));
    for (; varying != 0; varying &= varying - 1)
        for (unsigned i = 0; i < count; i++, next += WIDTH)
            memcpy(next, (const uint8_t *)&items[i] + offset_of_lowest(varying), WIDTH);
}

void sq_decompress_items(const void *compressed, unsigned count, sq_item *items)
{
    const uint8_t *next = (const uint8_t *)compressed + sizeof(header);
    header head;
    if (count == 0)
        return;
    memcpy(&head, compressed, sizeof head);
    for (unsigned i = 0; i < count; i++)
        items[i] = head.first;
    for (; head.varying != 0; head.varying &= head.varying - 1)
        for (unsigned i = 0; i < count; i++, next += WIDTH)
            memcpy((uint8_t *)&items[i] + offset_of_lowest(head.varying), next, WIDTH);
}
