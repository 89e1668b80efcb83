/* A list of the watches that wait for one part's events. That part decides when each has come. */
#ifndef SQ_WATCH_LIST_H
#define SQ_WATCH_LIST_H

#include "spillq.h"

static inline void sq_watch_link(sq_watch **list, sq_watch *watch)
{
    watch->link = list;
    watch->next = *list;
    if (watch->next)
        watch->next->link = &watch->next;
    *list = watch;
}

/* It need not be in a list. */
static inline void sq_watch_unlink(sq_watch *watch)
{
    if (watch->link)
        *watch->link = watch->next;
    if (watch->link && watch->next)
        watch->next->link = watch->link;
    watch->next = NULL;
    watch->link = NULL;
}

/* Takes out and notifies those for which `has_come` is true, or all of them if it is NULL. */
static inline void sq_watches_notify(sq_watch **list,
                                     bool (*has_come)(const void *, const sq_watch *),
                                     const void *part)
{
    for (sq_watch *watch = *list, *next; watch; watch = next) {
        next = watch->next;
        if (!has_come || has_come(part, watch)) {
            sq_watch_unlink(watch);
            watch->notify(watch);
        }
    }
}

#endif
