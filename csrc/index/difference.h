/* The difference between two versions of a leaf's items. It is never written to disk.
 *
 * It is a list of steps along the older version, its *base*: keep so many items, drop so many, or
 * put one, of which it has only the 32-bit columns that differ from the base's next. */
#ifndef SQ_DIFFERENCE_H
#define SQ_DIFFERENCE_H

#include "base/format.h"

/* Returns its size, or 0 if that might be over `room`. The base must have an item. */
size_t sq_difference_make(const sq_page *base, const sq_item *items, unsigned count, uint8_t *steps,
                          size_t room);

/* Sets the page's items and their count. False if it was not made from a base of that length. */
bool sq_difference_apply(const uint8_t *steps, const sq_page *base, sq_page *page);

#endif
