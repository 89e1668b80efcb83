#include "index/difference.h"

#include <string.h>

#include "index/items.h"

/* A step's first byte has its kind, and a count or the top of a mask of columns. */
enum {
    END = 0x00,
    KEEP = 0x40,
    DROP = 0x80,
    PUT = 0xc0,
    KIND = 0xc0,
    WIDTH = sizeof(uint32_t),
    COLUMNS = sizeof(sq_item) / WIDTH,
    PUT_HEADER = 3,
};

static const sq_item *model_at(const sq_page *base, unsigned at)
{
    return &base->items[at < base->count ? at : base->count - 1U];
}

/* Unused ones too, since a page is written as it is. */
static bool has_same_bytes(const void *item, const void *other)
{
    return memcmp(item, other, sizeof(sq_item)) == 0;
}

static uint8_t *put(uint8_t *step, const sq_item *model, const sq_item *item)
{
    uint8_t *next = step + PUT_HEADER;
    uint32_t mask = 0;
    for (size_t column = 0; column < COLUMNS; column++) {
        const uint8_t *value = (const uint8_t *)item + column * WIDTH;
        if (memcmp(value, (const uint8_t *)model + column * WIDTH, WIDTH) == 0)
            continue;
        mask |= UINT32_C(1) << column;
        memcpy(next, value, WIDTH);
        next += WIDTH;
    }
    step[0] = (uint8_t)(PUT | mask >> 16);
    step[1] = (uint8_t)(mask >> 8);
    step[2] = (uint8_t)mask;
    return next;
}

size_t sq_difference_make(const sq_page *base, const sq_item *items, unsigned count, uint8_t *steps,
                          size_t room)
{
    uint8_t *next = steps;
    *next++ = (uint8_t)base->count;
    for (unsigned at = 0, i = 0; i < count;) {
        const unsigned from = at;
        if ((size_t)(next - steps) + PUT_HEADER + sizeof(sq_item) >= room)
            return 0;
        while (at < base->count && i < count && has_same_bytes(&base->items[at], &items[i]))
            at++, i++;
        if (at > from) {
            *next++ = (uint8_t)(KEEP | (at - from));
            continue;
        }
        while (at < base->count && sq_key_less(base->items[at].key, items[i].key))
            at++;
        if (at > from)
            *next++ = (uint8_t)(DROP | (at - from));
        else
            next = put(next, model_at(base, at), &items[i++]);
    }
    *next++ = END;
    return (size_t)(next - steps);
}

static const uint8_t *take(const uint8_t *step, const sq_item *model, sq_item *item)
{
    uint32_t mask = (uint32_t)(step[0] & ~KIND) << 16 | (uint32_t)step[1] << 8 | step[2];
    *item = *model;
    for (step += PUT_HEADER; mask != 0; mask &= mask - 1, step += WIDTH)
        memcpy((uint8_t *)item + (size_t)__builtin_ctz(mask) * WIDTH, step, WIDTH);
    return step;
}

bool sq_difference_apply(const uint8_t *steps, const sq_page *base, sq_page *page)
{
    if (*steps++ != base->count)
        return false;
    page->count = 0;
    for (unsigned at = 0; *steps != END;) {
        unsigned kind = *steps & KIND, count = *steps & ~KIND;
        if (kind == PUT) {
            steps = take(steps, model_at(base, at), &page->items[page->count++]);
            continue;
        }
        if (kind == KEEP) {
            memcpy(page->items + page->count, base->items + at, count * sizeof(sq_item));
            page->count = (uint16_t)(page->count + count);
        }
        at += count;
        steps++;
    }
    return true;
}
