#include "engine/waking.h"

#include "engine/exits.h"
#include "engine/news.h"
#include "engine/space.h"

typedef struct waking {
    sq_store *store;
    sq_queue *queue;
    int64_t now;
    sq_call *call;
} waking;

static sq_query query_due(const waking *w, uint8_t mark)
{
    sq_query query = sq_query_generation(w->queue->generation, mark);
    query.due = w->now;
    return query;
}

static sq_status next_due(const waking *w, sq_query *query, sq_item **entry)
{
    return sq_entry_next(&w->store->state, w->queue, &w->queue->cursor, query, entry, w->call);
}

/* As with a requeue, only those that have had all their deliveries are logged. */
static sq_status end_leases(const waking *w)
{
    sq_store *store = w->store;
    sq_queue *queue = w->queue;
    sq_selection spent = sq_select_exit(store, queue, SQ_REMOVED_BY_DELIVERY_LIMIT);
    sq_query query = query_due(w, SQ_MARK_UNACKED);
    SQ_TRY(sq_ensure_pages(store, sq_pages_needed(store), w->call));
    for (uint64_t ended = 0; sq_step_has_room(store, &spent, ended, w->call); ended++) {
        sq_item *entry;
        SQ_TRY(next_due(w, &query, &entry));
        if (!entry)
            break;
        if (sq_is_exhausted(queue, entry->entry.deliveries)) {
            SQ_TRY(sq_select_to_remove(store, &spent, &queue->cursor, entry, w->call));
        } else {
            sq_entry_mark(&store->state, queue, &queue->cursor, entry, SQ_MARK_READY);
            sq_became_ready(store, queue, entry->deadline);
        }
    }
    return sq_write_exit(store, &spent, w->call);
}

static sq_status end_delays(const waking *w)
{
    sq_store *store = w->store;
    sq_selection due = sq_select_begin(store, w->queue, (sq_record){.type = SQ_RECORD_DELAY});
    sq_query query = query_due(w, SQ_MARK_DELAYED);
    int64_t deadline = SQ_NEVER;
    while (sq_step_has_room(store, &due, due.count, w->call)) {
        sq_item *entry;
        SQ_TRY(next_due(w, &query, &entry));
        if (!entry)
            break;
        deadline = entry->deadline < deadline ? entry->deadline : deadline;
        sq_select(&due, entry);
        sq_entry_claim(&store->state, &w->queue->cursor, entry);
    }
    SQ_TRY(sq_select_write(store, &due, w->call));
    if (due.count > 0)
        sq_became_ready(store, w->queue, deadline);
    return SQ_OK;
}

sq_status sq_wake_step(sq_store *store, sq_queue *queue, int64_t now, sq_call *call)
{
    const waking w = {store, queue, now, call};
    sq_query sleepers = sq_query_generation(queue->generation, SQ_MARK_UNACKED | SQ_MARK_DELAYED);
    int64_t next = SQ_NEVER;
    sq_tell_strategies(store, call); /* of arrivals, which may be older than those that wake */
    SQ_TRY(sq_check_healthy(store, call));
    if (queue->counts.unacked > 0)
        SQ_TRY(end_leases(&w));
    if (queue->counts.delayed > 0)
        SQ_TRY(end_delays(&w));
    if (queue->counts.unacked + queue->counts.delayed > 0)
        SQ_TRY(sq_entries_earliest(&store->state, queue, &sleepers, &next, call));
    queue->runtime.wake_at = next;
    return SQ_OK;
}
