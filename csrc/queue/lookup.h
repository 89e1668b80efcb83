/* Finding one message by its id or its key. Each function may pause, and leaves the queue's cursor
 * on the entry, which is NULL if there is none. */
#ifndef SQ_LOOKUP_H
#define SQ_LOOKUP_H

#include "queue/queue.h"

/* One that has any of these marks. */
sq_status sq_look_up_id(sq_engine *engine, sq_queue *queue, uint64_t id, uint8_t marks,
                        sq_item **entry, sq_call *call);

/* One that is ready, delayed or damaged. */
sq_status sq_look_up(sq_engine *engine, sq_queue *queue, sq_selector which, sq_item **entry,
                     sq_call *call);

#endif
