/* Opening and closing a store. */
#include "store/open.h"

#include <stdlib.h>

#include "paging/plugins.h"
#include "paging/strategy.h"
#include "queue/lifetime.h"
#include "queue/notices.h"
#include "queue/notifications.h"
#include "queue/perform.h"
#include "state/opening.h"

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define LAST_COMMIT_WAIT (5 * SQ_SECOND)

sq_config sq_config_default(void)
{
    return (sq_config){
        .segment_size = 8 * MIB,
        .initial_size = 64 * KIB,
        .memory_budget = 64 * MIB,
        .ring_size = 8 * MIB,
        .map_ring = true,
        .threads = true,
    };
}

static void note_remains(void *found, const char *name)
{
    uint64_t start;
    if (sq_segment_parse_name(name, &start) || strcmp(name, SQ_INDEX_FILE) == 0 ||
        strcmp(name, SQ_RING_FILE) == 0)
        *(bool *)found = true;
}

/* The root is the first file to be made, so any other without it is what is left of a store. */
static sq_status open_root(sq_store *store, uint64_t store_id, sq_root *root, bool *is_new,
                           sq_call *call)
{
    bool remains = false;
    SQ_TRY(sq_root_open(&store->root_file, store->disk, root, call));
    if (sq_file_is_open(&store->root_file.file))
        return SQ_OK;
    SQ_TRY(sq_disk_list(store->disk, note_remains, &remains, call));
    if (remains)
        return SQ_FAIL_DAMAGE(call, SQ_ROOT_FILE, 0, "the file is missing");
    *is_new = true;
    *root = sq_root_empty(store_id);
    sq_root first = sq_root_reopened(root);
    return sq_root_create(&store->root_file, store->disk, &first, call);
}

/* ---- Putting the parts together ---- */

static void wake_all(void *owner)
{
    sq_store *store = owner;
    for (size_t i = 0; i < store->state.queues.count; i++)
        sq_queue_wake_all(sq_queue_of(store->state.queues.items[i]));
    sq_announce_notices(&store->engine);
    sq_commits_wake_all(&store->commits);
    sq_broadcast(&store->lock, &store->checkpoints.replicas.more_wanted);
    sq_broadcast(&store->lock, &store->checkpoints.replicas.more_synced);
    sq_signal(&store->lock, &store->journal.writer.condition);
    sq_signal(&store->lock, &store->journal.timer.condition);
    sq_signal(&store->lock, &store->journal.maintenance.condition);
}

static void start_thread(void *owner, sq_sleeper *sleeper)
{
    sq_store *store = owner;
    sq_workers_start(&store->workers, &store->maintenance, sleeper);
}

static void assemble(sq_store *store, sq_disk *disk, const sq_config *config)
{
    sq_lock *lock = &store->lock;
    sq_state *state = &store->state;
    store->disk = disk;
    sq_lock_init(lock, disk, wake_all, store);
    lock->start_thread = start_thread;
    sq_commits_init(&store->commits, lock, state, &store->checkpoints);
    store->checkpoints =
        (sq_checkpoints){lock, state, &store->root_file, .clock = &store->engine.clock};
    store->space = (sq_space){lock, state, &store->checkpoints, config->disk_limit,
                              .min_free_disk = config->min_free_disk};
    store->journal =
        (sq_journal){lock, state, &store->commits, &store->checkpoints, .space = &store->space};
    store->paging = (sq_paging){lock, state, &store->journal, &store->engine.clock,
                                .memory_budget = config->memory_budget};
    store->engine = (sq_engine){lock,
                                state,
                                &store->journal,
                                &store->paging,
                                .sync_always = config->sync_always,
                                .is_leader = config->term.epoch != 0};
    store->maintenance = (sq_maintenance){&store->engine, .compactor.journal = &store->journal};
    sq_condition_init(&store->checkpoints.replicas.more_wanted);
    sq_condition_init(&store->checkpoints.replicas.more_synced);
    sq_condition_init(&store->journal.writer.condition);
    sq_condition_init(&store->journal.timer.condition);
    sq_condition_init(&store->journal.maintenance.condition);
}

void sq_store_free(sq_store *store)
{
    if (!store || sq_is_inherited(&store->lock))
        return;
    SQ_ASSERT(store->lock.phase == SQ_PHASE_CLOSED);
    pthread_cond_destroy(&store->checkpoints.replicas.more_wanted);
    pthread_cond_destroy(&store->checkpoints.replicas.more_synced);
    pthread_cond_destroy(&store->journal.writer.condition);
    pthread_cond_destroy(&store->journal.timer.condition);
    pthread_cond_destroy(&store->journal.maintenance.condition);
    sq_commits_destroy(&store->commits);
    sq_lock_destroy(&store->lock);
    free(store);
}

sq_store *sq_store_stand_in(int64_t skew)
{
    sq_store *store = calloc(1, sizeof *store);
    if (store) {
        assemble(store, NULL, &(sq_config){0});
        store->engine.clock = sq_clock_start(NULL, skew);
        store->lock.phase = SQ_PHASE_CLOSED;
    }
    return store;
}

