/* Giving deliveries back, at once or after a delay, and keeping them for longer. */
#include "engine/exits.h"
#include "engine/held.h"
#include "engine/limits.h"
#include "engine/news.h"
#include "engine/space.h"
#include "engine/spill.h"

/* Nothing is logged: a reopen would make them ready too. */
static sq_status make_ready(sq_store *store, const sq_held *held, sq_call *call)
{
    sq_queue *queue = held->queue;
    int64_t deadline = SQ_NEVER;
    sq_item *entry;
    sq_tree_forget_claims(&store->state.tree);
    for (size_t i = 0; i < held->count; i++) {
        SQ_TRY(sq_get_held_at(store, held, i, &entry, call));
        sq_entry_claim(&store->state, sq_held_cursor(queue, &held->receipts[i]), entry);
    }
    SQ_TRY(sq_ensure_pages(store, sq_pages_needed(store), call));
    /* What a fetch gives back stays ahead of the reserved messages that came after it. */
    bool reserves = held->unseen && queue->runtime.reserved.count > 0 &&
                    sq_reserved_prepend(queue, held->receipts, held->count);
    queue->runtime.undelivered += reserves ? held->count : 0;
    call->insists = true;
    for (size_t i = 0; i < held->count; i++) {
        const sq_receipt *receipt = &held->receipts[i];
        if (sq_get_entry_of(store, queue, receipt, &entry, call) != SQ_OK)
            return SQ_FAILED; /* a page was evicted, and now some are requeued and some not */
        SQ_ASSERT(entry);
        deadline = entry->deadline < deadline ? entry->deadline : deadline;
        sq_entry_mark(&store->state, queue, sq_held_cursor(queue, receipt), entry,
                      reserves ? SQ_MARK_UNACKED : SQ_MARK_READY);
        entry->entry.deliveries -= held->unseen;
        entry->entry.due = reserves ? SQ_RESERVED : 0;
    }
    call->insists = false;
    sq_became_ready(store, queue, deadline);
    return SQ_OK;
}

sq_status sq_spill_held(sq_store *store, const sq_held *held, sq_call *call)
{
    sq_item *entry;
    for (size_t i = 0; i < held->count; i++)
        SQ_TRY(sq_get_held_at(store, held, i, &entry, call));
    for (size_t i = 0; i < held->count; i++) {
        SQ_TRY(sq_get_held_at(store, held, i, &entry, call));
        if (sq_is_memory_only(entry))
            SQ_TRY(sq_spill(store, held->queue, sq_lane_of_entry(held->queue, entry),
                            &(uint64_t){entry->key.minor}, 1, call));
    }
    return SQ_OK;
}

static sq_status make_delayed(sq_store *store, const sq_held *held, int64_t due, sq_call *call)
{
    sq_queue *queue = held->queue;
    sq_selection later =
        sq_select_begin(store, queue, (sq_record){.type = SQ_RECORD_DELAY, .due = due});
    for (size_t i = 0; i < held->count; i++) {
        sq_item *entry;
        SQ_TRY(sq_get_held_at(store, held, i, &entry, call));
        sq_select(&later, entry);
        sq_entry_claim(&store->state, sq_held_cursor(queue, &held->receipts[i]), entry);
    }
    SQ_TRY(sq_select_write(store, &later, call));
    sq_wake_by(store, queue, due);
    return SQ_OK;
}

static sq_status remove_spent(sq_store *store, const sq_held *held, sq_call *call)
{
    sq_queue *queue = held->queue;
    sq_selection spent = sq_select_exit(store, queue, SQ_REMOVED_BY_DELIVERY_LIMIT);
    for (size_t i = 0; i < held->count; i++) {
        const sq_receipt *receipt = &held->receipts[i];
        sq_item *entry;
        if (!sq_is_exhausted(queue, receipt->deliveries))
            continue;
        SQ_TRY(sq_get_entry_of(store, queue, receipt, &entry, call));
        SQ_ASSERT(entry);
        SQ_TRY(sq_select_to_remove(store, &spent, sq_held_cursor(queue, receipt), entry, call));
    }
    SQ_TRY(sq_write_exit(store, &spent, call));
    sq_ready_left(store, queue);
    return SQ_OK;
}

sq_status sq_requeue_held(sq_store *store, const sq_held *held, int64_t delay, sq_call *call)
{
    if (held->count == 0)
        return SQ_OK;
    SQ_TRY(delay > 0 ? make_delayed(store, held, sq_now(store) + delay, call)
                     : make_ready(store, held, call));
    /* If this fails, the fetch that meets them removes them. */
    if (held->queue->runtime.policy.max_deliveries > 0 && !held->unseen &&
        remove_spent(store, held, call) == SQ_FAILED)
        return SQ_FAILED;
    SQ_TRY(sq_check_healthy(store, call));
    return sq_trim(store, held->queue, call);
}

typedef struct extension {
    sq_held held;
    int64_t lease;
} extension;

/* Nothing is logged, since a reopen ends every lease. */
static sq_status extend_action(sq_store *store, void *arguments, sq_call *call)
{
    const extension *e = arguments;
    sq_queue *queue = e->held.queue;
    sq_item *entry;
    sq_tree_forget_claims(&store->state.tree);
    SQ_TRY(sq_get_held_at(store, &e->held, 0, &entry, call));
    sq_entry_claim(&store->state, sq_held_cursor(queue, e->held.receipts), entry);
    SQ_TRY(sq_ensure_pages(store, sq_pages_needed(store), call));
    sq_entry_touch(&store->state, sq_held_cursor(queue, e->held.receipts), entry);
    entry->entry.due = e->lease > 0 ? sq_now(store) + e->lease : 0;
    if (e->lease > 0)
        sq_wake_by(store, queue, entry->entry.due);
    return SQ_OK;
}

sq_status sq_extend_lease(sq_queue *queue, sq_receipt receipt, int64_t lease, sq_call *call)
{
    if ((uint64_t)lease > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a lease is out of range");
    return sq_run_action(queue->runtime.store, extend_action,
                         &(extension){{queue, &receipt, .count = 1}, lease}, call);
}
