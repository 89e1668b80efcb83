/* A change made of one record and its list of runs, built from entries that are given in order. */
#ifndef SQ_SELECTION_H
#define SQ_SELECTION_H

#include "state/entries.h"
#include "wal/journal.h"

typedef struct sq_selection {
    sq_record record;
    sq_run_writer runs;
    uint64_t count;
    bool durable, has_notes;
} sq_selection;

static inline sq_record sq_removal_record(sq_removal reason)
{
    return (sq_record){.type = SQ_RECORD_REMOVE, .reason = reason};
}

/* Adds to a change that has begun. */
static inline sq_selection sq_select_more(sq_journal *journal, const sq_queue_state *queue,
                                          sq_record record)
{
    record.object = queue->id;
    sq_put_record(&journal->records, &record);
    return (sq_selection){record, .runs.buffer = &journal->records};
}

static inline sq_selection sq_select_begin(sq_journal *journal, const sq_queue_state *queue,
                                           sq_record record)
{
    sq_journal_begin(journal);
    return sq_select_more(journal, queue, record);
}

static inline void sq_select(sq_selection *selection, const sq_item *entry)
{
    sq_add_to_runs(&selection->runs, sq_lane_of(entry->key), entry->key.minor);
    selection->durable |= sq_entry_is_durable(entry);
    selection->count++;
}

/* Selects the entry under the cursor, and claims the pages that removing it will change. It may
 * pause. */
static inline sq_status sq_select_to_remove(sq_journal *journal, sq_selection *selection,
                                            const sq_cursor *cursor, const sq_item *entry,
                                            sq_call *call)
{
    sq_select(selection, entry);
    if (sq_stands_alone(entry))
        return sq_entry_claim_removal(journal->state, cursor, entry, call);
    const sq_item copy = *entry;
    SQ_TRY_IO(call, sq_entry_claim_removal(journal->state, cursor, &copy, call));
    return SQ_OK;
}

/* The record is applied as it was given, since the end of a lease is not logged. */
static inline sq_status sq_select_write(sq_journal *journal, sq_selection *selection, sq_call *call)
{
    if (selection->count == 0)
        return SQ_OK;
    sq_end_runs(&selection->runs);
    bool to_outbox = selection->record.type == SQ_RECORD_DEAD_LETTER;
    sq_change change = {
        .need = {.new_items = to_outbox ? selection->count : 0, .places = to_outbox},
        .durable = selection->durable,
        .has_notes = selection->has_notes,
        .outlasts_pauses = true};
    sq_frame frame;
    sq_record written;
    SQ_TRY(sq_journal_log(journal, &change, &frame, call));
    sq_get_record(&frame, &written);
    const sq_applier applier = {journal->state, &frame, call, NULL};
    sq_status status = sq_apply_record(&applier, &selection->record);
    if (status == SQ_OK && selection->has_notes)
        status = sq_apply_frame(journal->state, &frame, call);
    return sq_journal_applied(journal, status, call);
}

#endif