static sq_status make_small(sq_store *store, sq_call *call)
{
    sq_operation operation;
    sq_operation_begin(&store->engine, &operation, call);
    sq_status status = sq_make_small(&store->maintenance, call);
    sq_task_end(call);
    return status;
}

/* ---- Closing ---- */

static void stop_calls_and_workers(sq_store *store, sq_call *call)
{
    sq_stop_calls(&store->lock, call);
    sq_workers_join(&store->workers, &store->lock, call);
    sq_compactor_stop(&store->maintenance.compactor);
}

static void release_files(sq_store *store, bool has_state)
{
    sq_notice notice;
    sq_checkpoints_free(&store->checkpoints);
    sq_receiver_close(&store->receiver);
    sq_paging_close(&store->paging);
    sq_forget_waiting(&store->engine);
    while (store->engine.notices)
        sq_take_notice(&store->engine, &notice);
    for (size_t i = 0; i < store->state.queues.count; i++)
        sq_queue_stop(sq_queue_of(store->state.queues.items[i]));
    if (has_state)
        sq_state_close(&store->state);
    sq_buffer_free(&store->journal.records);
    free((void *)store->engine.schedule.items);
    sq_file_close(&store->root_file.file);
    store->disk->release(store->disk);
    store->lock.phase = SQ_PHASE_CLOSED;
    sq_announce_change(&store->lock);
}

static sq_status save_everything(sq_store *store, sq_call *call)
{
    /* A replica's log has it all, and only its cluster can tell how much of that is confirmed. */
    if (store->checkpoints.replicas.disk_id != 0)
        return store->lock.failed || store->commits.wanted <= store->commits.done
                   ? SQ_OK
                   : SQ_FAIL(call, SQ_FAILED, "the followers have not confirmed the last changes");
    /* A failed store has said so already, unless that leaves something unconfirmed. */
    if (store->lock.failed && store->commits.wanted <= store->commits.done)
        return SQ_OK;
    SQ_TRY(sq_commit(&store->commits, sq_log_tail(&store->state.log), call));
    SQ_TRY(make_small(store, call));
    sq_status status = sq_checkpoint(&store->checkpoints, SQ_CHECKPOINT_LAST, call);
    if (status == SQ_OK)
        return sq_spares_trim(&store->state.log.spares, call);
    return status == SQ_DISK_FULL ? SQ_OK : status; /* the log has it all */
}

static sq_status close_store(sq_store *store, bool keeps_held, sq_call *call)
{
    sq_lock *lock = &store->lock;
    sq_status status = SQ_OK;
    if (sq_is_inherited(lock))
        return SQ_OK;
    sq_blocking(call);
    sq_take_lock(lock, call);
    if (store->engine.is_leader && sq_takes_calls(lock)) {
        lock->calls++;
        (void)sq_end_call(
            lock, sq_await_commit(&store->commits, store->commits.wanted, LAST_COMMIT_WAIT, call),
            call);
    }
    if (lock->phase == SQ_PHASE_OPEN) {
        stop_calls_and_workers(store, call);
        if (keeps_held && !lock->failed)
            sq_takeover_list_own(&store->state, call);
        status = save_everything(store, call);
        release_files(store, true);
    }
    while (lock->phase != SQ_PHASE_CLOSED)
        sq_wait_for_change(lock, call);
    sq_consult_plugins(&store->paging, call);
    if (!sq_is_inherited(lock))
        sq_drop_lock(lock);
    return status;
}

sq_status sq_store_close(sq_store *store, sq_call *call)
{
    return close_store(store, false, call);
}

sq_status sq_store_hand_over(sq_store *store, sq_call *call)
{
    return close_store(store, true, call);
}

/* ---- Opening ---- */

static sq_status begin_epoch(sq_store *store, const sq_root *root, bool is_new, sq_call *call)
{
    sq_state *state = &store->state;
    for (size_t i = 0; i < state->queues.count; i++)
        sq_queue_start(&store->engine, sq_queue_of(state->queues.items[i]));
    store->opened_at = store->commits.wanted = store->commits.done = sq_log_tail(&state->log);
    store->checkpoints.replicas.wanted = store->checkpoints.replicas.synced = store->opened_at;
    SQ_TRY(sq_schedule_reserve(&store->engine.schedule, state->queues.count, call));
    state->has_garbage &= !is_new;
    if (is_new)
        sq_checkpoints_start_new(&store->checkpoints, root);
    else
        SQ_TRY(sq_checkpoints_start(&store->checkpoints, root, call));
    store->maintenance.skew = store->checkpoints.root.skew;
    return SQ_OK;
}

static sq_status size_files(sq_store *store, sq_call *call)
{
    sq_status status = sq_spares_make_reserve(&store->state.log.spares, call);
    if (status != SQ_DISK_FULL) /* a full disk must open, to be drained */
        SQ_TRY(status);
    SQ_TRY(sq_shrink_log(&store->space, call));
    SQ_TRY(sq_grow_log(&store->space, call));
    return store->engine.is_leader ? SQ_OK : make_small(store, call);
}

