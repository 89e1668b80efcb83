/* Consumers that wait with room, and the messages that are reserved for them.
 *
 * A waiting consumer is normally just woken, and fetches like any other. But a message must not be
 * dropped, refused or expired in the meantime. So before any of those, ready messages are reserved
 * from the head, as far as the room of the queue's consumers goes.
 *
 * A reserved message is unacked, but has not been delivered: nothing is logged, and its delivery
 * count is as it was. Any fetch takes the reserved ones first, in order. They are ready again once
 * the queue's last consumer has gone. */
#ifndef SQ_RESERVATIONS_H
#define SQ_RESERVATIONS_H

#include "queue/notifications.h"

/* In place of the end of a lease. No receipt can settle such an entry. */
#define SQ_RESERVED SQ_NEVER

/* A demand's place in the list of one of its queues. */
struct sq_subscription {
    sq_demand *demand;
    sq_queue *queue;
    sq_subscription *next, **link;
};

struct sq_demand {
    sq_engine *engine;
    _Atomic uint64_t room;
    _Atomic int64_t since; /* when it last came to have room */
    sq_waiter waiter;      /* so a fetch that waits in several calls keeps its place */
    size_t queue_count;
    sq_subscription subscriptions[];
};

/* For one that no queue in use lists any more. */
void sq_demand_free(sq_demand *demand);

/* How many more messages the queue's consumers have room for, past those that are reserved. */
uint64_t sq_unmet_demand(const sq_queue *queue);

/* Reserves messages until none is due, and the queue's limits would allow so many more. */
SQ_OUTLINED sq_status sq_reserve_some(sq_engine *engine, sq_queue *queue, uint64_t count,
                                      uint64_t bytes, sq_call *call);

static inline sq_status sq_reserve_at_risk(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    return queue->subscriptions ? sq_reserve_some(engine, queue, 0, 0, call) : SQ_OK;
}

static inline const sq_receipt *sq_reserved_at(const sq_queue *queue, size_t place)
{
    return &queue->reserved.items[queue->reserved.first + place];
}

/* Takes the first `count` off the list. */
void sq_reserved_remove(sq_queue *queue, size_t count);

/* Puts unacked messages at the front of the list. False, with no change, if memory runs out. */
bool sq_reserved_prepend(sq_queue *queue, const sq_receipt *receipts, size_t count);

#endif
