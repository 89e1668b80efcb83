#include "engine/commit.h"

#include "engine/watches.h"

/* Runs without the lock. */
static sq_status make_durable(sq_store *store, uint64_t position, sq_call *call)
{
    SQ_TRY(sq_log_sync(&store->state.log, position, call));
    SQ_TRY(sq_file_verify_name(&store->roots.file, call));
    return sq_file_verify_name(&store->state.tree.nodes.pages.file, call);
}

static sq_status lead(sq_store *store, sq_call *call)
{
    sq_commits *commits = &store->commits;
    uint64_t end = sq_log_tail(&store->state.log);
    commits->running = true;
    commits->running_to = end;
    commits->begun++;
    commits->waiting_since = 0;
    if (commits->first_id_running == 0) /* or else the last commit failed, and left it */
        commits->first_id_running = commits->first_id_waiting;
    commits->first_id_waiting = 0;
    commits->messages_running += commits->messages_waiting;
    commits->messages_waiting = 0;

    sq_unlock(store);
    sq_status status = make_durable(store, end, call);
    sq_lock(store, call);

    commits->running = false;
    commits->last_failed = status != SQ_OK;
    if (status == SQ_OK) {
        commits->done = end;
        commits->first_id_running = commits->messages_running = 0;
        commits->count++;
        sq_tell_watches(store, &store->watches);
    } else if (status == SQ_FAILED) {
        sq_store_fail(store, call);
    } else {
        sq_commit_soon(store);
    }
    pthread_cond_signal(&commits->ended[(commits->begun + 1) % 2]); /* to lead the next */
    pthread_cond_broadcast(&commits->ended[commits->begun % 2]);
    pthread_cond_broadcast(&store->changed);
    return status;
}

sq_status sq_commit(sq_store *store, uint64_t position, sq_call *call)
{
    sq_commits *commits = &store->commits;
    while (commits->done < position) {
        sq_blocking(call);
        SQ_TRY(sq_check_healthy(store, call));
        uint64_t serving = commits->begun + (position > commits->running_to);
        if (commits->running)
            pthread_cond_wait(&commits->ended[serving % 2], &store->lock);
        else
            SQ_TRY(lead(store, call));
    }
    return SQ_OK;
}

sq_status sq_store_sync(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, sq_commit(store, store->commits.wanted, call), call);
}

uint64_t sq_confirmed_id(const sq_store *store)
{
    const sq_commits *commits = &store->commits;
    if (commits->first_id_running != 0)
        return commits->first_id_running - 1;
    return (commits->first_id_waiting != 0 ? commits->first_id_waiting : store->state.next_id) - 1;
}

sq_status sq_store_confirmed(sq_store *store, uint64_t *id, sq_call *call)
{
    if (sq_is_inherited(store))
        return sq_refuse(store, SQ_CLOSED, call);
    SQ_TRY(sq_lock_to_start(store, call));
    *id = sq_confirmed_id(store);
    sq_unlock(store);
    return SQ_OK;
}

static sq_status await_confirm(sq_store *store, uint64_t id, int64_t timeout, sq_call *call)
{
    int64_t deadline = sq_steady_time() + (int64_t)sq_min((uint64_t)timeout, SQ_MAX_TIME);
    while (sq_confirmed_id(store) < id) {
        bool pending = store->commits.wanted > store->commits.done;
        /* The committer keeps the timeout exact, but cannot hand its errors on. */
        bool delegate = store->committer.started && !store->commits.last_failed &&
                        store->phase == SQ_PHASE_OPEN;
        if (pending && !delegate) {
            SQ_TRY(sq_commit(store, store->commits.wanted, call));
            continue;
        }
        SQ_TRY(sq_check_open(store, call));
        if (pending)
            sq_commit_at_once(store);
        if (sq_steady_time() >= deadline)
            break;
        sq_blocking(call);
        sq_condition_wait_until(&store->changed, &store->lock, deadline);
    }
    return SQ_OK;
}

sq_status sq_store_wait_confirmed(sq_store *store, uint64_t id, int64_t timeout, bool *confirmed,
                                  sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    sq_status status = await_confirm(store, id, timeout, call);
    *confirmed = sq_confirmed_id(store) >= id;
    return sq_leave(store, status, call);
}