static sq_status check_disk_id(const sq_root *root, sq_call *call)
{
    return root->disk_id != 0 && !root->closed
               ? SQ_OK
               : SQ_FAIL(call, SQ_NOT_FOUND, "the store has been opened outside its cluster");
}

static sq_status begin_term(sq_store *store, const sq_root *root, sq_term term, sq_call *call)
{
    sq_replicas *replicas = &store->checkpoints.replicas;
    SQ_TRY(check_disk_id(root, call));
    if (term.epoch <= root->epoch || term.epoch == UINT32_MAX)
        return SQ_FAIL(call, SQ_INVALID, "term %u is not after the store's", term.epoch);
    replicas->disk_id = root->disk_id;
    replicas->keep_from = term.keep_from;
    replicas->leads = true;
    return SQ_OK;
}

static sq_status open_files(sq_store *store, const sq_config *config, const sq_session_start *start,
                            bool *has_state, sq_call *call)
{
    sq_root root;
    bool is_new = false;
    if (config->segment_size < SQ_MIN_SEGMENT || config->segment_size > SQ_MAX_SEGMENT)
        return SQ_FAIL(call, SQ_INVALID, "segment_size must be from 4 KiB to 1 GiB");
    if (config->initial_size > 0 && config->initial_size < SQ_MIN_SEGMENT)
        return SQ_FAIL(call, SQ_INVALID, "initial_size must be 0, or at least 4 KiB");
    SQ_TRY(open_root(store, config->store_id, &root, &is_new, call));
    if (store->engine.is_leader)
        SQ_TRY(begin_term(store, &root, config->term, call));
    else if (start && start->id != 0 && root.disk_id != 0) /* it would confirm without followers */
        return SQ_FAIL(call, SQ_FAILED, "the node that ran the store no longer leads its cluster");
    store->engine.clock = sq_clock_start(config->manual_clock, root.skew);
    *has_state = true;
    SQ_TRY(sq_state_open(&store->state, store->disk, &root, config, start, sizeof(sq_queue), call));
    SQ_TRY(begin_epoch(store, &root, is_new, call));
    SQ_TRY(size_files(store, call));
    return config->threads ? sq_workers_enable(&store->maintenance, call) : SQ_OK;
}

static sq_status follow(sq_store *store, const sq_config *config, uint64_t new_disk_id,
                        bool *has_state, sq_call *call)
{
    sq_root root;
    SQ_TRY(sq_root_open(&store->root_file, store->disk, &root, call));
    if (!sq_file_is_open(&store->root_file.file))
        return SQ_FAIL_DAMAGE(call, SQ_ROOT_FILE, 0, "the file is missing");
    if (new_disk_id == 0)
        SQ_TRY(check_disk_id(&root, call));
    else if (!root.closed || root.version != SQ_FORMAT_VERSION)
        return SQ_FAIL(call, SQ_INVALID, "only a store that is closed can join a cluster");
    store->checkpoints.replicas.disk_id = new_disk_id != 0 ? new_disk_id : root.disk_id;
    store->engine.clock = sq_clock_start(config->manual_clock, root.skew);
    *has_state = true;
    SQ_TRY(sq_state_follow(&store->state, store->disk, &root, config, sizeof(sq_queue), call));
    SQ_TRY(sq_receiver_open(&store->receiver, &store->state.log, root.position, root.epoch,
                            root.closed, call));
    return sq_checkpoints_follow(&store->checkpoints, &root, call);
}

/* How it takes part in a session or a cluster. */
typedef struct role {
    const sq_session_start *start;
    bool follows;
    uint64_t new_disk_id;
} role;

static sq_status open_as(role as, sq_disk *disk, const sq_config *config, sq_store **opened,
                         sq_call *call)
{
    sq_blocking(call);
    sq_store *store = calloc(1, sizeof *store);
    bool has_state = false;
    if (!store) {
        disk->release(disk);
        return SQ_FAIL_MEMORY(call);
    }
    disk->traffic = (sq_traffic){0};
    assemble(store, disk, config);
    sq_take_lock(&store->lock, call);
    sq_status status = as.follows ? follow(store, config, as.new_disk_id, &has_state, call)
                                  : open_files(store, config, as.start, &has_state, call);
    if (status != SQ_OK) {
        stop_calls_and_workers(store, call);
        release_files(store, has_state);
    }
    sq_drop_lock(&store->lock);
    if (status == SQ_OK)
        *opened = store;
    else
        sq_store_free(store);
    return status;
}

sq_status sq_store_open(sq_disk *disk, const sq_config *config, sq_store **opened, sq_call *call)
{
    return open_as((role){0}, disk, config, opened, call);
}

sq_status sq_store_open_in_session(sq_disk *disk, const sq_config *config,
                                   const sq_session_start *start, sq_store **opened, sq_call *call)
{
    return open_as((role){.start = start}, disk, config, opened, call);
}

sq_status sq_follower_open(sq_disk *disk, const sq_config *config, uint64_t new_disk_id,
                           sq_store **opened, sq_call *call)
{
    return open_as((role){.follows = true, .new_disk_id = new_disk_id}, disk, config, opened, call);
}
