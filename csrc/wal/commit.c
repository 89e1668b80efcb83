#include "wal/commit.h"

#include <string.h>

#include "base/watch_list.h"

void sq_commits_init(sq_commits *commits, sq_lock *lock, sq_state *state,
                     sq_checkpoints *checkpoints)
{
    *commits = (sq_commits){.lock = lock, .state = state, .checkpoints = checkpoints};
    sq_condition_init(&commits->ended[0]);
    sq_condition_init(&commits->ended[1]);
    sq_condition_init(&commits->committer.condition);
}

void sq_commits_destroy(sq_commits *commits)
{
    pthread_cond_destroy(&commits->ended[0]);
    pthread_cond_destroy(&commits->ended[1]);
    pthread_cond_destroy(&commits->committer.condition);
}

void sq_commits_wake_all(sq_commits *commits)
{
    sq_watches_notify(&commits->watches, NULL, NULL);
    sq_broadcast(commits->lock, &commits->ended[0]);
    sq_broadcast(commits->lock, &commits->ended[1]);
    sq_signal(commits->lock, &commits->committer.condition);
}

uint64_t sq_confirmed_id(const sq_commits *commits)
{
    if (commits->first_id_running != 0)
        return commits->first_id_running - 1;
    return (commits->first_id_waiting != 0 ? commits->first_id_waiting : commits->state->next_id) -
           1;
}

static bool has_come(const void *part, const sq_watch *watch)
{
    const sq_commits *commits = part;
    return (watch->event == SQ_HAS_CONFIRMED ? sq_confirmed_id(commits) : commits->done) >=
           watch->count;
}

/* Runs without the lock. Bytes in a file that has lost its name would be found by no open. */
static sq_status make_durable(const sq_commits *commits, uint64_t position, sq_call *call)
{
    SQ_TRY(sq_log_sync(&commits->state->log, position, call));
    SQ_TRY(sq_file_verify_name(&commits->checkpoints->root_file->file, call));
    return sq_file_verify_name(&commits->state->tree.nodes.pages.file, call);
}

/* After a step of the wall clock, an open would misread every instant until a root has the skew. */
static sq_status record_skew(sq_checkpoints *checkpoints, sq_call *call)
{
    return sq_clock_skew(checkpoints->clock) == checkpoints->root.skew
               ? SQ_OK
               : sq_checkpoint(checkpoints, SQ_CHECKPOINT_BUSY, call);
}

/* Without the lock, or else they would wake only to wait for that. */
static void wake_waiters(sq_commits *commits, sq_call *call)
{
    pthread_cond_t *served = &commits->ended[commits->begun % 2];
    bool serves = commits->waking > 0;
    if (!serves && commits->waiters[(commits->begun + 1) % 2] == 0)
        return;
    pthread_cond_t *next = &commits->ended[(commits->begun + 1) % 2];
    sq_drop_lock(commits->lock);
    if (serves)
        sq_broadcast(commits->lock, served);
    else
        sq_signal(commits->lock, next); /* to lead it */
    sq_take_lock(commits->lock, call);
}

static sq_status lead(sq_commits *commits, sq_call *call)
{
    sq_lock *lock = commits->lock;
    uint64_t end = sq_log_tail(&commits->state->log);
    commits->running = true;
    commits->running_to = end;
    commits->begun++;
    commits->waiting_since = 0;
    if (commits->first_id_running == 0) /* or else the last commit failed, and left it */
        commits->first_id_running = commits->first_id_waiting;
    commits->first_id_waiting = 0;
    commits->messages_running += commits->messages_waiting;
    commits->messages_waiting = 0;

    sq_replicas *replicas = &commits->checkpoints->replicas;
    sq_replicas_want(replicas, lock, end); /* so that their syncs overlap this one */
    sq_drop_lock(lock);
    sq_status status = make_durable(commits, end, call);
    sq_take_lock(lock, call);
    if (status == SQ_OK)
        status = sq_await_replicas(replicas, lock, end, call);
    if (status == SQ_OK && replicas->leads)
        commits->state->log.stamped = end;
    if (status == SQ_OK)
        status = record_skew(commits->checkpoints, call);

    commits->running = false;
    commits->last_failed = status != SQ_OK;
    if (status == SQ_OK) {
        commits->done = end;
        commits->first_id_running = commits->messages_running = 0;
        commits->count++;
        sq_watches_notify(&commits->watches, has_come, commits);
    } else if (status == SQ_FAILED) {
        sq_fail_store(lock, call);
    } else {
        commits->failure = status;
        commits->cause = *call;
        sq_commit_soon(commits);
    }
    commits->waking = commits->waiters[commits->begun % 2];
    commits->waiters[commits->begun % 2] = 0;
    sq_announce_change(lock);
    wake_waiters(commits, call);
    return status;
}

