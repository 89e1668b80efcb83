/* Acknowledging, rejecting, requeueing and cancelling. */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/expiry.h"
#include "engine/express.h"
#include "engine/space.h"
#include "state/entries.h"

enum {
    LONG_SETTLE = 8192, /* messages */
    /* The reserve has room for a batch within both of these, so it is never split. */
    SMALL_BATCH = 256,
    SMALL_BATCH_PAGES = 16,
};

typedef struct settle {
    sq_queue *queue;
    sq_settlement how;
    const sq_receipt *receipts; /* in the order of their entries */
    size_t count;
    bool too_large; /* for a full disk, though no receipt was stale */
} settle;

static int compare_receipts(const void *left, const void *right)
{
    const sq_receipt *a = left, *b = right;
    if (a->lane != b->lane)
        return a->lane > b->lane ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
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

static sq_status get_entry(sq_store *store, sq_queue *queue, uint8_t lane, uint64_t id,
                           sq_item **entry, sq_call *call)
{
    return sq_entry_get(&store->state, queue, &queue->held_cursor,
                        sq_entry_key(queue->shelf, lane, id), entry, call);
}

static sq_status get_held(sq_store *store, const settle *s, size_t i, sq_item **entry,
                          sq_call *call)
{
    const sq_receipt *receipt = &s->receipts[i];
    if (i > 0 && receipt[-1].id == receipt->id)
        return SQ_FAIL(call, SQ_STALE, "message %" PRIu64 " is named twice", receipt->id);
    SQ_TRY(get_entry(store, s->queue, receipt->lane, receipt->id, entry, call));
    if (*entry && (*entry)->mark == SQ_MARK_HELD &&
        (*entry)->entry.deliveries == receipt->deliveries)
        return SQ_OK;
    return SQ_FAIL(call, SQ_STALE, "this delivery of message %" PRIu64 " is already settled",
                   receipt->id);
}

SQ_HOT SQ_OUTLINED static sq_status remove_by_journal(sq_store *store, const settle *s,
                                                      sq_removal reason, sq_call *call)
{
    sq_selection held = sq_select_removal(store, s->queue, reason);
    for (size_t i = 0; i < s->count; i++) {
        sq_item *entry;
        SQ_TRY(get_held(store, s, i, &entry, call));
        sq_select(&held, entry);
        SQ_TRY(sq_entry_claim_removal(&store->state, &s->queue->held_cursor, entry, call));
    }
    return sq_select_write(store, &held, call);
}

static sq_status remove_held(sq_store *store, const settle *s, sq_call *call)
{
    sq_queue *queue = s->queue;
    sq_removal reason = s->how == SQ_ACK ? SQ_REMOVED_BY_ACK : SQ_REMOVED_BY_REJECT;
    sq_record record = {SQ_RECORD_REMOVE, queue->id, {.reason = reason}};
    sq_item *only = NULL;
    if (s->count == 1)
        SQ_TRY(get_held(store, s, 0, &only, call));
    if (only && sq_express_log(store, &record, &queue->held_cursor, only)) {
        sq_status status = sq_entry_remove(&store->state, queue, &queue->held_cursor, only, call);
        if (status != SQ_OK)
            return sq_journal_applied(store, false, status, call);
    } else {
        SQ_TRY(remove_by_journal(store, s, reason, call));
    }
    queue->runtime.acked += s->how == SQ_ACK ? s->count : 0;
    return SQ_OK;
}

/* Nothing is logged: a reopen would make them ready too. */
SQ_OUTLINED static sq_status requeue_held(sq_store *store, const settle *s, sq_call *call)
{
    sq_queue *queue = s->queue;
    int64_t deadline = SQ_NEVER;
    sq_item *entry;
    sq_tree_forget_claims(&store->state.tree);
    for (size_t i = 0; i < s->count; i++) {
        SQ_TRY(get_held(store, s, i, &entry, call));
        sq_entry_claim(&store->state, &queue->held_cursor, entry);
    }
    SQ_TRY(sq_ensure_pages(store, sq_pages_needed(store), call));
    for (size_t i = 0; i < s->count; i++) {
        if (get_held(store, s, i, &entry, call) != SQ_OK)
            return SQ_FAILED; /* a page was evicted, and now some are requeued and some not */
        deadline = entry->deadline < deadline ? entry->deadline : deadline;
        sq_entry_mark(&store->state, queue, &queue->held_cursor, entry, SQ_MARK_READY);
    }
    sq_became_ready(store, queue, deadline);
    return SQ_OK;
}

SQ_HOT static sq_status settle_action(sq_store *store, void *arguments, sq_call *call)
{
    settle *s = arguments;
    if (s->queue->deleted && s->count > 0)
        return SQ_FAIL(call, SQ_STALE, "the queue has been deleted");
    sq_status status =
        s->how == SQ_REQUEUE ? requeue_held(store, s, call) : remove_held(store, s, call);
    s->too_large = status == SQ_DISK_FULL &&
                   (s->count > SMALL_BATCH || store->state.tree.claimed > SMALL_BATCH_PAGES);
    return status;
}

/* The last resort on a full disk, where a crash may leave the batch half settled. A receipt that is
 * stale by now has been dealt with by another thread, and is passed over. */
SQ_RARE static sq_status settle_in_parts(const settle *whole, sq_call *call)
{
    size_t most = whole->count / 2;
    settle part = *whole;
    part.count = most;
    for (size_t left = whole->count; left > 0;) {
        sq_status status = sq_run_action(part.queue->runtime.store, settle_action, &part, call);
        if (status == SQ_OK || (status == SQ_STALE && part.count == 1)) {
            part.receipts += part.count;
            left -= part.count;
            part.count = sq_min(most, left);
        } else if ((status == SQ_DISK_FULL || status == SQ_STALE) && part.count > 1) {
            part.count /= 2;
            most = status == SQ_DISK_FULL ? part.count : most;
        } else {
            return status;
        }
    }
    return SQ_OK;
}

sq_status sq_settle(sq_queue *queue, sq_settlement how, sq_receipt *receipts, size_t count,
                    sq_call *call)
{
    if (count > LONG_SETTLE)
        sq_blocking(call);
    put_in_order(receipts, count);
    settle all = {.queue = queue, .how = how, .receipts = receipts, .count = count};
    sq_status status = sq_run_action(queue->runtime.store, settle_action, &all, call);
    if (status == SQ_DISK_FULL && all.too_large && count > 1)
        return settle_in_parts(&all, call);
    return status;
}

typedef struct cancel {
    sq_queue *queue;
    uint64_t id;
    bool *removed;
} cancel;

static sq_status cancel_action(sq_store *store, void *arguments, sq_call *call)
{
    const cancel *c = arguments;
    sq_queue *queue = c->queue;
    sq_item *entry;
    SQ_TRY(sq_check_queue(queue, call));
    SQ_TRY(get_entry(store, queue, SQ_PLAIN_LANE, c->id, &entry, call));
    if (!entry || !(entry->mark & (SQ_MARK_READY | SQ_MARK_DAMAGED)))
        return SQ_OK;
    sq_selection one = sq_select_removal(store, queue, SQ_REMOVED_BY_CANCEL);
    sq_select(&one, entry);
    SQ_TRY(sq_entry_claim_removal(&store->state, &queue->held_cursor, entry, call));
    SQ_TRY(sq_select_write(store, &one, call));
    sq_head_changed(store, queue);
    *c->removed = true;
    return SQ_OK;
}

sq_status sq_cancel(sq_queue *queue, uint64_t id, bool *removed, sq_call *call)
{
    *removed = false;
    return sq_run_action(queue->runtime.store, cancel_action, &(cancel){queue, id, removed}, call);
}
