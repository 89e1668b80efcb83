/* Acknowledging and rejecting, and settling batches in any way. */
#include <stdlib.h>

#include "engine/exits.h"
#include "engine/express.h"
#include "engine/held.h"
#include "engine/pace.h"

enum {
    LONG_SETTLE = 8192, /* messages */
    /* The reserve has room for a batch within both of these, so it is never split. */
    SMALL_BATCH = 256,
    SMALL_BATCH_PAGES = 16,
};

typedef struct settle {
    sq_held held;
    sq_settlement how;
    int64_t delay;
    bool too_large; /* for a full disk, though no receipt was stale */
} settle;

static int compare_receipts(const void *left, const void *right)
{
    return sq_compare_receipts(left, right);
}

static void put_in_order(sq_receipt *receipts, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (compare_receipts(&receipts[i - 1], &receipts[i]) > 0) {
            qsort(receipts, count, sizeof *receipts, compare_receipts);
            return;
        }
    }
}

SQ_HOT SQ_OUTLINED static sq_status remove_by_journal(sq_store *store, const sq_held *held,
                                                      sq_removal reason, sq_call *call)
{
    sq_selection leaving = sq_select_exit(store, held->queue, reason);
    for (size_t i = 0; i < held->count; i++) {
        sq_item *entry;
        SQ_TRY(sq_get_held_at(store, held, i, &entry, call));
        SQ_TRY(sq_select_to_remove(store, &leaving, sq_held_cursor(held->queue, &held->receipts[i]),
                                   entry, call));
    }
    return sq_write_exit(store, &leaving, call);
}

/* For an entry that is express. */
static inline bool acknowledge_express(sq_store *store, sq_queue *queue, sq_cursor *cursor,
                                       const sq_item *entry, sq_status *status, sq_call *call)
{
    sq_record record = {SQ_RECORD_REMOVE, queue->id, {.reason = SQ_REMOVED_BY_ACK}};
    if (!sq_express_log(store, &record, entry))
        return false;
    queue->runtime.removed[SQ_REMOVED_BY_ACK]++;
    *status = sq_entry_remove(&store->state, queue, cursor, entry, call);
    if (*status != SQ_OK)
        *status = sq_journal_applied(store, false, *status, call);
    return true;
}

static sq_status acknowledge(sq_store *store, const sq_held *held, sq_call *call)
{
    sq_queue *queue = held->queue;
    sq_item *only;
    if (held->count != 1)
        return remove_by_journal(store, held, SQ_REMOVED_BY_ACK, call);
    sq_cursor *cursor = sq_held_cursor(queue, held->receipts);
    SQ_TRY(sq_get_held_at(store, held, 0, &only, call));
    sq_status status;
    if (sq_is_express(store, cursor, only) &&
        acknowledge_express(store, queue, cursor, only, &status, call))
        return status;
    return remove_by_journal(store, held, SQ_REMOVED_BY_ACK, call);
}

static sq_status complete(sq_store *store, const settle *s, sq_call *call)
{
    SQ_TRY(s->how == SQ_ACK ? acknowledge(store, &s->held, call)
                            : remove_by_journal(store, &s->held, SQ_REMOVED_BY_REJECT, call));
    sq_pace_completed(store, s->held.queue);
    return SQ_OK;
}

SQ_HOT static sq_status settle_action(sq_store *store, void *arguments, sq_call *call)
{
    settle *s = arguments;
    s->too_large = false; /* for a spill, whose bodies would take as much room in parts */
    if (s->delay > 0 && s->held.queue->memory_only > 0)
        SQ_TRY(sq_spill_held(store, &s->held, call));
    sq_status status = s->how == SQ_ACK || s->how == SQ_REJECT
                           ? complete(store, s, call)
                           : sq_requeue_held(store, &s->held, s->delay, call);
    s->too_large = status == SQ_DISK_FULL &&
                   (s->held.count > SMALL_BATCH || store->state.tree.claimed > SMALL_BATCH_PAGES);
    return status;
}

/* The last resort on a full disk, where a crash may leave the batch half settled. A receipt that is
 * stale by now has been dealt with by another thread, and is passed over. */
SQ_RARE static sq_status settle_in_parts(const settle *whole, sq_call *call)
{
    size_t most = whole->held.count / 2;
    settle part = *whole;
    sq_held *held = &part.held;
    held->count = most;
    for (size_t left = whole->held.count; left > 0;) {
        sq_status status = sq_run_action(held->queue->runtime.store, settle_action, &part, call);
        if (status == SQ_OK || (status == SQ_STALE && held->count == 1)) {
            held->receipts += held->count;
            left -= held->count;
            held->count = sq_min(most, left);
        } else if ((status == SQ_DISK_FULL || status == SQ_STALE) && held->count > 1) {
            held->count /= 2;
            most = status == SQ_DISK_FULL ? held->count : most;
        } else {
            return status;
        }
    }
    return SQ_OK;
}

SQ_OUTLINED static sq_status settle_all(sq_queue *queue, sq_settlement how, sq_receipt *receipts,
                                        size_t count, int64_t delay, sq_call *call)
{
    if (count > LONG_SETTLE)
        sq_blocking(call);
    put_in_order(receipts, count);
    settle all = {{queue, receipts, count, how == SQ_TAKE_BACK}, how, .delay = delay};
    sq_status status = sq_run_action(queue->runtime.store, settle_action, &all, call);
    if (status == SQ_DISK_FULL && all.too_large && count > 1)
        return settle_in_parts(&all, call);
    return status;
}

/* The commonest settlement, of a delivery with no lease, in a store with no paging. */
static inline bool acknowledge_plainly(sq_store *store, sq_queue *queue, const sq_receipt *receipt,
                                       sq_status *status, sq_call *call)
{
    sq_cursor *cursor = sq_held_cursor(queue, receipt);
    sq_item *entry;
    return sq_tree_get(&store->state.tree, cursor,
                       sq_entry_key(queue->generation, receipt->lane, receipt->id), &entry,
                       call) == SQ_OK &&
           entry && entry->mark == SQ_MARK_UNACKED &&
           entry->entry.deliveries == receipt->deliveries && entry->entry.due == 0 &&
           sq_is_plain(cursor, entry) && !queue->deleted && queue->runtime.policy.max_wait == 0 &&
           acknowledge_express(store, queue, cursor, entry, status, call);
}

SQ_HOT sq_status sq_settle(sq_queue *queue, sq_settlement how, sq_receipt *receipts, size_t count,
                           sq_call *call)
{
    sq_store *store = queue->runtime.store;
    if (how == SQ_ACK && count == 1 && sq_enter_express(store)) {
        sq_status status = SQ_OK;
        bool done = acknowledge_plainly(store, queue, receipts, &status, call);
        status = sq_conclude(store, status, call);
        sq_unlock(store);
        if (done)
            return status;
    }
    return settle_all(queue, how, receipts, count, 0, call);
}

sq_status sq_requeue_later(sq_queue *queue, sq_receipt *receipts, size_t count, int64_t delay,
                           sq_call *call)
{
    if ((uint64_t)delay > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a delay is out of range");
    return settle_all(queue, SQ_REQUEUE, receipts, count, delay, call);
}
