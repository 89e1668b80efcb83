/* Whether a queue takes some messages: by its limits, its latency budget and their key. */
#ifndef SQ_ADMISSION_H
#define SQ_ADMISSION_H

#include "engine/store.h"

/* Their lane must be open. A refusal sets the call's `retry_after`. */
SQ_OUTLINED sq_status sq_judge(sq_store *store, sq_queue *queue, const sq_messages *messages,
                               uint8_t *verdict, sq_call *call);

#endif
