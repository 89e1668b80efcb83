#include "engine/upkeep.h"

#include "engine/budget.h"
#include "engine/checkpoint.h"
#include "engine/commit.h"
#include "engine/controller.h"
#include "engine/paging.h"
#include "engine/repack.h"
#include "engine/space.h"
#include "log/body_reader.h"

enum {
    DEAD_SEGMENTS_WORTH_A_CHECKPOINT = 8,
    STEPS_BETWEEN_CHECKPOINTS = 64,
    VACATE_STEP = 128, /* pages */
};

static size_t count_dead_segments(const sq_store *store)
{
    const sq_log *log = &store->state.log;
    size_t dead = 0;
    for (size_t i = 0; i < log->segments.count; i++)
        dead += sq_can_retire(store, &log->segments.items[i]);
    return dead;
}

/* ---- Giving index space back: move pages down from the end of the file, and cut it ---- */

static uint64_t compact_index_pages(const sq_store *store)
{
    const sq_nodes *nodes = &store->state.tree.nodes;
    uint64_t used = nodes->pages.live_count + nodes->dirty;
    return used + used / 8 + SQ_SLACK_PAGES;
}

static sq_status shrink_index(sq_store *store, bool *worked, sq_call *call)
{
    sq_upkeep *upkeep = &store->upkeep;
    sq_tree *tree = &store->state.tree;
    sq_pages *pages = &tree->nodes.pages;
    sq_tree_forget_claims(tree);
    if (!upkeep->vacating) {
        uint64_t fair =
            compact_index_pages(store) + sq_pages_needed(store) + sq_pages_in_reserve(store);
        if (sq_pages_total(pages) <= fair + fair / 8 + 64)
            return SQ_OK;
        upkeep->vacating = *worked = true;
        upkeep->vacate_from = SQ_FIRST_KEY;
        return sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call);
    }
    if (!sq_key_equal(upkeep->vacate_from, SQ_END_KEY)) {
        *worked = true;
        if (pages->free_count < sq_pages_needed(store) + VACATE_STEP && tree->nodes.dirty > 0)
            return sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call);
        uint64_t room = pages->free_count - sq_min(pages->free_count, sq_pages_needed(store));
        sq_status status = sq_tree_vacate(tree, compact_index_pages(store), &upkeep->vacate_from,
                                          (unsigned)sq_min(VACATE_STEP, room + 1), call);
        if (status != SQ_OK)
            upkeep->vacate_from = SQ_END_KEY;
        return status;
    }
    /* This counts as no work, so that a file that will not shrink cannot keep a caller looping. */
    upkeep->vacating = false;
    SQ_TRY(sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call));
    sq_tree_forget_claims(tree);
    return sq_pages_shrink(pages, sq_pages_needed(store) + sq_pages_in_reserve(store), call);
}

static sq_status trim_spares(sq_store *store, sq_call *call)
{
    sq_spares *spares = &store->state.log.spares;
    if (sq_spares_count(spares) <= spares->kept)
        return SQ_OK;
    sq_unlock(store);
    sq_status status = sq_spares_trim(spares, call);
    if (status == SQ_OK)
        status = sq_disk_sync(store->disk, call);
    sq_lock(store, call);
    return status == SQ_OK ? sq_check_healthy(store, call) : status;
}

static sq_status reap_or_repack(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    *worked = store->state.has_garbage;
    return *worked ? sq_reap_some(store, call) : sq_repack_some(store, idle, worked, call);
}

/* Under load the next checkpoint is due as each ends, so other work gets some turns in between. */
static sq_status reclaim(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    sq_upkeep *upkeep = &store->upkeep;
    sq_checkpoint_kind kind = idle ? SQ_CHECKPOINT_TIDY : SQ_CHECKPOINT_BUSY;
    sq_body_readers_prune(&store->state.reader, false);
    size_t dead = upkeep->repack ? 0 : count_dead_segments(store);
    bool due = sq_checkpoint_is_due(store, 1) || dead >= DEAD_SEGMENTS_WORTH_A_CHECKPOINT;
    unsigned owed = upkeep->steps_owed;
    upkeep->steps_owed = 0;
    if (!due || owed > 0)
        SQ_TRY(reap_or_repack(store, idle, worked, call));
    if (*worked) {
        upkeep->steps_owed = owed - (owed > 0);
        return SQ_OK;
    }
    if (due) {
        *worked = true;
        upkeep->steps_owed = STEPS_BETWEEN_CHECKPOINTS;
        return sq_checkpoint(store, kind, call);
    }
    if (!idle)
        return SQ_OK;
    if (count_dead_segments(store) + store->checkpoints.retiring.count > 0 &&
        !store->checkpoints.running) {
        *worked = true;
        return sq_checkpoint(store, kind, call);
    }
    SQ_TRY(trim_spares(store, call));
    return shrink_index(store, worked, call);
}

sq_status sq_upkeep_step(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    *worked = false;
    sq_blocking(call);
    while (store->upkeep.running || (idle && store->checkpoints.running))
        pthread_cond_wait(&store->changed, &store->lock);
    store->upkeep.running = true;
    sq_status status = sq_check_healthy(store, call);
    if (status == SQ_OK)
        status = reclaim(store, idle, worked, call);
    store->upkeep.running = false;
    pthread_cond_broadcast(&store->changed);
    if (status == SQ_FAILED)
        sq_store_fail(store, call);
    if (status == SQ_OK && *worked)
        sq_give_way(store, call);
    return status;
}

void sq_tick(sq_store *store, sq_call *call)
{
    sq_payload_table *shared = &store->state.reader.shared;
    sq_payloads_drop_retired(shared);
    sq_payloads_trim(shared, 0, shared->count);
    store->free_disk = 0;
    store->paging.stuck_at = 0;
    if (!store->config.manual_clock || !store->config.threads)
        sq_control(store);
    sq_rebalance(store, call);
    sq_budget_return_memory(store, call);
}

void sq_tick_for_caller(sq_store *store, sq_call *call)
{
    if (store->config.threads && !store->config.manual_clock)
        return;
    int64_t now = sq_control_time(store);
    if (now < store->tick_at)
        return;
    store->tick_at = now + SQ_TICK;
    if (store->config.threads)
        sq_control(store);
    else
        sq_tick(store, call);
}

/* Does the part of the committer too, where there is none. */
static sq_status step_for_caller(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    *worked = true;
    if (!store->config.threads && store->commits.wanted > store->commits.done)
        return sq_commit(store, store->commits.wanted, call);
    return sq_upkeep_step(store, idle, worked, call);
}

sq_status sq_store_step(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, step_for_caller(store, idle, worked, call), call);
}

static bool has_waste_before(const sq_store *store, uint64_t position)
{
    const sq_segments *segments = &store->state.log.segments;
    for (size_t i = 0; i < segments->count && segments->items[i].start < position; i++)
        if (sq_can_retire(store, &segments->items[i]))
            return true;
    return store->state.has_garbage || sq_repack_is_due(store, true, position);
}

sq_status sq_store_compact(sq_store *store, sq_compaction *progress, bool *done, sq_call *call)
{
    bool worked;
    SQ_TRY(sq_enter(store, call));
    if (progress->next_id == 0)
        *progress = (sq_compaction){store->state.next_id, sq_log_tail(&store->state.log)};
    store->upkeep.compact_before = sq_max(store->upkeep.compact_before, progress->position);
    sq_status status = step_for_caller(store, true, &worked, call);
    /* New messages can make new work for ever. */
    bool busy = store->state.next_id != progress->next_id;
    *done = !worked || (busy && !has_waste_before(store, progress->position));
    return sq_leave(store, status, call);
}
