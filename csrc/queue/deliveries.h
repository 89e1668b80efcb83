/* The list that a fetch fills. */
#ifndef SQ_DELIVERIES_H
#define SQ_DELIVERIES_H

#include "spillq.h"

/* Makes room for one more, of about `expected` in all. False if memory runs out. */
bool sq_deliveries_grow(sq_deliveries *list, size_t expected);

/* Releases all but the first `count`. */
void sq_deliveries_cut(sq_deliveries *list, size_t count);

static inline void sq_deliveries_start(sq_deliveries *list)
{
    list->items = &list->first;
    list->count = 0;
    list->capacity = 1;
}

#endif
