#include "workers.h"

#include "store/store.h"

sq_status sim_flush(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_store_check(store, call));
    return sq_log_flush(&store->state.log, call);
}

sq_status sim_step_uncommitted(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    store->commits.has_committer = true;
    sq_status status = sq_store_step(store, idle, worked, call);
    store->commits.has_committer = false;
    return status;
}

uint64_t sim_ring_size(const sq_store *store)
{
    return store->state.log.ring.size;
}

bool sim_has_deferred_leaves(const sq_store *store)
{
    return store->state.tree.nodes.deltas.count > 0;
}

bool sim_has_sieved(const sq_store *store)
{
    return store->state.reader.sieve.taken > 0;
}

static bool is_free(pthread_mutex_t *mutex)
{
    return pthread_mutex_trylock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0;
}

bool sim_is_locked(sq_store *store)
{
    return store->lock.is_taken;
}

bool sim_has_paused_call(sq_store *store)
{
    if (!sq_take_if_free(&store->lock))
        return false;
    bool has_one = store->lock.paused != NULL;
    sq_drop_lock(&store->lock);
    return has_one;
}

bool sim_can_interleave(sq_store *store)
{
    sq_log *log = &store->state.log;
    return store->checkpoints.running && !store->lock.failed && !store->lock.paused &&
           !store->checkpoints.is_outrun && !store->lock.is_taken && is_free(&log->sync_lock) &&
           is_free(&log->flush_lock) && is_free(&log->spares.lock) &&
           !sq_checkpoint_is_due(&store->checkpoints, SQ_CHECKPOINT_OVERDUE - 1);
}

void __real_sq_take_lock_last(sq_lock *lock, sq_call *call);

static sq_store *contended;
static void (*in_a_pause)(void);

void sim_contend(sq_store *store, void (*meanwhile)(void))
{
    contended = meanwhile ? store : NULL;
    in_a_pause = meanwhile;
    store->lock.contenders = meanwhile != NULL;
}

void __wrap_sq_take_lock_last(sq_lock *lock, sq_call *call)
{
    bool is_ours = contended && lock == &contended->lock && lock->contenders > 0;
    if (is_ours) {
        lock->contenders = 0;
        in_a_pause();
    }
    __real_sq_take_lock_last(lock, call);
    if (is_ours)
        lock->contenders = 1;
}
