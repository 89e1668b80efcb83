#include "wal/pause.h"

static sq_journal *journal_of(const sq_task *task)
{
    return ((const sq_journal_task *)task)->journal;
}

static bool is_wanted(const sq_task *task)
{
    return atomic_load_explicit(&journal_of(task)->lock->contenders, memory_order_relaxed) > 0;
}

static sq_buffer take(sq_buffer *buffer)
{
    sq_buffer taken = *buffer;
    *buffer = (sq_buffer){0};
    return taken;
}

static void put_back(sq_buffer *buffer, sq_buffer taken)
{
    sq_buffer_free(buffer);
    *buffer = taken;
}

static void pause_task(sq_task *task)
{
    sq_journal_task *own = (sq_journal_task *)task;
    sq_journal *journal = own->journal;
    sq_state *state = journal->state;
    own->records = take(&journal->records);
    own->contents = take(&state->log.contents); /* which a frame in progress points into */
    own->claimed = state->tree.claimed;
    journal->space->claimed_by_paused += own->claimed;
    sq_tree_forget_claims(&state->tree);
    own->is_long |= task->turns > 0 || state->log.staged_bytes > 0;
    if (own->is_long)
        journal->long_call_at = journal->checkpoints->number;
    task->next_paused = journal->lock->paused;
    journal->lock->paused = task;
    sq_drop_lock(journal->lock);
}

static void resume_task(sq_task *task, sq_call *call)
{
    sq_journal_task *own = (sq_journal_task *)task;
    sq_journal *journal = own->journal;
    sq_state *state = journal->state;
    sq_take_lock_last(journal->lock, call);
    sq_task **link = &journal->lock->paused;
    while (*link != task)
        link = &(*link)->next_paused;
    *link = task->next_paused;
    journal->has_paused = true;
    put_back(&journal->records, own->records);
    put_back(&state->log.contents, own->contents);
    sq_tree_forget_claims(&state->tree);
    state->tree.claimed = own->claimed;
    journal->space->claimed_by_paused -= own->claimed;
    sq_announce_change(journal->lock);
}

static void warm(const sq_task *task, const sq_file_range *range)
{
    sq_disk_warm(journal_of(task)->state->log.disk, range);
}

const sq_pauser sq_journal_pauser = {is_wanted, pause_task, resume_task, warm};

void sq_task_free_buffers(sq_call *call)
{
    sq_journal_task *own = sq_task_of(call);
    const sq_journal *journal = own->journal;
    if (!sq_buffer_is_large(&journal->records) &&
        !sq_buffer_is_large(&journal->state->log.contents))
        return;
    sq_let_go(journal->lock, call);
    if (!sq_pause(call))
        return;
    sq_buffer_reset(&own->records);
    sq_buffer_reset(&own->contents);
    sq_resume(call, true);
}

sq_status sq_await_holder(sq_lock *lock, sq_call *call)
{
    call->task->awaits_queue = false;
    SQ_TRY(sq_may_wait(call));
    sq_let_go(lock, call);
    if (lock->paused)
        sq_wait_for_change(lock, call);
    return sq_check_healthy(lock, call);
}
