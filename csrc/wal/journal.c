#include "wal/journal.h"

enum {
    MEASURED_AT_ONCE = 16 * SQ_TURN /* payloads */
};

static bool counts_in_reopen(const sq_change *change)
{
    return change->durable || change->draft.body_count > 0;
}

static bool is_logged(const sq_journal *journal, const sq_change *change)
{
    return counts_in_reopen(change) || journal->state->is_shared;
}

/* What a change has while it is being logged. */
typedef struct logging {
    sq_change *change;
    sq_staged *staged;
    bool is_stale;
    uint8_t opening[1 + SQ_RENUMBER_SIZE]; /* a SESSION and a RENUMBER, as far as it needs them */
} logging;

/* A frame that is to be staged keeps room for a RENUMBER, whether or not it will need one. */
static void write_opening(const sq_journal *journal, logging *l)
{
    sq_change *change = l->change;
    uint64_t offset = change->next ? *change->next - change->first : 0;
    uint8_t *end = l->opening;
    if (is_logged(journal, change) && !counts_in_reopen(change))
        *end++ = SQ_RECORD_SESSION;
    if (change->next &&
        (offset > 0 || l->staged || sq_log_stages(&journal->state->log, &change->draft))) {
        sq_write_renumber(end, offset);
        end += SQ_RENUMBER_SIZE;
    }
    change->draft.opening = (sq_bytes){l->opening, (size_t)(end - l->opening)};
}

/* Does all that may have to wait, so that the append need not. After SQ_OK it has not paused since
 * it looked at the store. */
static inline sq_status prepare(sq_journal *journal, logging *l, sq_call *call)
{
    sq_change *change = l->change;
    sq_log *log = &journal->state->log;
    const sq_draft *draft = &change->draft;
    l->is_stale =
        journal->has_paused && change->still_holds && !change->still_holds(change->context, call);
    SQ_TRY(sq_check_healthy(journal->lock, call));
    if (l->is_stale)
        return SQ_OK;
    write_opening(journal, l);
    change->need.draft = is_logged(journal, change) && !l->staged ? draft : NULL;
    change->need.reclaimed = sq_task_of(call)->reclaimed;
    SQ_TRY(sq_secure_space(journal->space, &change->need, call));
    if (change->next) /* the log may have changed its sizes, and with them what it stages */
        write_opening(journal, l);
    if (!is_logged(journal, change) ||
        (!l->staged && sq_log_has_room_at_hand(log, sq_draft_size(draft))))
        return SQ_OK;
    SQ_TRY(sq_may_wait(call));
    return sq_log_prepare(log, draft, &l->staged, call);
}

static inline sq_status append(sq_journal *journal, logging *l, sq_frame *frame, sq_call *call)
{
    const sq_change *change = l->change;
    if (change->outlasts_pauses)
        SQ_TRY_IO(call, prepare(journal, l, call));
    else
        SQ_TRY(prepare(journal, l, call));
    if (l->is_stale)
        return SQ_WOULD_BLOCK;
    if (!is_logged(journal, change)) {
        *frame =
            (sq_frame){.records = sq_parse(change->draft.records.data, change->draft.records.size),
                       .offset = change->next ? *change->next - change->first : 0};
        return SQ_OK;
    }
    call->insists = true;
    sq_status status = sq_log_append(&journal->state->log, &change->draft, l->staged, frame, call);
    call->insists = false;
    if (status == SQ_OK && !counts_in_reopen(change))
        frame->records.at++; /* past the SESSION */
    return status;
}

static void complete_draft(sq_journal *journal, sq_change *change, sq_call *call)
{
    sq_draft *draft = &change->draft;
    draft->opening = (sq_bytes){0};
    draft->records = (sq_bytes){journal->records.data, journal->records.size};
    draft->may_take_reserve = !change->need.adds;
    /* Staging takes a file, which a drain may have to do without on a full disk. */
    draft->may_be_staged =
        change->outlasts_pauses && (change->need.adds || !sq_task_of(call)->reclaimed);
    draft->sync_follows = change->durable;
    bool paused = change->outlasts_pauses && draft->body_count > MEASURED_AT_ONCE && sq_pause(call);
    sq_draft_measure(draft);
    sq_resume(call, paused);
}

/* Before the frame is applied, since that may pause. A generation is taken by applying it. */
static void take_ids(sq_state *state, sq_change *change)
{
    change->first_persistent += *change->next - change->first;
    change->first = *change->next;
    uint64_t logged = sq_min(change->count, change->draft.body_count);
    *change->next += logged;
    sq_skip_ids(state, change->count - logged);
}

sq_status sq_journal_log(sq_journal *journal, sq_change *change, sq_frame *frame, sq_call *call)
{
    logging l = {.change = change};
    if (change->has_notes) {
        const sq_buffer *notes = &((const sq_caller *)call->context)->notes;
        sq_put_bytes(&journal->records, notes->data, notes->size);
        journal->records.failed |= notes->failed;
    }
    if (journal->records.failed)
        return SQ_FAIL_MEMORY(call);
    complete_draft(journal, change, call);
    sq_status status = append(journal, &l, frame, call);
    if (l.staged)
        sq_log_unstage(&journal->state->log, l.staged, call);
    SQ_TRY(status);
    call->insists = true;
    journal->state->frames_in_progress++;
    sq_task_of(call)->changes++;
    sq_task_of(call)->pages_changed += sq_max(journal->state->tree.claimed, change->need.places);
    if (change->next)
        take_ids(journal->state, change);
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
    if (state->has_garbage || sq_checkpoint_is_wanted(journal->checkpoints))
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
