#include "queue/removal.h"

enum {
    OUTBOX_ENTRIES_TO_A_PAGE = 16,
    /* The reserve lends room for so many that wait, and for a step of so many more. The rest of it
     * is for moving and draining them. */
    FEW_OUTBOX_ENTRIES = 128,
};

bool sq_outbox_is_crowded(const sq_engine *engine)
{
    return engine->state->outbox_entries >= FEW_OUTBOX_ENTRIES;
}

static uint64_t pages_for_outbox(const sq_engine *engine, uint64_t count, bool may_borrow)
{
    return count / OUTBOX_ENTRIES_TO_A_PAGE +
           (may_borrow ? 0 : sq_pages_in_reserve(engine->journal->space));
}

sq_status sq_write_removal(sq_engine *engine, sq_queue *queue, sq_selection *selection,
                           sq_call *call)
{
    bool die = selection->record.type == SQ_RECORD_DEAD_LETTER && selection->count > 0;
    if (die && sq_outbox_is_crowded(engine))
        SQ_TRY(sq_ensure_pages(engine->journal->space,
                               pages_for_outbox(engine, selection->count, false), call));
    SQ_TRY(sq_select_write(engine->journal, selection, call));
    queue->removed[selection->record.reason] += selection->count;
    if (die)
        sq_adopt_letters(engine, queue, call);
    return SQ_OK;
}

bool sq_step_has_room(sq_engine *engine, const sq_selection *step, uint64_t taken, sq_call *call)
{
    uint64_t pages = SQ_MAX_LEVEL + sq_pages_for_a_row(engine->journal->space);
    if (step->record.type == SQ_RECORD_DEAD_LETTER)
        pages += pages_for_outbox(
            engine, step->count, step->count < FEW_OUTBOX_ENTRIES && !sq_outbox_is_crowded(engine));
    return taken == 0 ||
           (taken < SQ_STEP && sq_ensure_pages(engine->journal->space, pages, call) == SQ_OK);
}

sq_status sq_remove_ready(sq_engine *engine, sq_removal_step *step, sq_call *call)
{
    sq_queue *queue = step->queue;
    sq_selection leaving = sq_select_removal(engine, queue, step->reason);
    step->more = true;
    while (step->count < step->most && sq_step_has_room(engine, &leaving, step->count, call)) {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, queue, &step->query, &entry, call));
        step->more = entry && step->takes(step, entry);
        if (!step->more)
            break;
        sq_lane *lane = sq_lane_of_entry(&queue->state, entry);
        bool is_first = step->count++ == 0 && step->query.due == SQ_NEVER && step->query.below == 0;
        if (is_first && lane->number == sq_lane_of(entry->key))
            lane->floor = entry->key.minor;
        step->bytes += entry->entry.body_size;
        SQ_TRY(sq_select_to_remove(engine->journal, &leaving, &queue->state.cursor, entry, call));
    }
    SQ_TRY(sq_write_removal(engine, queue, &leaving, call));
    if (leaving.count > 0)
        sq_ready_left(engine, queue, call);
    return SQ_OK;
}
