/* What the caller is to log about dead letters. The core has no log of its own. */
#ifndef SQ_NOTICES_H
#define SQ_NOTICES_H

#include "queue/queue.h"

/* Returns a blank for the caller to fill in, or NULL if there is no room for it. */
sq_notice *sq_add_notice(sq_engine *engine, sq_notice_kind kind, const sq_queue *queue,
                         sq_call *call);

/* Takes the oldest. */
void sq_take_notice(sq_engine *engine, sq_notice *notice);

/* Starts a watch for SQ_HAS_NOTICES. */
void sq_watch_notices(sq_engine *engine, sq_watch *watch);

/* For those of a background thread, or to wake the watches of a store that fails or closes. */
void sq_announce_notices(sq_engine *engine);

#endif
