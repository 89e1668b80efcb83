#include "engine/journal.h"

#include "engine/space.h"

enum {
    ITEMS_PER_NEW_PAGE = SQ_LEAF_ITEMS / 2 - 1,
    LONG_APPLY = 16384, /* items */
};

static sq_status secure_space(sq_store *store, const sq_change *change, bool logged, sq_call *call)
{
    sq_state *state = &store->state;
    const sq_nodes *nodes = &state->tree.nodes;
    /* Each place can split a page, and after that a page takes many items to split. */
    uint64_t pages = sq_pages_needed(store) + change->new_items / ITEMS_PER_NEW_PAGE +
                     sq_min(change->places, nodes->pages.live_count + nodes->dirty);
    if (change->adds) {
        pages += sq_pages_in_reserve(store) / (change->moves ? 2 : 1);
        if (!sq_spares_has_reserve(&state->log.spares))
            SQ_TRY(sq_spares_make_reserve(&state->log.spares, call));
    }
    const sq_draft *draft = logged ? &change->draft : NULL;
    if (sq_has_disk_limits(store))
        SQ_TRY(sq_check_disk_limits(store, draft, pages, change->adds && !change->passes_limits,
                                    call));
    if (state->log.spares.kept > 1 && change->adds && !change->moves)
        SQ_TRY(sq_keep_spare_for_moves(store, draft, call));
    return sq_ensure_pages(store, pages, call);
}

sq_status sq_journal_log(sq_store *store, sq_change *change, sq_frame *frame, sq_call *call)
{
    bool logged = change->durable || change->draft.body_count > 0;
    if (store->records.failed)
        return SQ_FAIL_MEMORY(call);
    change->draft.records = (sq_bytes){store->records.data, store->records.size};
    change->draft.may_take_reserve = !change->adds;
    change->draft.sync_follows = change->durable;
    if (change->new_items > LONG_APPLY)
        sq_blocking(call);
    SQ_TRY(secure_space(store, change, logged, call));
    if (logged && call->non_blocking &&
        !sq_log_has_room_at_hand(&store->state.log, sq_draft_size(&change->draft)))
        return SQ_WOULD_BLOCK;
    sq_status status = SQ_OK;
    call->insists = true;
    if (logged)
        status = sq_log_append(&store->state.log, &change->draft, frame, call);
    else
        *frame = (sq_frame){.records = sq_parse(store->records.data, store->records.size)};
    call->insists = status == SQ_OK;
    return status;
}

void sq_journal_notify(sq_store *store, bool durable)
{
    const sq_log *log = &store->state.log;
    if (durable)
        sq_commit_soon(store);
    if (sq_log_wants_flush(log))
        sq_wake(&store->writer);
}

sq_status sq_journal_applied(sq_store *store, bool durable, sq_status status, sq_call *call)
{
    call->insists = false;
    sq_journal_notify(store, durable);
    if (store->state.has_garbage || sq_checkpoint_is_due(store, 1))
        sq_wake(&store->janitor);
    if (sq_scan_wants_more(&store->state.tree.nodes.pages.scan))
        sq_wake(&store->writer);
    if (status == SQ_OK)
        return SQ_OK;
    sq_store_fail(store, call);
    return status == SQ_CORRUPT ? SQ_CORRUPT : SQ_FAILED;
}

sq_status sq_journal_write(sq_store *store, sq_change *change, sq_call *call)
{
    sq_frame frame;
    SQ_TRY(sq_journal_log(store, change, &frame, call));
    return sq_journal_applied(store, change->durable, sq_state_apply(&store->state, &frame, call),
                              call);
}

sq_status sq_catch_up(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_may_wait(call));
    sq_blocking(call);
    while (sq_checkpoint_is_due(store, SQ_CHECKPOINT_OVERDUE)) {
        if (store->checkpoints.running)
            pthread_cond_wait(&store->changed, &store->lock);
        else
            SQ_TRY(sq_checkpoint(store, SQ_CHECKPOINT_BUSY, call));
        SQ_TRY(sq_check_healthy(store, call));
    }
    return sq_nodes_trim(&store->state.tree.nodes, call);
}

static sq_status retry(sq_store *store, sq_action action, void *arguments, sq_call *call)
{
    SQ_TRY(sq_admit(store, call));
    store->reclaimed = true;
    sq_status status = action(store, arguments, call);
    store->reclaimed = false;
    return status;
}

/* Free pages are given up last: a large ack needs them, and the disk may not give them back. */
sq_status sq_retry_with_room(sq_store *store, sq_action action, void *arguments, sq_call *call)
{
    SQ_TRY(sq_may_wait(call));
    for (bool stuck = false;;) {
        SQ_TRY(stuck ? sq_make_room(store, call) : sq_free_dead_space(store, call));
        uint64_t changes = store->state.changes;
        sq_status status = retry(store, action, arguments, call);
        bool advanced = store->state.changes != changes;
        if (status != SQ_DISK_FULL || (stuck && !advanced))
            return status;
        stuck = !advanced;
    }
}
