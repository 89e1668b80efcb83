#include "queue/deliveries.h"

#include <stdlib.h>

#include "state/reading.h"

enum {
    MOST_AT_FIRST = 8192
};

bool sq_deliveries_grow(sq_deliveries *list, size_t expected)
{
    if (list->count < list->capacity)
        return true;
    size_t capacity = sq_max(2 * list->capacity, sq_min(expected, MOST_AT_FIRST));
    bool is_inline = list->items == &list->first;
    sq_delivery *items = realloc(is_inline ? NULL : list->items, capacity * sizeof *items);
    if (!items)
        return false;
    if (is_inline)
        items[0] = list->first;
    list->items = items;
    list->capacity = capacity;
    return true;
}

void sq_deliveries_cut(sq_deliveries *list, size_t count)
{
    sq_arena owed = {0};
    while (list->count > count) {
        sq_delivery *delivery = &list->items[--list->count];
        sq_payload_release_into(delivery->payload, &owed);
        delivery->payload = NULL;
        sq_delivery_release(delivery);
    }
    sq_arena_free(&owed);
}

SQ_HOT SQ_OUTLINED static void free_all(sq_deliveries *list)
{
    sq_deliveries_cut(list, 0);
    if (list->items != &list->first)
        free(list->items);
    list->items = &list->first;
    list->capacity = 1;
}

void sq_deliveries_free(sq_deliveries *deliveries)
{
    bool is_all_within = deliveries->items == &deliveries->first && deliveries->count == 1 &&
                         deliveries->first.payload == (void *)deliveries->room;
    if (is_all_within)
        deliveries->count = 0;
    else
        free_all(deliveries);
}
