#include "wal/journal.h"

static bool is_logged(const sq_change *change)
{
    return change->durable || change->draft.body_count > 0;
}

/* Does all that may have to wait, so that the append need not. */
static inline sq_status prepare(sq_journal *journal, sq_change *change, sq_call *call)
{
    sq_journal_task *task = sq_task_of(call);
    sq_log *log = &journal->state->log;
    const sq_draft *draft = &change->draft;
    SQ_TRY(sq_check_healthy(journal->lock, call));
    bool is_staged = task->staged && sq_staged_matches(task->staged, draft);
    change->need.draft = is_logged(change) && !is_staged ? draft : NULL;
    change->need.reclaimed = task->reclaimed;
    SQ_TRY(sq_secure_space(journal->space, &change->need, call));
    if (!is_logged(change) || (!is_staged && sq_log_has_room_at_hand(log, sq_draft_size(draft))))
        return SQ_OK;
    SQ_TRY(sq_may_wait(call));
    return sq_log_prepare(log, draft, &task->staged, call);
}

sq_status sq_journal_log(sq_journal *journal, sq_change *change, sq_frame *frame, sq_call *call)
{
    const sq_buffer *records = &journal->records;
    if (records->failed)
        return SQ_FAIL_MEMORY(call);
    change->draft.records = (sq_bytes){records->data, records->size};
    change->draft.may_take_reserve = !change->need.adds;
    change->draft.sync_follows = change->durable;
    if (change->outlasts_pauses)
        SQ_TRY_IO(call, prepare(journal, change, call));
    else
        SQ_TRY(prepare(journal, change, call));
    sq_status status = SQ_OK;
    call->insists = true;
    if (is_logged(change))
        status = sq_log_append(&journal->state->log, &change->draft, &sq_task_of(call)->staged,
                               frame, call);
    else
        *frame = (sq_frame){.records = sq_parse(records->data, records->size)};
    call->insists = status == SQ_OK;
    SQ_TRY(status);
    journal->state->frames_in_progress++;
    sq_task_of(call)->changes++;
    if (change->persistent_count > 0)
        sq_commits_expect(journal->commits, change->first_persistent, change->persistent_count);
    sq_journal_notify(journal, change->durable);
    return SQ_OK;
}

sq_status sq_journal_fail(sq_journal *journal, sq_status status, sq_call *call)
{
    sq_fail_store(journal->lock, call);
    return status == SQ_CORRUPT ? SQ_CORRUPT : SQ_FAILED;
}

sq_status sq_journal_applied(sq_journal *journal, sq_status status, sq_call *call)
{
    sq_state *state = journal->state;
    call->insists = false;
    state->frames_in_progress--;
    if (state->has_garbage || sq_checkpoint_is_due(journal->checkpoints, 1))
        sq_wake(journal->lock, &journal->maintenance);
    if (sq_scan_wants_more(&state->tree.nodes.pages.scan))
        sq_wake(journal->lock, &journal->writer);
    return status == SQ_OK ? SQ_OK : sq_journal_fail(journal, status, call);
}

sq_status sq_journal_write(sq_journal *journal, sq_change *change, sq_call *call)
{
    sq_frame frame;
    SQ_TRY(sq_journal_log(journal, change, &frame, call));
    return sq_journal_applied(journal, sq_apply_frame(journal->state, &frame, call), call);
}
