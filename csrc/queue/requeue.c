#include "queue/requeue.h"

#include "paging/spill.h"
#include "queue/removal.h"
#include "queue/trim.h"

/* No mark is logged: a reopen would make them ready too. */
static sq_status make_ready(sq_engine *engine, const sq_unacked *unacked, sq_call *call)
{
    sq_queue *queue = unacked->queue;
    int64_t deadline = SQ_NEVER;
    sq_item *entry;
    sq_tree_forget_claims(&engine->state->tree);
    for (size_t i = 0; i < unacked->count; i++) {
        SQ_TRY(sq_get_unacked_at(engine, unacked, i, &entry, call));
        sq_entry_claim(engine->state, sq_unacked_cursor(queue, &unacked->receipts[i]), entry);
    }
    SQ_TRY_IO(call, sq_ensure_many_pages(engine->journal->space, 0, call));
    SQ_TRY(sq_log_holding(engine, unacked, unacked->unseen ? SQ_NOTE_TAKE_BACK : SQ_NOTE_RELEASE, 0,
                          call));
    /* What a fetch gives back stays ahead of the reserved messages that came after it. */
    bool reserves = unacked->unseen && queue->reserved.count > 0 &&
                    sq_reserved_prepend(queue, unacked->receipts, unacked->count);
    queue->undelivered += reserves ? unacked->count : 0;
    call->insists = call->non_blocking; /* any other may pause for a page */
    for (size_t i = 0; i < unacked->count; i++) {
        const sq_receipt *receipt = &unacked->receipts[i];
        if (sq_get_entry(engine, queue, receipt, &entry, call) != SQ_OK)
            return SQ_FAILED; /* a page was evicted, and now some are requeued and some not */
        SQ_ASSERT(entry);
        deadline = entry->deadline < deadline ? entry->deadline : deadline;
        sq_entry_mark(engine->state, &queue->state, sq_unacked_cursor(queue, receipt), entry,
                      reserves ? SQ_MARK_UNACKED : SQ_MARK_READY);
        entry->entry.deliveries -= unacked->unseen;
        entry->entry.due = reserves ? SQ_RESERVED : 0;
    }
    call->insists = false;
    sq_became_ready(engine, queue, deadline);
    return SQ_OK;
}

sq_status sq_spill_unacked(sq_engine *engine, const sq_unacked *unacked, sq_call *call)
{
    sq_item *entry;
    for (size_t i = 0; i < unacked->count; i++)
        SQ_TRY(sq_get_unacked_at(engine, unacked, i, &entry, call));
    for (size_t i = 0; i < unacked->count; i++) {
        SQ_TRY(sq_get_unacked_at(engine, unacked, i, &entry, call));
        if (sq_is_memory_only(entry))
            SQ_TRY(sq_spill(engine->journal, &unacked->queue->state,
                            sq_lane_of_entry(&unacked->queue->state, entry),
                            &(uint64_t){entry->key.minor}, 1, call));
    }
    return SQ_OK;
}

SQ_OUTLINED static sq_status make_delayed(sq_engine *engine, const sq_unacked *unacked, int64_t due,
                                          sq_call *call)
{
    sq_queue *queue = unacked->queue;
    sq_selection later = sq_select_begin(engine->journal, &queue->state,
                                         (sq_record){.type = SQ_RECORD_DELAY, .due = due});
    for (size_t i = 0; i < unacked->count; i++) {
        sq_item *entry;
        SQ_TRY(sq_get_unacked_at(engine, unacked, i, &entry, call));
        sq_select(&later, entry);
        sq_entry_claim(engine->state, sq_unacked_cursor(queue, &unacked->receipts[i]), entry);
    }
    later.has_notes = sq_note_answer(engine->state, 0, call);
    SQ_TRY(sq_select_write(engine->journal, &later, call));
    sq_wake_by(engine, queue, due);
    return SQ_OK;
}

SQ_OUTLINED static sq_status remove_exhausted(sq_engine *engine, const sq_unacked *unacked,
                                              sq_call *call)
{
    sq_queue *queue = unacked->queue;
    sq_selection exhausted = sq_select_removal(engine, queue, SQ_REMOVED_BY_DELIVERY_LIMIT);
    for (size_t i = 0; i < unacked->count; i++) {
        const sq_receipt *receipt = &unacked->receipts[i];
        sq_item *entry;
        if (!sq_is_exhausted(queue, receipt->deliveries))
            continue;
        SQ_TRY(sq_get_entry(engine, queue, receipt, &entry, call));
        SQ_ASSERT(entry);
        SQ_TRY(sq_select_to_remove(engine->journal, &exhausted, sq_unacked_cursor(queue, receipt),
                                   entry, call));
    }
    SQ_TRY(sq_write_removal(engine, queue, &exhausted, call));
    sq_ready_left(engine, queue, call);
    return SQ_OK;
}

sq_status sq_requeue(sq_engine *engine, const sq_unacked *unacked, int64_t delay, sq_call *call)
{
    SQ_TRY(delay > 0 ? make_delayed(engine, unacked, sq_now(engine) + delay, call)
                     : make_ready(engine, unacked, call));
    /* If this fails, the fetch that meets them removes them. */
    if (unacked->queue->policy.max_deliveries > 0 && !unacked->unseen &&
        remove_exhausted(engine, unacked, call) == SQ_FAILED)
        return SQ_FAILED;
    SQ_TRY(sq_check_healthy(engine->lock, call));
    return sq_trim(engine, unacked->queue, call);
}
