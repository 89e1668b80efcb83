/* Settling deliveries in any way, and keeping one for longer. */
#include <stdlib.h>

#include "queue/ack.h"
#include "queue/lookup.h"
#include "queue/notifications.h"
#include "queue/perform.h"
#include "queue/requeue.h"

enum {
    LONG_SETTLE = 8192, /* messages */
    /* The reserve has room for a batch within both of these, so it is never split. */
    SMALL_BATCH = 256,
    SMALL_BATCH_PAGES = 16,
};

typedef struct settle {
    sq_unacked unacked;
    sq_settlement how;
    int64_t delay;
    bool too_large; /* for a full disk, though no receipt was stale */
} settle;

static int compare_receipts(const void *left, const void *right)
{
    return sq_compare_receipts(left, right);
}

SQ_OUTLINED static void put_in_order(sq_receipt *receipts, size_t count, sq_call *call)
{
    if (count > LONG_SETTLE)
        sq_blocking(call);
    for (size_t i = 1; i < count; i++) {
        if (compare_receipts(&receipts[i - 1], &receipts[i]) > 0) {
            qsort(receipts, count, sizeof *receipts, compare_receipts);
            return;
        }
    }
}

SQ_HOT static sq_status settle_action(sq_engine *engine, void *arguments, sq_call *call)
{
    settle *s = arguments;
    s->too_large = false; /* for a spill, whose bodies would take as much room in parts */
    if (s->unacked.count == 0)
        return SQ_OK;
    SQ_TRY(sq_hold_to_settle(engine, s->unacked.queue, call));
    if (s->delay > 0 && s->unacked.queue->state.memory_only > 0)
        SQ_TRY(sq_spill_unacked(engine, &s->unacked, call));
    sq_status status =
        s->how == SQ_ACK || s->how == SQ_REJECT
            ? sq_complete(engine, &s->unacked,
                          s->how == SQ_ACK ? SQ_REMOVED_BY_ACK : SQ_REMOVED_BY_REJECT, call)
            : sq_requeue(engine, &s->unacked, s->delay, call);
    s->too_large = status == SQ_DISK_FULL && (s->unacked.count > SMALL_BATCH ||
                                              engine->state->tree.claimed > SMALL_BATCH_PAGES);
    return status;
}

/* The last resort on a full disk, where a crash may leave the batch half settled. A receipt that is
 * stale by now has been dealt with by another thread, and is passed over. */
SQ_RARE static sq_status settle_in_parts(const settle *whole, sq_call *call)
{
    size_t most = whole->unacked.count / 2;
    settle part = *whole;
    sq_unacked *unacked = &part.unacked;
    unacked->count = most;
    for (size_t left = whole->unacked.count; left > 0;) {
        sq_status status = sq_perform(unacked->queue->engine, settle_action, &part, call);
        if (status == SQ_OK || (status == SQ_STALE && unacked->count == 1)) {
            unacked->receipts += unacked->count;
            left -= unacked->count;
            unacked->count = sq_min(most, left);
        } else if ((status == SQ_DISK_FULL || status == SQ_STALE) && unacked->count > 1) {
            unacked->count /= 2;
            most = status == SQ_DISK_FULL ? unacked->count : most;
        } else {
            return status;
        }
    }
    return SQ_OK;
}

/* For a call that has entered. */
SQ_OUTLINED static sq_status settle_all(settle all, sq_call *call)
{
    sq_engine *engine = all.unacked.queue->engine;
    sq_status status =
        sq_perform_and_leave(engine, settle_action, &all, sq_confirms(engine, call), call);
    if (status == SQ_DISK_FULL && all.too_large && all.unacked.count > 1)
        return settle_in_parts(&all, call);
    return status;
}

SQ_HOT sq_status sq_settle(sq_queue *queue, sq_settlement how, sq_receipt *receipts, size_t count,
                           sq_call *call)
{
    sq_engine *engine = queue->engine;
    sq_status status;
    if (count > 1)
        put_in_order(receipts, count, call);
    SQ_TRY(sq_enter(engine->lock, call));
    if (how == SQ_ACK && count == 1 && sq_needs_no_operation(engine, queue) &&
        sq_ack_fast(engine, queue, receipts, &status, call))
        return sq_leave(engine->lock, status, call);
    return settle_all((settle){{queue, receipts, count, how == SQ_TAKE_BACK}, .how = how}, call);
}

sq_status sq_requeue_later(sq_queue *queue, sq_receipt *receipts, size_t count, int64_t delay,
                           sq_call *call)
{
    if ((uint64_t)delay > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a delay is out of range");
    put_in_order(receipts, count, call);
    SQ_TRY(sq_enter(queue->engine->lock, call));
    return settle_all((settle){{queue, receipts, .count = count}, SQ_REQUEUE, .delay = delay},
                      call);
}

typedef struct receipt_search {
    sq_queue *queue;
    sq_receipt *receipt;
} receipt_search;

static sq_status find_receipt(sq_engine *engine, void *arguments, sq_call *call)
{
    const receipt_search *s = arguments;
    sq_item *entry;
    SQ_TRY(sq_hold_to_settle(engine, s->queue, call));
    SQ_TRY(sq_look_up_id(engine, s->queue, s->receipt->id, SQ_MARK_UNACKED, &entry, call));
    if (entry)
        *s->receipt = sq_receipt_of(entry);
    return sq_is_named_by(engine, entry, s->receipt)
               ? SQ_OK
               : SQ_FAIL(call, SQ_STALE, "message %" PRIu64 " is not unacked", s->receipt->id);
}

sq_status sq_find_receipt(sq_queue *queue, uint64_t id, sq_receipt *receipt, sq_call *call)
{
    receipt->id = id;
    return sq_perform_query(queue->engine, find_receipt, &(receipt_search){queue, receipt}, call);
}

typedef struct extension {
    sq_unacked unacked;
    int64_t lease;
} extension;

/* It is logged only for a takeover, since a reopen ends every lease. */
static sq_status extend_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const extension *e = arguments;
    sq_queue *queue = e->unacked.queue;
    sq_item *entry;
    SQ_TRY(sq_hold_to_settle(engine, queue, call));
    sq_tree_forget_claims(&engine->state->tree);
    SQ_TRY(sq_get_unacked_at(engine, &e->unacked, 0, &entry, call));
    sq_entry_claim(engine->state, sq_unacked_cursor(queue, e->unacked.receipts), entry);
    SQ_TRY(sq_ensure_pages(engine->journal->space, 0, call));
    int64_t lease_end = e->lease > 0 ? sq_now(engine) + e->lease : 0;
    SQ_TRY(sq_log_holding(engine, &e->unacked, SQ_NOTE_HOLD, lease_end, call));
    SQ_TRY(sq_get_unacked_at(engine, &e->unacked, 0, &entry, call));
    sq_entry_touch(engine->state, sq_unacked_cursor(queue, e->unacked.receipts), entry);
    entry->entry.due = lease_end;
    if (e->lease > 0)
        sq_wake_by(engine, queue, entry->entry.due);
    return SQ_OK;
}

sq_status sq_extend_lease(sq_queue *queue, sq_receipt receipt, int64_t lease, sq_call *call)
{
    if ((uint64_t)lease > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a lease is out of range");
    return sq_perform(queue->engine, extend_action,
                      &(extension){{queue, &receipt, .count = 1}, lease}, call);
}
