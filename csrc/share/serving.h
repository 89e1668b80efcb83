/* Answering a request: recalling an earlier owner's answer or running the verb, and then the reply.
 * It does no I/O of its own, and serves the owner's own process as it does any other. */
#ifndef SQ_SERVING_H
#define SQ_SERVING_H

#include "share/verbs.h"

/* Leaves the whole reply in `out`, which must have room for one that reports an error. */
void sq_serve(sq_serving *serving, sq_request_head request, sq_bytes data, sq_buffer *out);

/* For a reply that could not be sent. If it was to a fetch, nobody has seen those messages. */
void sq_serving_take_back(sq_serving *serving);

void sq_serving_free(sq_serving *serving);

#define SQ_LEAST_REPLY (sizeof(sq_reply_head) + SQ_ERROR_SIZE)

#endif
