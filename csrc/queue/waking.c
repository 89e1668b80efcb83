#include "queue/waking.h"

#include "queue/limits.h"
#include "queue/removal.h"

typedef struct waking {
    sq_engine *engine;
    sq_queue *queue;
    int64_t now;
    sq_call *call;
} waking;

static sq_query query_due(const waking *w, uint8_t mark)
{
    sq_query query = sq_query_generation(w->queue->state.generation, mark);
    query.due = w->now;
    return query;
}

/* As with a requeue, only those that have had all their deliveries are logged. */
static sq_status end_leases(const waking *w)
{
    sq_engine *engine = w->engine;
    sq_queue *queue = w->queue;
    sq_selection exhausted = sq_select_removal(engine, queue, SQ_REMOVED_BY_DELIVERY_LIMIT);
    sq_query query = query_due(w, SQ_MARK_UNACKED);
    SQ_TRY(sq_ensure_pages(engine->journal->space, 0, w->call));
    for (uint64_t ended = 0; sq_step_has_room(engine, &exhausted, ended, w->call); ended++) {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, w->queue, &query, &entry, w->call));
        if (!entry)
            break;
        if (sq_is_exhausted(queue, entry->entry.deliveries)) {
            SQ_TRY(sq_select_to_remove(engine->journal, &exhausted, &queue->state.cursor, entry,
                                       w->call));
        } else {
            sq_entry_mark(engine->state, &queue->state, &queue->state.cursor, entry, SQ_MARK_READY);
            sq_became_ready(engine, queue, entry->deadline);
        }
    }
    return sq_write_removal(engine, queue, &exhausted, w->call);
}

static sq_status end_delays(const waking *w)
{
    sq_engine *engine = w->engine;
    sq_selection due =
        sq_select_begin(engine->journal, &w->queue->state, (sq_record){.type = SQ_RECORD_DELAY});
    sq_query query = query_due(w, SQ_MARK_DELAYED);
    int64_t deadline = SQ_NEVER;
    while (sq_step_has_room(engine, &due, due.count, w->call)) {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, w->queue, &query, &entry, w->call));
        if (!entry)
            break;
        deadline = entry->deadline < deadline ? entry->deadline : deadline;
        sq_select(&due, entry);
        sq_entry_claim(engine->state, &w->queue->state.cursor, entry);
    }
    SQ_TRY(sq_select_write(engine->journal, &due, w->call));
    if (due.count > 0)
        sq_became_ready(engine, w->queue, deadline);
    return SQ_OK;
}

sq_status sq_wake_step(sq_engine *engine, sq_queue *queue, int64_t now, sq_call *call)
{
    const waking w = {engine, queue, now, call};
    sq_query sleepers =
        sq_query_generation(queue->state.generation, SQ_MARK_UNACKED | SQ_MARK_DELAYED);
    int64_t next = SQ_NEVER;
    SQ_TRY(sq_tell_strategies(engine->paging,
                              call)); /* of arrivals, which may be older than those that wake */
    if (queue->state.counts.unacked > 0)
        SQ_TRY(end_leases(&w));
    if (queue->state.counts.delayed > 0)
        SQ_TRY(end_delays(&w));
    if (queue->state.counts.unacked + queue->state.counts.delayed > 0)
        SQ_TRY_IO(call, sq_entries_earliest(engine->state, &queue->state, &sleepers, &next, call));
    queue->wake_at = next;
    return SQ_OK;
}
