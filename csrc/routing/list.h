/* A circular, doubly linked list whose links lie inside its items. It owns nothing.
 *
 * The list itself is one more link, which belongs to no item. So it must not move. */
#ifndef SQ_ROUTING_LIST_H
#define SQ_ROUTING_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct sq_list {
    struct sq_list *next, *previous;
} sq_list;

/* The item of that type whose `member` is this link. */
#define SQ_LIST_ITEM(link, type, member) ((type *)((char *)(link) - offsetof(type, member)))

static inline void sq_list_init(sq_list *list)
{
    list->next = list->previous = list;
}

static inline bool sq_list_is_empty(const sq_list *list)
{
    return list->next == list;
}

static inline void sq_list_append(sq_list *list, sq_list *link)
{
    *link = (sq_list){.next = list, .previous = list->previous};
    list->previous->next = link;
    list->previous = link;
}

static inline void sq_list_remove(sq_list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

#endif
