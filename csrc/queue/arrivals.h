/* New messages whose bodies a strategy keeps in RAM. Each is copied once, for all of its queues. */
#ifndef SQ_ARRIVALS_H
#define SQ_ARRIVALS_H

#include "queue/request.h"

/* It points into itself, so it must not be copied. */
typedef struct sq_arrivals {
    const sq_request *request;
    size_t count;     /* 0 if the bodies are not to be kept */
    bool memory_only; /* nothing needs them written */
    sq_payload **payloads;
    sq_bytes *bodies, envelope; /* in the payloads */
    sq_payload *first_payload;
    sq_bytes first_body;
} sq_arrivals;

/* Copies the bodies, if any queue keeps arrivals and the budget allows. The request must have been
 * judged. With `make_room` other bodies may be paged out for them, which may fail the store. It may
 * pause. */
void sq_arrivals_prepare(sq_engine *engine, const sq_request *request, bool make_room,
                         sq_arrivals *arrivals, sq_call *call);
void sq_arrivals_free(sq_arrivals *arrivals);

/* For messages that have been logged and placed. */
void sq_arrivals_keep(sq_engine *engine, const sq_arrivals *arrivals, uint64_t first_id,
                      sq_call *call);

/* For memory-only ones: all or none. It takes their ids. */
sq_status sq_arrivals_place_memory_only(sq_engine *engine, const sq_arrivals *arrivals,
                                        sq_publish *publish, sq_call *call);

#endif
