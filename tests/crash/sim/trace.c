#include "trace.h"

#include "heap.h"
#include "queue/removal.h"
#include "store/store.h"

sq_status __real_sq_journal_log(sq_journal *journal, sq_change *change, sq_frame *frame,
                                sq_call *call);
sq_status __real_sq_journal_write(sq_journal *journal, sq_change *change, sq_call *call);
void __real_sq_entry_mark(sq_state *state, sq_queue_state *queue, const sq_cursor *cursor,
                          sq_item *entry, uint8_t mark);
sq_status __real_sq_tree_look_up(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_item **item,
                                 sq_call *call);

sim_trace sim_traced;

static void add(sim_event event)
{
    sim_trace *trace = &sim_traced;
    trace->events = sim_reserve(trace->events, &trace->capacity, trace->count + 1, sizeof event);
    event.next_id = sim_next_id(trace->store);
    trace->events[trace->count++] = event;
}

static bool describe(const sq_record *record, sim_event *event)
{
    event->queue = record->object;
    switch (record->type) {
    case SQ_RECORD_REMOVE:
    case SQ_RECORD_DEAD_LETTER:
        event->kind = record->type == SQ_RECORD_DEAD_LETTER ? SIM_DOOMED : SIM_REMOVED;
        event->reason = record->reason;
        return record->reason == SQ_REMOVED_BY_EXPIRY || record->reason == SQ_REMOVED_BY_OVERFLOW ||
               record->reason == SQ_REMOVED_BY_DELIVERY_LIMIT;
    case SQ_RECORD_DELIVER:
        event->kind = SIM_DELIVERED;
        return true;
    case SQ_RECORD_DELAY:
        event->kind = SIM_WOKEN;
        return record->due == 0;
    default:
        return false;
    }
}

sq_status __wrap_sq_journal_log(sq_journal *journal, sq_change *change, sq_frame *frame,
                                sq_call *call)
{
    sq_status status = __real_sq_journal_log(journal, change, frame, call);
    if (!sim_traced.store || journal != &sim_traced.store->journal ||
        (status != SQ_OK && status != SQ_FAILED))
        return status;
    sim_traced.general_changes++;
    sq_frame written = {.records = sq_parse(journal->records.data, journal->records.size)};
    sim_event event = {.step = sim_traced.count};
    sq_record record;
    sq_get_record(&written, &record);
    for (sq_run run; describe(&record, &event) && sq_get_run(&written.records, &run); add(event)) {
        event.first = run.first;
        event.count = run.count;
    }
    return status;
}

sq_status __wrap_sq_journal_write(sq_journal *journal, sq_change *change, sq_call *call)
{
    sim_traced.general_changes += sim_traced.store != NULL;
    return __real_sq_journal_write(journal, change, call);
}

void __wrap_sq_entry_mark(sq_state *state, sq_queue_state *queue, const sq_cursor *cursor,
                          sq_item *entry, uint8_t mark)
{
    bool returned = entry->mark == SQ_MARK_UNACKED && mark == SQ_MARK_READY;
    if (sim_traced.store && state == &sim_traced.store->state &&
        (returned || mark == SQ_MARK_DAMAGED))
        add((sim_event){.step = sim_traced.count,
                        .queue = queue->id,
                        .first = entry->key.minor,
                        .count = 1,
                        .kind = returned ? SIM_RETURNED : SIM_SET_ASIDE});
    __real_sq_entry_mark(state, queue, cursor, entry, mark);
}

sq_status __wrap_sq_tree_look_up(sq_tree *tree, sq_cursor *cursor, sq_key key, sq_item **item,
                                 sq_call *call)
{
    sim_traced.look_ups++;
    return __real_sq_tree_look_up(tree, cursor, key, item, call);
}

uint64_t sim_next_id(const sq_store *store)
{
    return store->state.next_id;
}

uint64_t sim_log_tail(const sq_store *store)
{
    return sq_log_tail(&store->state.log);
}

bool sim_has_failed(const sq_store *store)
{
    return store->lock.failed;
}

bool sim_routing_is_behind(const sq_store *store)
{
    return sq_outbox_is_crowded(&store->engine);
}
