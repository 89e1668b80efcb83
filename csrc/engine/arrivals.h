/* New messages whose bodies a strategy keeps in RAM. Each is copied once, for all of its queues. */
#ifndef SQ_ARRIVALS_H
#define SQ_ARRIVALS_H

#include "engine/store.h"
#include "state/records.h"

/* It points into itself, so it must not be copied. */
typedef struct sq_arrivals {
    sq_queue *const *queues;
    size_t queue_count;
    size_t count; /* 0 if the bodies are not to be kept */
    bool loose;   /* nothing needs them written */
    sq_payload **payloads;
    sq_bytes *bodies, envelope; /* in the payloads */
    sq_payload *first_payload;
    sq_bytes first_body;
} sq_arrivals;

/* Makes room for the bodies and copies them, if any queue keeps arrivals and the budget allows.
 * The queues must have been checked. Making room may fail the store. */
void sq_arrivals_prepare(sq_store *store, sq_queue *const *queues, size_t queue_count,
                         const sq_messages *messages, sq_arrivals *arrivals, sq_call *call);
void sq_arrivals_free(sq_arrivals *arrivals);

/* For messages that have been logged and placed. */
void sq_arrivals_keep(sq_store *store, const sq_arrivals *arrivals, uint64_t first_id,
                      sq_call *call);

/* For loose ones: the first does all that can fail, and the second is called for each queue. */
sq_status sq_arrivals_open_loose(sq_store *store, const sq_arrivals *arrivals, uint64_t first_id,
                                 sq_call *call);
void sq_arrivals_place_loose(sq_store *store, const sq_arrivals *arrivals, sq_queue *queue,
                             const sq_publish *publish, sq_target target, sq_call *call);

#endif
