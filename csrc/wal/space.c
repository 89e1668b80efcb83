#include "wal/space.h"

#include <inttypes.h>

#include "log/append.h"
#include "log/body_reader.h"
#include "state/garbage.h"

enum {
    REAP_STEP_WHEN_FULL = 8,
    PAGES_PER_REAPED_ENTRY = 3,
    /* Besides the spares: the ring, the next segment, one for acks, and the index's reserve. */
    SEGMENTS_TO_GROW = 4,
};

/* ---- The sizes of the log's files ---- */

static sq_status resize_log(sq_log *log, uint64_t segment_size, sq_call *call)
{
    return sq_log_resize(log, segment_size, call) == SQ_FAILED ? SQ_FAILED : SQ_OK;
}

static uint64_t room_within_limits(const sq_space *space, sq_call *call)
{
    uint64_t room, limit = space->disk_limit;
    if (sq_disk_free_space(space->state->log.disk, &room, call) != SQ_OK)
        return 0;
    room -= sq_min(room, space->min_free_disk);
    return limit > 0 ? sq_min(room, limit - sq_min(limit, sq_disk_bytes(space))) : room;
}

sq_status sq_grow_log(sq_space *space, sq_call *call)
{
    sq_log *log = &space->state->log;
    /* Waste from before a shrink is on its way out, and must not undo it. */
    uint64_t bytes =
        sq_min(log->segments.file_bytes, space->held_then + sq_log_tail(log) - space->sized_at);
    uint64_t size = sq_segment_size_for(&log->sizes, bytes);
    if (size <= log->segment_size)
        return SQ_OK;
    SQ_TRY(sq_may_wait(call));
    uint64_t most = room_within_limits(space, call) / (log->spares.kept + SEGMENTS_TO_GROW);
    while (size > most)
        size /= 2;
    return size > log->segment_size ? resize_log(log, size, call) : SQ_OK;
}

sq_status sq_shrink_log(sq_space *space, sq_call *call)
{
    sq_log *log = &space->state->log;
    space->sized_at = sq_log_tail(log);
    space->held_then = sq_held_bytes(space);
    uint64_t size = sq_segment_size_for(&log->sizes, space->held_then);
    /* With no spare, the active segment is the reserve. */
    if (size == log->sizes.full_segment || !sq_spares_has_reserve(&log->spares))
        return SQ_OK;
    if (log->active && sq_segments_last(&log->segments)->capacity > size)
        sq_log_seal(log, call);
    size = sq_min(size, log->segment_size);
    /* A growth that failed partway has left the ring ahead of the segments. */
    bool is_too_large =
        size < log->segment_size || sq_ring_size_for(&log->sizes, size) < log->ring.size;
    return is_too_large ? resize_log(log, size, call) : SQ_OK;
}

/* ---- Securing it ---- */

static sq_status check_free_disk(sq_space *space, uint64_t growth, sq_call *call)
{
    uint64_t least = space->min_free_disk;
    if (growth == 0 && space->free_disk >= least)
        return SQ_OK;
    SQ_TRY(sq_disk_free_space(space->state->log.disk, &space->free_disk, call));
    if (space->free_disk - sq_min(growth, space->free_disk) >= least)
        return SQ_OK;
    return SQ_FAIL(call, SQ_DISK_FULL,
                   "the disk has %" PRIu64 " bytes free, and min_free_disk is %" PRIu64,
                   space->free_disk, least);
}

/* Draining is refused only until what can be reclaimed has been. It may then need a segment more,
 * which is why adding stops one short of the limit. */
SQ_OUTLINED static sq_status check_limits(sq_space *space, const sq_need *need, uint64_t pages,
                                          sq_call *call)
{
    const sq_log *log = &space->state->log;
    bool adds = need->adds && !need->passes_limits;
    uint64_t growth =
        sq_pages_growth(&space->state->tree.nodes.pages, sq_pages_needed(space) + pages);
    growth += need->draft ? sq_log_growth_for(log, need->draft, call) : 0;
    growth += adds && !sq_spares_are_stocked(&log->spares) ? log->segment_size : 0;
    if (!adds && (growth == 0 || need->reclaimed))
        return SQ_OK;
    uint64_t used = sq_disk_bytes(space), headroom = adds && growth > 0 ? log->segment_size : 0;
    if (space->disk_limit > 0 && used + growth + headroom > space->disk_limit)
        return SQ_FAIL(call, SQ_DISK_FULL,
                       "the store takes %" PRIu64 " bytes and needs %" PRIu64
                       " more, and disk_limit is %" PRIu64,
                       used, growth + headroom, space->disk_limit);
    return check_free_disk(space, growth, call);
}

/* SQ_WOULD_BLOCK if it has paused to make them. */
SQ_RARE static sq_status stock_spares(sq_log *log, unsigned count, sq_call *call)
{
    SQ_TRY(sq_may_wait(call));
    bool paused = sq_defers_io(call) && sq_pause(call);
    sq_status status = sq_spares_stock(&log->spares, count, call);
    sq_resume(call, paused);
    return status == SQ_OK && paused ? SQ_WOULD_BLOCK : status;
}

/* Makes sure that both spares will be left after the frame. */
SQ_OUTLINED static sq_status keep_spare_for_moves(sq_log *log, const sq_draft *draft, sq_call *call)
{
    bool takes_one = draft && sq_log_growth_for(log, draft, call) == log->segment_size;
    unsigned wanted = log->spares.kept + takes_one;
    return sq_spares_count(&log->spares) < wanted ? stock_spares(log, wanted, call) : SQ_OK;
}

