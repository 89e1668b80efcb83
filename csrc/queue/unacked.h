/* Finding the unacked messages that receipts name. */
#ifndef SQ_UNACKED_H
#define SQ_UNACKED_H

#include <inttypes.h>

#include "queue/reservations.h"

/* The order of their entries. */
static inline int sq_compare_receipts(const sq_receipt *a, const sq_receipt *b)
{
    if (a->lane != b->lane)
        return a->lane > b->lane ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

/* A delivery from a queue that has been deleted is stale. */
static inline sq_status sq_hold_to_settle(const sq_engine *engine, sq_queue *queue, sq_call *call)
{
    SQ_TRY(sq_hold(engine->lock, &queue->state, call));
    return queue->state.deleted ? SQ_FAIL(call, SQ_STALE, "the queue has been deleted") : SQ_OK;
}

/* Whether the delivery is still unacked. The entry may be NULL. */
static inline bool sq_is_named_by(const sq_engine *engine, const sq_item *entry,
                                  const sq_receipt *receipt)
{
    if (!entry || entry->mark != SQ_MARK_UNACKED || entry->entry.deliveries != receipt->deliveries)
        return false;
    return entry->entry.due == 0 ||
           (entry->entry.due != SQ_RESERVED && entry->entry.due > sq_now(engine));
}

/* In a shared store, only the process that fetched a message may settle it. */
static inline bool sq_is_callers(const sq_state *state, const sq_queue *queue, uint64_t id,
                                 const sq_call *call)
{
    return !state->is_shared ||
           sq_holder_of(&state->session, queue->state.id, id) == sq_client_of(state, call);
}

/* `previous` is the receipt before it in a sorted batch of this queue's, or NULL. It may pause. */
static inline sq_status sq_get_unacked(const sq_engine *engine, sq_queue *queue,
                                       const sq_receipt *receipt, const sq_receipt *previous,
                                       sq_item **entry, sq_call *call)
{
    if (previous && previous->id == receipt->id)
        return SQ_FAIL(call, SQ_STALE, "message %" PRIu64 " is named twice", receipt->id);
    SQ_TRY(sq_get_entry(engine, queue, receipt, entry, call));
    if (sq_is_named_by(engine, *entry, receipt))
        return sq_is_callers(engine->state, queue, receipt->id, call)
                   ? SQ_OK
                   : SQ_FAIL(call, SQ_STALE, "message %" PRIu64 " was fetched by another process",
                             receipt->id);
    return SQ_FAIL(call, SQ_STALE,
                   "this delivery of message %" PRIu64 " is already settled, or its lease is over",
                   receipt->id);
}

/* Some deliveries of one queue, in the order of their entries. */
typedef struct sq_unacked {
    sq_queue *queue;
    const sq_receipt *receipts;
    size_t count;
    bool unseen; /* so a requeue takes the delivery back */
} sq_unacked;

static inline sq_status sq_get_unacked_at(const sq_engine *engine, const sq_unacked *unacked,
                                          size_t i, sq_item **entry, sq_call *call)
{
    const sq_receipt *receipt = &unacked->receipts[i];
    return sq_get_unacked(engine, unacked->queue, receipt, i > 0 ? receipt - 1 : NULL, entry, call);
}

/* Logs a change of holder or of lease, where that is all there is to log. It may pause. */
static inline sq_status sq_log_holding(sq_engine *engine, const sq_unacked *unacked,
                                       sq_note_type type, int64_t lease_end, sq_call *call)
{
    if (!sq_note_holding(engine->state, type, unacked->queue->state.id, lease_end,
                         unacked->receipts, unacked->count, sizeof(sq_receipt), call))
        return SQ_OK;
    sq_journal_begin(engine->journal);
    return sq_journal_write(engine->journal,
                            &(sq_change){.has_notes = true, .outlasts_pauses = true}, call);
}

#endif
