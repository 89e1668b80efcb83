/* How the state is changed: look, write records, then log them and apply them.
 *
 * Looking loads the pages that will change and claims space for them, so nearly all that can go
 * wrong does so before the frame is logged. If applying it fails anyway, the store fails, and the
 * next open applies it. */
#ifndef SQ_JOURNAL_H
#define SQ_JOURNAL_H

#include "engine/checkpoint.h"
#include "engine/commit.h"
#include "engine/paging.h"
#include "state/apply.h"
#include "state/entries.h"

typedef struct sq_change {
    sq_draft draft;     /* apart from its records, which are `store->records` */
    uint32_t new_items; /* in the index */
    uint32_t places;    /* how many separate places they go to */
    bool durable;       /* a reopen must see it */
    bool adds;          /* it may not use the reserve */
    bool moves;         /* though it may use the part that is for moving dead letters */
    bool passes_limits; /* as a drain does, once nothing more can be reclaimed */
} sq_change;

/* Starts a change. */
static inline sq_buffer *sq_journal_begin(sq_store *store)
{
    sq_tree_forget_claims(&store->state.tree);
    sq_buffer_reset(&store->records);
    return &store->records;
}

/* Logs the change and applies it. One that neither lasts nor has payloads is not logged. */
sq_status sq_journal_write(sq_store *store, sq_change *change, sq_call *call);

/* The same in two halves, for a caller that applies the frame itself and reports how that went. */
sq_status sq_journal_log(sq_store *store, sq_change *change, sq_frame *frame, sq_call *call);
sq_status sq_journal_applied(sq_store *store, bool durable, sq_status status, sq_call *call);

/* Tells the background threads what the latest frame asks of them. */
void sq_journal_notify(sq_store *store, bool durable);

/* A change made of one record and its list of runs, built from entries given in order. */
typedef struct sq_selection {
    sq_record record;
    sq_queue *queue;
    sq_run_writer runs;
    uint64_t count;
    bool durable;
} sq_selection;

/* Adds to a change that has begun. */
static inline sq_selection sq_select_more(sq_store *store, sq_queue *queue, sq_record record)
{
    record.object = queue->id;
    sq_put_record(&store->records, &record);
    return (sq_selection){record, queue, .runs.buffer = &store->records};
}

static inline sq_selection sq_select_begin(sq_store *store, sq_queue *queue, sq_record record)
{
    sq_journal_begin(store);
    return sq_select_more(store, queue, record);
}

static inline sq_record sq_removal_record(sq_removal reason)
{
    return (sq_record){.type = SQ_RECORD_REMOVE, .reason = reason};
}

static inline void sq_select(sq_selection *selection, const sq_item *entry)
{
    sq_add_to_runs(&selection->runs, sq_lane_of(entry->key), entry->key.minor);
    selection->durable |= sq_entry_is_durable(entry);
    selection->count++;
}

/* Selects the entry under the cursor, and claims the pages that removing it will change. */
static inline sq_status sq_select_to_remove(sq_store *store, sq_selection *selection,
                                            const sq_cursor *cursor, const sq_item *entry,
                                            sq_call *call)
{
    sq_select(selection, entry);
    return sq_entry_claim_removal(&store->state, cursor, entry, call);
}

static inline sq_status sq_select_apply(sq_store *store, const sq_selection *selection,
                                        sq_frame *frame, sq_call *call)
{
    sq_record written;
    if (selection->runs.run.count == selection->count)
        return sq_apply_run(&store->state, &selection->record, selection->queue,
                            selection->runs.run, call);
    sq_get_record(frame, &written);
    return sq_apply_runs(&store->state, &selection->record, selection->queue, frame, call);
}

static inline sq_status sq_select_write(sq_store *store, sq_selection *selection, sq_call *call)
{
    if (selection->count == 0)
        return SQ_OK;
    sq_end_runs(&selection->runs);
    bool dooms = selection->record.type == SQ_RECORD_DEAD_LETTER;
    sq_change change = {.new_items = dooms ? (uint32_t)selection->count : 0,
                        .places = dooms,
                        .durable = selection->durable};
    sq_frame frame;
    SQ_TRY(sq_journal_log(store, &change, &frame, call));
    sq_status status = sq_select_apply(store, selection, &frame, call);
    if (dooms)
        call->doomed = store->state.next_outbox_entry;
    return sq_journal_applied(store, selection->durable, status, call);
}

/* ---- Calls that make changes ---- */

enum {
    SQ_CACHE_OVERRUN = 64 /* nodes; more means that evictions are failing */
};

SQ_RARE sq_status sq_catch_up(sq_store *store, sq_call *call);

/* Calls for background work when it is due, and says whether callers have to wait for that. */
static inline bool sq_is_behind(sq_store *store)
{
    const sq_nodes *nodes = &store->state.tree.nodes;
    bool behind = nodes->in_use > nodes->limit + SQ_CACHE_OVERRUN;
    if (sq_checkpoint_is_due(store, 1)) {
        sq_wake(&store->janitor);
        behind |= sq_checkpoint_is_due(store, SQ_CHECKPOINT_OVERDUE);
    }
    return behind;
}

/* It may drop the lock. */
static inline sq_status sq_admit(sq_store *store, sq_call *call)
{
    return sq_is_behind(store) ? sq_catch_up(store, call) : SQ_OK;
}

/* Between the changes of a long call. */
static inline sq_status sq_pause(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_may_wait(call));
    sq_rebalance(store, call);
    sq_give_way(store, call);
    SQ_TRY(sq_check_healthy(store, call));
    return sq_admit(store, call);
}

/* If it returns SQ_DISK_FULL it is run again after room has been made, for as long as that lets
 * it get further. */
typedef sq_status (*sq_action)(sq_store *store, void *arguments, sq_call *call);

SQ_RARE sq_status sq_retry_with_room(sq_store *store, sq_action action, void *arguments,
                                     sq_call *call);

static inline sq_status sq_run_action_and_commit(sq_store *store, sq_action action, void *arguments,
                                                 bool commit, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    uint64_t wanted_before = store->commits.wanted;
    sq_status status = sq_admit(store, call);
    if (status == SQ_OK)
        status = action(store, arguments, call);
    if (status == SQ_DISK_FULL)
        status = sq_retry_with_room(store, action, arguments, call);
    /* The change has been made, so a commit that fails in any way leaves its fate unknown. */
    if (commit && status == SQ_OK && store->commits.wanted != wanted_before &&
        sq_commit(store, store->commits.wanted, call) != SQ_OK)
        status = SQ_FAILED;
    return store->paging.count > 0 ? sq_leave_paged(store, status, call)
                                   : sq_leave(store, status, call);
}

static inline sq_status sq_run_action(sq_store *store, sq_action action, void *arguments,
                                      sq_call *call)
{
    return sq_run_action_and_commit(store, action, arguments,
                                    store->config.sync_always && !call->non_blocking, call);
}

#endif
