#include "engine/space.h"

#include <inttypes.h>

#include "engine/checkpoint.h"
#include "log/body_reader.h"
#include "state/entries.h"

enum {
    REAP_STEP = 4096,
    REAP_STEP_WHEN_FULL = 8,
    PAGES_PER_REAPED_ENTRY = 3,
};

uint64_t sq_disk_bytes(const sq_store *store)
{
    const sq_log *log = &store->state.log;
    return log->segments.file_bytes + sq_spares_count(&log->spares) * log->segment_size +
           sq_pages_total(&store->state.tree.nodes.pages) * SQ_PAGE_SIZE + SQ_RING_HEADER_SIZE +
           (log->ring.mapped ? log->ring.size : 0) + 2 * (uint64_t)SQ_ROOT_SPACING;
}

static uint64_t growth_for(const sq_store *store, const sq_draft *draft, uint64_t pages)
{
    const sq_pages *index = &store->state.tree.nodes.pages;
    return (draft ? sq_log_growth(&store->state.log, sq_draft_size(draft)) : 0) +
           sq_pages_growth(index, pages);
}

static sq_status check_free_disk(sq_store *store, uint64_t growth, sq_call *call)
{
    uint64_t least = store->config.min_free_disk;
    if (growth == 0 && store->free_disk >= least)
        return SQ_OK;
    SQ_TRY(sq_disk_free_space(store->disk, &store->free_disk, call));
    if (store->free_disk - sq_min(growth, store->free_disk) >= least)
        return SQ_OK;
    return SQ_FAIL(call, SQ_DISK_FULL,
                   "the disk has %" PRIu64 " bytes free, and min_free_disk is %" PRIu64,
                   store->free_disk, least);
}

/* Draining is refused only until what can be reclaimed has been. It may then need a segment more,
 * which is why adding stops one short of the limit. */
sq_status sq_check_disk_limits(sq_store *store, const sq_draft *draft, uint64_t pages, bool adds,
                               sq_call *call)
{
    uint64_t limit = store->config.disk_limit, growth = growth_for(store, draft, pages);
    if (adds && !sq_spares_are_stocked(&store->state.log.spares))
        growth += store->config.segment_size;
    if (!adds && (growth == 0 || store->reclaimed))
        return SQ_OK;
    uint64_t used = sq_disk_bytes(store);
    uint64_t headroom = adds && growth > 0 ? store->config.segment_size : 0;
    if (limit > 0 && used + growth + headroom > limit)
        return SQ_FAIL(call, SQ_DISK_FULL,
                       "the store takes %" PRIu64 " bytes and needs %" PRIu64
                       " more, and disk_limit is %" PRIu64,
                       used, growth + headroom, limit);
    return check_free_disk(store, growth, call);
}

sq_status sq_keep_spare_for_moves(sq_store *store, const sq_draft *draft, sq_call *call)
{
    sq_log *log = &store->state.log;
    bool takes_one = draft && sq_log_growth(log, sq_draft_size(draft)) == log->segment_size;
    unsigned wanted = log->spares.kept + takes_one;
    return sq_spares_count(&log->spares) < wanted ? sq_spares_stock(&log->spares, wanted, call)
                                                  : SQ_OK;
}

/* A checkpoint that is under way has left the tree clean, but has yet to free the old pages. */
static bool checkpoint_would_free_pages(const sq_store *store)
{
    return store->state.tree.nodes.dirty > 0 || store->checkpoints.running;
}

sq_status sq_reap_some(sq_store *store, sq_call *call)
{
    /* Entries lie side by side, but each may have a shared payload and a history on pages of their
     * own. */
    const sq_pages *pages = &store->state.tree.nodes.pages;
    sq_blocking(call);
    sq_tree_forget_claims(&store->state.tree);
    uint64_t least =
        sq_pages_needed(store) + (uint64_t)REAP_STEP_WHEN_FULL * PAGES_PER_REAPED_ENTRY;
    if (pages->free_count < least && checkpoint_would_free_pages(store))
        return sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call);
    SQ_TRY(sq_ensure_pages(store, least, call));
    uint64_t room = (pages->free_count - sq_pages_needed(store)) / PAGES_PER_REAPED_ENTRY;
    sq_status status = sq_reap(&store->state, (unsigned)sq_min(REAP_STEP, room), call);
    if (status == SQ_CORRUPT) /* trying again would find the same */
        store->state.has_garbage = false;
    return status;
}

static bool checkpoint_would_free_space(const sq_store *store)
{
    const sq_log *log = &store->state.log;
    if (checkpoint_would_free_pages(store) || store->checkpoints.retiring.count > 0 ||
        sq_log_tail(log) > store->checkpoints.root.position)
        return true;
    for (size_t i = 0; i < log->segments.count; i++)
        if (sq_can_retire(store, &log->segments.items[i]))
            return true;
    return false;
}

sq_status sq_free_dead_space(sq_store *store, sq_call *call)
{
    sq_log *log = &store->state.log;
    sq_body_readers_prune(&store->state.reader, false);
    while (store->state.has_garbage) {
        SQ_TRY(sq_reap_some(store, call));
        sq_give_way(store, call);
        SQ_TRY(sq_check_healthy(store, call));
    }
    if (log->active && sq_segments_last(&log->segments)->live_payloads == 0)
        sq_log_seal(log, call);
    if (checkpoint_would_free_space(store))
        SQ_TRY(sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call));
    sq_tree_forget_claims(&store->state.tree);
    return sq_spares_trim(&log->spares, call);
}

sq_status sq_make_room(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_free_dead_space(store, call));
    return sq_pages_shrink(&store->state.tree.nodes.pages,
                           sq_pages_needed(store) + sq_pages_in_reserve(store), call);
}