sq_status sq_secure_space(sq_space *space, const sq_need *need, sq_call *call)
{
    sq_log *log = &space->state->log;
    const sq_nodes *nodes = &space->state->tree.nodes;
    if (log->segment_size < log->sizes.full_segment && need->draft &&
        sq_draft_size(need->draft) > log->limit - sq_log_tail(log))
        SQ_TRY(sq_grow_log(space, call));
    /* Each place can split a page, and after that a page takes many items to split. */
    uint64_t pages = need->pages + need->new_items / SQ_ITEMS_PER_SPLIT +
                     sq_min(need->places, nodes->pages.live_count + nodes->dirty);
    if (need->adds) {
        pages += sq_pages_in_reserve(space) / (need->moves ? 2 : 1);
        if (!sq_spares_has_reserve(&log->spares))
            SQ_TRY(stock_spares(log, 1, call));
    }
    if ((space->disk_limit | space->min_free_disk) != 0)
        SQ_TRY(check_limits(space, need, pages, call));
    if (log->spares.kept > 1 && need->adds && !need->moves)
        SQ_TRY(keep_spare_for_moves(log, need->draft, call));
    return sq_ensure_many_pages(space, pages, call);
}

bool sq_is_short_of_disk(const sq_space *space)
{
    const sq_log *log = &space->state->log;
    sq_call unheard = {0};
    uint64_t free_bytes;
    if (space->disk_limit > 0 && sq_disk_bytes(space) + 2 * log->segment_size > space->disk_limit)
        return true;
    return space->min_free_disk > 0 &&
           sq_disk_free_space(log->disk, &free_bytes, &unheard) == SQ_OK &&
           free_bytes < space->min_free_disk + log->segment_size;
}

/* ---- Reclaiming it ---- */

/* A checkpoint that is under way has left the tree clean, but has yet to free the old pages. */
static bool checkpoint_would_free_pages(const sq_space *space)
{
    return space->state->tree.nodes.dirty > 0 || space->checkpoints->running;
}

/* Entries lie side by side, but each may have a shared payload and a history on pages of their own.
 * A row may have far more, so the step also ends at an entry whose pages do not fit. */
static sq_status reap_within_free_pages(sq_space *space, sq_call *call)
{
    const uint64_t least = (uint64_t)REAP_STEP_WHEN_FULL * PAGES_PER_REAPED_ENTRY;
    const sq_pages *pages = &space->state->tree.nodes.pages;
    SQ_TRY(sq_await_whole_frames(space->checkpoints, call));
    sq_tree_forget_claims(&space->state->tree);
    if (pages->free_count < sq_pages_needed(space) + least && checkpoint_would_free_pages(space))
        return sq_checkpoint(space->checkpoints, SQ_CHECKPOINT_TIDY, call);
    SQ_TRY(sq_ensure_pages(space, least, call));
    uint64_t room = pages->free_count - sq_pages_needed(space), changes = space->state->changes;
    sq_status status = sq_reap_within(
        space->state, (unsigned)sq_min(SQ_TURN, room / PAGES_PER_REAPED_ENTRY), room, call);
    if (status == SQ_OK && space->state->has_garbage && space->state->changes == changes)
        return checkpoint_would_free_pages(space)
                   ? sq_checkpoint(space->checkpoints, SQ_CHECKPOINT_TIDY, call)
                   : sq_ensure_pages(space, 0, call);
    if (status == SQ_CORRUPT) /* trying again would find the same */
        space->state->has_garbage = false;
    if (status != SQ_WOULD_BLOCK || space->state->changes == changes)
        return status;
    return SQ_OK; /* it has got some way, and the next step will meet that page first */
}

sq_status sq_reap_some(sq_space *space, sq_call *call)
{
    sq_blocking(call);
    SQ_TRY_IO(call, reap_within_free_pages(space, call));
    return SQ_OK;
}

static bool checkpoint_would_free_space(const sq_space *space)
{
    const sq_checkpoints *checkpoints = space->checkpoints;
    const sq_log *log = &space->state->log;
    if (checkpoint_would_free_pages(space) || sq_count_retiring(checkpoints) > 0 ||
        sq_log_tail(log) > checkpoints->root.position)
        return true;
    for (size_t i = 0; i < log->segments.count; i++)
        if (sq_can_retire(checkpoints, &log->segments.items[i]))
            return true;
    return false;
}

sq_status sq_free_dead_space(sq_space *space, sq_call *call)
{
    sq_state *state = space->state;
    sq_log *log = &state->log;
    sq_let_go(space->lock, call);
    sq_body_readers_prune(&state->reader, false);
    while (state->has_garbage) {
        SQ_TRY(sq_reap_some(space, call));
        sq_give_way(space->lock, call);
        SQ_TRY(sq_check_healthy(space->lock, call));
    }
    if (log->active && sq_segments_last(&log->segments)->live_payloads == 0)
        sq_log_seal(log, call);
    if (checkpoint_would_free_space(space))
        SQ_TRY(sq_checkpoint(space->checkpoints, SQ_CHECKPOINT_TIDY, call));
    sq_tree_forget_claims(&state->tree);
    return sq_spares_trim(&log->spares, call);
}

sq_status sq_give_back_pages(sq_space *space, sq_call *call)
{
    sq_tree_forget_claims(&space->state->tree);
    return sq_pages_shrink(&space->state->tree.nodes.pages,
                           sq_pages_needed(space) + sq_pages_in_reserve(space), call);
}
