#include "store/maintenance.h"

#include "log/body_reader.h"
#include "paging/controller.h"
#include "queue/letter_sources.h"
#include "state/seen_keys.h"

enum {
    DEAD_SEGMENTS_WORTH_A_CHECKPOINT = 8,
    STEPS_BETWEEN_CHECKPOINTS = 64,
    VACATE_STEP = 128, /* pages */
    /* A small store takes no more than this many pages and least segments. */
    SMALL_PAGES = 128,
    SMALL_SEGMENTS = 7,
};

static size_t count_dead_segments(const sq_checkpoints *checkpoints)
{
    const sq_segments *segments = &checkpoints->state->log.segments;
    size_t dead = 0;
    for (size_t i = 0; i < segments->count; i++)
        dead += sq_can_retire(checkpoints, &segments->items[i]);
    return dead;
}

/* ---- Giving index space back: move pages down from the end of the file, and cut it ---- */

static uint64_t compact_index_pages(const sq_nodes *nodes)
{
    uint64_t used = nodes->pages.live_count + nodes->dirty;
    return used + used / 8 + SQ_SLACK_PAGES;
}

static sq_status vacate_some(sq_maintenance *maintenance, sq_space *space, sq_call *call)
{
    sq_tree *tree = &space->state->tree;
    uint64_t free_count = tree->nodes.pages.free_count, needed = sq_pages_needed(space);
    if (free_count < needed + VACATE_STEP && tree->nodes.dirty > 0)
        return sq_checkpoint(space->checkpoints, SQ_CHECKPOINT_TIDY, call);
    uint64_t room = free_count - sq_min(free_count, needed);
    return sq_tree_vacate(tree, compact_index_pages(&tree->nodes), &maintenance->vacate_from,
                          (unsigned)sq_min(VACATE_STEP, room + 1), call);
}

static sq_status shrink_index(sq_maintenance *maintenance, sq_space *space, bool *worked,
                              sq_call *call)
{
    sq_tree *tree = &space->state->tree;
    sq_tree_forget_claims(tree);
    if (!maintenance->vacating) {
        uint64_t fair =
            compact_index_pages(&tree->nodes) + sq_pages_needed(space) + sq_pages_in_reserve(space);
        if (sq_pages_total(&tree->nodes.pages) <= fair + fair / 8 + 64)
            return SQ_OK;
        maintenance->vacating = *worked = true;
        maintenance->vacate_from = SQ_FIRST_KEY;
        return sq_checkpoint(space->checkpoints, SQ_CHECKPOINT_TIDY, call);
    }
    if (!sq_key_equal(maintenance->vacate_from, SQ_END_KEY)) {
        sq_status status;
        *worked = true;
        SQ_WITH_IO(status, call, vacate_some(maintenance, space, call));
        if (status != SQ_OK)
            maintenance->vacate_from = SQ_END_KEY;
        return status;
    }
    /* This counts as no work, so that a file that will not shrink cannot keep a caller looping. */
    maintenance->vacating = false;
    SQ_TRY(sq_checkpoint(space->checkpoints, SQ_CHECKPOINT_TIDY, call));
    return sq_give_back_pages(space, call);
}

/* ---- A step ---- */

static sq_status trim_spares(const sq_space *space, sq_call *call)
{
    sq_log *log = &space->state->log;
    if (sq_spares_count(&log->spares) <= log->spares.kept)
        return SQ_OK;
    sq_drop_lock(space->lock);
    sq_status status = sq_spares_trim(&log->spares, call);
    if (status == SQ_OK)
        status = sq_disk_sync(log->disk, call);
    sq_take_lock(space->lock, call);
    return status == SQ_OK ? sq_check_healthy(space->lock, call) : status;
}

static sq_status reap_or_compact(sq_maintenance *maintenance, sq_space *space, bool idle,
                                 bool *worked, sq_call *call)
{
    *worked = space->state->has_garbage;
    return *worked ? sq_reap_some(space, call)
                   : sq_compact_some(&maintenance->compactor, idle, worked, call);
}

