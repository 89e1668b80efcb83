/* Opening and closing a store. */
#include "engine/store.h"

#include <stdlib.h>

#include "engine/checkpoint.h"
#include "engine/commit.h"
#include "engine/paging.h"
#include "engine/plugins.h"
#include "engine/repack.h"
#include "engine/schedule.h"
#include "engine/workers.h"

#define MIB (UINT64_C(1) << 20)

sq_config sq_config_default(void)
{
    return (sq_config){
        .segment_size = 8 * MIB,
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
static sq_status open_root(sq_store *store, sq_root *root, sq_call *call)
{
    bool remains = false;
    SQ_TRY(sq_root_open(&store->roots, store->disk, root, call));
    if (sq_file_is_open(&store->roots.file))
        return SQ_OK;
    SQ_TRY(sq_disk_list(store->disk, note_remains, &remains, call));
    if (!remains) {
        SQ_TRY(sq_root_create(store->disk, store->config.store_id, call));
        SQ_TRY(sq_root_open(&store->roots, store->disk, root, call));
    }
    if (sq_file_is_open(&store->roots.file))
        return SQ_OK;
    return SQ_FAIL_DAMAGE(call, SQ_ROOT_FILE, 0, "the file is missing");
}

static sq_status begin_epoch(sq_store *store, const sq_root *root, sq_call *call)
{
    sq_state *state = &store->state;
    store->config.segment_size = state->log.segment_size; /* a full disk may have kept it down */
    for (size_t i = 0; i < state->queues.count; i++)
        state->queues.items[i]->runtime.store = store;
    store->opened_at = store->commits.wanted = store->commits.done = sq_log_tail(&state->log);
    SQ_TRY(sq_schedule_reserve(&store->schedule, state->queues.count, call));
    SQ_TRY(sq_checkpoints_init(store, root, call));
    SQ_TRY(sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call));
    sq_status status = sq_spares_make_reserve(&state->log.spares, call);
    if (status != SQ_DISK_FULL) /* a full disk must open, to be drained */
        SQ_TRY(status);
    return store->config.threads ? sq_workers_start(store, call) : SQ_OK;
}

static sq_status open_files(sq_store *store, bool *has_state, sq_call *call)
{
    sq_root root;
    uint64_t segment_size = store->config.segment_size;
    if (segment_size < SQ_MIN_SEGMENT || segment_size > SQ_MAX_SEGMENT)
        return SQ_FAIL(call, SQ_INVALID, "segment_size must be from 4 KiB to 1 GiB");
    SQ_TRY(open_root(store, &root, call));
    store->clock = sq_clock_start(store->config.manual_clock, 0);
    *has_state = true;
    SQ_TRY(sq_state_open(&store->state, store->disk, &root, &store->config, call));
    return begin_epoch(store, &root, call);
}

static void stop_calls_and_workers(sq_store *store, sq_call *call)
{
    store->phase = SQ_PHASE_CLOSING;
    sq_wake_everyone(store);
    while (store->calls > 0)
        pthread_cond_wait(&store->changed, &store->lock);
    sq_workers_join(store, call);
}

static void release_files(sq_store *store, bool has_state)
{
    sq_repack_stop(store);
    sq_checkpoints_free(store);
    sq_paging_close(store);
    if (has_state)
        sq_state_close(&store->state);
    sq_buffer_free(&store->records);
    free((void *)store->schedule.items);
    sq_file_close(&store->roots.file);
    store->disk->release(store->disk);
    store->phase = SQ_PHASE_CLOSED;
    pthread_cond_broadcast(&store->changed);
}

sq_status sq_store_open(sq_disk *disk, const sq_config *config, sq_store **opened, sq_call *call)
{
    sq_blocking(call);
    sq_store *store = calloc(1, sizeof *store);
    if (!store) {
        disk->release(disk);
        return SQ_FAIL_MEMORY(call);
    }
    store->disk = disk;
    disk->traffic = (sq_traffic){0};
    store->config = *config;
    store->fork_generation = sq_fork_generation;
    pthread_mutex_init(&store->lock, NULL);
    sq_condition_init(&store->changed);
    sq_condition_init(&store->commits.ended[0]);
    sq_condition_init(&store->commits.ended[1]);
    sq_condition_init(&store->writer.wake);
    sq_condition_init(&store->committer.wake);
    sq_condition_init(&store->janitor.wake);

    bool has_state = false;
    sq_lock(store, call);
    sq_status status = open_files(store, &has_state, call);
    if (status != SQ_OK) {
        stop_calls_and_workers(store, call);
        release_files(store, has_state);
    }
    sq_unlock(store);
    if (status == SQ_OK)
        *opened = store;
    else
        sq_store_free(store);
    return status;
}

static sq_status save_everything(sq_store *store, sq_call *call)
{
    /* A failed store has said so already, unless that leaves something unconfirmed. */
    if (store->failed && store->commits.wanted <= store->commits.done)
        return SQ_OK;
    SQ_TRY(sq_commit(store, sq_log_tail(&store->state.log), call));
    sq_status status = sq_checkpoint(store, SQ_CHECKPOINT_LAST, call);
    if (status == SQ_OK)
        return sq_spares_trim(&store->state.log.spares, call);
    return status == SQ_DISK_FULL ? SQ_OK : status; /* the log has it all */
}

sq_status sq_store_close(sq_store *store, sq_call *call)
{
    sq_status status = SQ_OK;
    if (sq_is_inherited(store))
        return SQ_OK;
    sq_blocking(call);
    sq_lock(store, call);
    if (store->phase == SQ_PHASE_OPEN) {
        stop_calls_and_workers(store, call);
        status = save_everything(store, call);
        release_files(store, true);
    }
    while (store->phase != SQ_PHASE_CLOSED)
        pthread_cond_wait(&store->changed, &store->lock);
    sq_consult_plugins(store, call);
    if (!sq_is_inherited(store))
        sq_unlock(store);
    return status;
}

void sq_store_free(sq_store *store)
{
    if (!store || sq_is_inherited(store))
        return;
    SQ_ASSERT(store->phase == SQ_PHASE_CLOSED);
    pthread_cond_destroy(&store->writer.wake);
    pthread_cond_destroy(&store->committer.wake);
    pthread_cond_destroy(&store->janitor.wake);
    pthread_cond_destroy(&store->commits.ended[0]);
    pthread_cond_destroy(&store->commits.ended[1]);
    pthread_cond_destroy(&store->changed);
    pthread_mutex_destroy(&store->lock);
    free(store);
}