static uint64_t count_ended(const sq_commits *commits)
{
    return commits->begun - commits->running;
}

/* For the commit with that number. It may end early. */
static void wait_for_commit(sq_commits *commits, uint64_t number, sq_call *call)
{
    commits->waiters[number % 2]++;
    sq_wait(commits->lock, &commits->ended[number % 2], SQ_NEVER, call);
    if (number > count_ended(commits))
        commits->waiters[number % 2]--;
    else if (--commits->waking == 0)
        wake_waiters(commits, call);
}

sq_status sq_commit(sq_commits *commits, uint64_t position, sq_call *call)
{
    while (commits->done < position) {
        sq_blocking(call);
        SQ_TRY(sq_check_healthy(commits->lock, call));
        if (commits->running && position <= commits->running_to)
            wait_for_commit(commits, commits->begun, call);
        else if (commits->running || commits->waking > 0)
            wait_for_commit(commits, commits->begun + 1, call);
        else
            SQ_TRY(lead(commits, call));
    }
    return SQ_OK;
}

/* Returns whether the committer has yet to be told. */
static bool want_at_once(sq_commits *commits)
{
    bool is_new = commits->wanted > commits->done && !commits->wanted_at_once;
    commits->wanted_at_once |= is_new;
    return is_new;
}

void sq_wake_committer(sq_commits *commits)
{
    sq_signal(commits->lock, &commits->committer.condition);
}

static sq_status repeat_failure(const sq_commits *commits, sq_call *call)
{
    const sq_call *cause = &commits->cause;
    call->os_error = cause->os_error;
    call->message_id = cause->message_id;
    call->offset = cause->offset;
    memcpy(call->file, cause->file, sizeof call->file);
    memcpy(call->message, cause->message, sizeof call->message);
    return commits->failure;
}

/* Until the position is done and the id confirmed. The committer does the work, since a commit may
 * outlast the timeout: a leader's waits for its followers, however long they are gone. */
static sq_status await(sq_commits *commits, uint64_t position, uint64_t id, int64_t timeout,
                       sq_call *call)
{
    sq_lock *lock = commits->lock;
    int64_t deadline = sq_steady_time() + (int64_t)sq_min((uint64_t)timeout, SQ_MAX_TIME);
    uint64_t ended = count_ended(commits);
    while (commits->done < position || sq_confirmed_id(commits) < id) {
        /* After a failure a lone store tries here, so that even a short wait meets the error. */
        bool delegate = commits->has_committer && lock->phase == SQ_PHASE_OPEN &&
                        (!commits->last_failed || commits->checkpoints->replicas.leads);
        if (commits->wanted > commits->done && !delegate) {
            SQ_TRY(sq_commit(commits, commits->wanted, call));
            continue;
        }
        SQ_TRY(sq_check_open(lock, call));
        if (commits->last_failed && count_ended(commits) > ended)
            return repeat_failure(commits, call);
        if (want_at_once(commits))
            sq_wake_committer(commits);
        if (sq_steady_time() >= deadline)
            break;
        sq_wait(lock, &lock->changed, deadline, call);
    }
    return SQ_OK;
}

sq_status sq_await_confirm(sq_commits *commits, uint64_t id, int64_t timeout, sq_call *call)
{
    return await(commits, 0, id, timeout, call);
}

sq_status sq_await_commit(sq_commits *commits, uint64_t position, int64_t timeout, sq_call *call)
{
    return await(commits, position, 0, timeout, call);
}

bool sq_commits_watch(sq_commits *commits, sq_watch *watch)
{
    if (watch->event == SQ_HAS_SYNCED)
        watch->count = commits->wanted;
    if (has_come(commits, watch)) {
        watch->notify(watch);
        return false;
    }
    sq_watch_link(&commits->watches, watch);
    return want_at_once(commits);
}