/* Under load the next checkpoint is due as each ends, so other work gets some turns in between. */
static sq_status reclaim(sq_maintenance *maintenance, bool idle, bool *worked, sq_call *call)
{
    sq_space *space = maintenance->engine->journal->space;
    sq_checkpoints *checkpoints = space->checkpoints;
    sq_checkpoint_kind kind = idle ? SQ_CHECKPOINT_TIDY : SQ_CHECKPOINT_BUSY;
    sq_body_readers_prune(&space->state->reader, false);
    if (idle && (maintenance->is_still || !sq_operation_of(call)->is_background) &&
        !maintenance->compactor.victim)
        SQ_TRY(sq_shrink_log(space, call));
    sq_end_windows(space->state, sq_now(maintenance->engine));
    size_t dead = maintenance->compactor.victim ? 0 : count_dead_segments(checkpoints);
    bool due = sq_checkpoint_is_wanted(checkpoints) || dead >= DEAD_SEGMENTS_WORTH_A_CHECKPOINT ||
               checkpoints->root.skew != maintenance->skew;
    unsigned owed = maintenance->steps_owed;
    maintenance->steps_owed = 0;
    if (!due || owed > 0)
        SQ_TRY(reap_or_compact(maintenance, space, idle, worked, call));
    if (*worked) {
        maintenance->steps_owed = owed - (owed > 0);
        return SQ_OK;
    }
    if (due) {
        *worked = true;
        maintenance->steps_owed = STEPS_BETWEEN_CHECKPOINTS;
        sq_status status = sq_checkpoint(checkpoints, kind, call);
        maintenance->skew = checkpoints->root.skew;
        return status;
    }
    if (!idle)
        return SQ_OK;
    if (count_dead_segments(checkpoints) + sq_count_retiring(checkpoints) > 0 &&
        !checkpoints->running) {
        *worked = true;
        return sq_checkpoint(checkpoints, kind, call);
    }
    SQ_TRY(trim_spares(space, call));
    return shrink_index(maintenance, space, worked, call);
}

sq_status sq_maintenance_step(sq_maintenance *maintenance, bool idle, bool *worked, sq_call *call)
{
    const sq_journal *journal = maintenance->engine->journal;
    sq_lock *lock = journal->lock;
    *worked = false;
    sq_blocking(call);
    sq_let_go(lock, call);
    /* Nearly all of it would wait for a long frame, or for another's step, and a tick must not. */
    if (sq_operation_of(call)->is_background &&
        (journal->state->frames_in_progress > 0 || maintenance->running))
        return SQ_OK;
    while (maintenance->running || (idle && journal->checkpoints->running))
        sq_wait_for_change(lock, call);
    maintenance->running = true;
    sq_status status = sq_check_healthy(lock, call);
    if (status == SQ_OK)
        status = reclaim(maintenance, idle, worked, call);
    maintenance->running = false;
    sq_announce_change(lock);
    if (status == SQ_FAILED)
        sq_fail_store(lock, call);
    return status;
}

/* Compaction has to read each segment that holds anything, so those must be few too. */
static bool is_quickly_made_small(const sq_space *space)
{
    const sq_log *log = &space->state->log;
    uint64_t least = log->sizes.least_segment, to_read = 0;
    if (least == log->sizes.full_segment ||
        sq_segment_size_for(&log->sizes, sq_held_bytes(space)) > least ||
        sq_disk_bytes(space) <= (uint64_t)SMALL_PAGES * SQ_PAGE_SIZE + SMALL_SEGMENTS * least)
        return false;
    for (size_t i = 0; i < log->segments.count; i++)
        to_read += log->segments.items[i].live_payloads > 0 ? log->segments.items[i].size : 0;
    return to_read <= 2 * log->sizes.full_segment;
}

sq_status sq_make_small(sq_maintenance *maintenance, sq_call *call)
{
    sq_status status = SQ_OK;
    bool worked = is_quickly_made_small(maintenance->engine->journal->space);
    while (worked && status == SQ_OK)
        status = sq_maintenance_step(maintenance, true, &worked, call);
    sq_compactor_stop(&maintenance->compactor);
    return status == SQ_FAILED ? status : SQ_OK;
}

/* ---- Ticks ---- */

void sq_tick(sq_maintenance *maintenance, sq_call *call)
{
    sq_engine *engine = maintenance->engine;
    sq_payload_table *shared = &engine->state->reader.shared;
    sq_payloads_drop_retired(shared);
    sq_payloads_trim(shared, 0, shared->count);
    sq_reader_trim(&engine->state->reader);
    sq_compactor_tick(&maintenance->compactor);
    engine->journal->space->free_disk = 0;
    engine->paging->stuck_at = 0;
    maintenance->skew = sq_clock_skew(&engine->clock);
    if (!engine->clock.manual || !maintenance->has_thread) {
        sq_control(engine->paging, call);
        sq_adopt_waiting(engine, SQ_ANY_OBSTACLE, call);
    }
    sq_rebalance(engine->paging, call);
    sq_budget_return_memory(engine->paging, call);
}

void sq_tick_for_caller(sq_maintenance *maintenance, sq_call *call)
{
    sq_engine *engine = maintenance->engine;
    int64_t now = sq_control_time(engine->paging);
    if ((maintenance->has_thread && !engine->clock.manual) || now < maintenance->tick_at)
        return;
    maintenance->tick_at = now + SQ_TICK;
    if (maintenance->has_thread)
        sq_control(engine->paging, call);
    else
        sq_tick(maintenance, call);
}
