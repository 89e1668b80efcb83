/* Telling those who wait outside the core that an event has come. */
#ifndef SQ_WATCHES_H
#define SQ_WATCHES_H

#include "engine/store.h"

/* Rings those on the list whose event has come, or can no longer come. */
SQ_OUTLINED void sq_watches_check(sq_store *store, sq_watch **list);

static inline void sq_tell_watches(sq_store *store, sq_watch **list)
{
    if (*list)
        sq_watches_check(store, list);
}

/* For a call that has no caller to report its dead letters to, or is about to wait. */
static inline void sq_abandon_dead_letters(sq_store *store, const sq_call *call)
{
    if (call->doomed) {
        store->has_abandoned = true;
        sq_tell_watches(store, &store->watches);
    }
}

#endif
