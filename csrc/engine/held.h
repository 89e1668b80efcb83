/* Finding the unacked messages that receipts name. */
#ifndef SQ_HELD_H
#define SQ_HELD_H

#include <inttypes.h>

#include "engine/demand.h"
#include "engine/journal.h"

/* The order of their entries. */
static inline int sq_compare_receipts(const sq_receipt *a, const sq_receipt *b)
{
    if (a->lane != b->lane)
        return a->lane > b->lane ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static inline sq_cursor *sq_held_cursor(sq_queue *queue, const sq_receipt *receipt)
{
    return &sq_lane_at(&queue->lanes, receipt->lane)->unacked;
}

/* Whatever its mark, under sq_held_cursor. */
static inline sq_status sq_get_entry_of(sq_store *store, sq_queue *queue, const sq_receipt *receipt,
                                        sq_item **entry, sq_call *call)
{
    return sq_entry_get(&store->state, queue, sq_held_cursor(queue, receipt),
                        sq_entry_key(queue->generation, receipt->lane, receipt->id), entry, call);
}

/* `previous` is the receipt before it in a sorted batch of this queue's, or NULL. */
static inline sq_status sq_get_held(sq_store *store, sq_queue *queue, const sq_receipt *receipt,
                                    const sq_receipt *previous, sq_item **entry, sq_call *call)
{
    if (queue->deleted)
        return SQ_FAIL(call, SQ_STALE, "the queue has been deleted");
    if (previous && previous->id == receipt->id)
        return SQ_FAIL(call, SQ_STALE, "message %" PRIu64 " is named twice", receipt->id);
    SQ_TRY(sq_get_entry_of(store, queue, receipt, entry, call));
    if (*entry && (*entry)->mark == SQ_MARK_UNACKED &&
        (*entry)->entry.deliveries == receipt->deliveries && (*entry)->entry.due != SQ_RESERVED &&
        ((*entry)->entry.due == 0 || (*entry)->entry.due > sq_now(store)))
        return SQ_OK;
    return SQ_FAIL(call, SQ_STALE,
                   "this delivery of message %" PRIu64 " is already settled, or its lease is over",
                   receipt->id);
}

/* Some deliveries of one queue, in the order of their entries. */
typedef struct sq_held {
    sq_queue *queue;
    const sq_receipt *receipts;
    size_t count;
    bool unseen; /* so a requeue takes the delivery back */
} sq_held;

static inline sq_status sq_get_held_at(sq_store *store, const sq_held *held, size_t i,
                                       sq_item **entry, sq_call *call)
{
    const sq_receipt *receipt = &held->receipts[i];
    return sq_get_held(store, held->queue, receipt, i > 0 ? receipt - 1 : NULL, entry, call);
}

/* In requeue.c. Each checks every receipt before it is SQ_DISK_FULL. A delay must follow a spill,
 * since a delayed message is in no stage, and nothing would ever page it out. */
SQ_OUTLINED sq_status sq_spill_held(sq_store *store, const sq_held *held, sq_call *call);
SQ_OUTLINED sq_status sq_requeue_held(sq_store *store, const sq_held *held, int64_t delay,
                                      sq_call *call);

#endif
