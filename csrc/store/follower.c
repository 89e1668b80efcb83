/* A follower is a store in a replay that never ends. It has no threads, and nothing is
 * appended to its log but what the receiver has checked. */
#include "state/apply.h"
#include "state/seen_keys.h"
#include "store/open.h"

enum {
    REAPING_STEPS = 16,
    CLOCK_TOLERANCE = SQ_SECOND, /* above the time that the leader's takes to arrive */
};

static sq_status enter(sq_store *store, sq_call *call)
{
    sq_blocking(call);
    SQ_TRY(sq_enter(&store->lock, call));
    return store->receiver.log
               ? SQ_OK
               : sq_leave(&store->lock, SQ_FAIL(call, SQ_INVALID, "the store is no follower"),
                          call);
}

sq_status sq_follower_cut(sq_store *store, uint64_t position, sq_call *call)
{
    SQ_TRY(enter(store, call));
    return sq_leave(&store->lock, sq_receiver_cut(&store->receiver, position, call), call);
}

sq_status sq_follower_write(sq_store *store, const sq_log_piece *piece, sq_call *call)
{
    SQ_TRY(enter(store, call));
    return sq_leave(&store->lock, sq_receiver_write(&store->receiver, piece, call), call);
}

sq_status sq_follower_sync(sq_store *store, sq_call *call)
{
    SQ_TRY(enter(store, call));
    return sq_leave(&store->lock, sq_receiver_sync(&store->receiver, call), call);
}

static sq_status apply_frame(void *state, sq_frame *frame, sq_call *call)
{
    return sq_apply_frame(state, frame, call);
}

/* A frame that is applied only in part must not reach a checkpoint. */
static sq_status apply_up_to(sq_store *store, uint64_t position, sq_call *call)
{
    sq_status status =
        sq_receiver_advance(&store->receiver, position, apply_frame, &store->state, call);
    if (status != SQ_OK)
        sq_fail_store(&store->lock, call);
    return status;
}

static bool has_dead_segment(const sq_store *store)
{
    const sq_segments *segments = &store->state.log.segments;
    for (size_t i = 0; i < segments->count; i++)
        if (sq_can_retire(&store->checkpoints, &segments->items[i]))
            return true;
    return false;
}

static sq_status keep_up(sq_store *store, bool is_idle, sq_call *call)
{
    sq_checkpoints *checkpoints = &store->checkpoints;
    sq_end_windows(&store->state, sq_now(&store->engine));
    for (unsigned step = 0; step < REAPING_STEPS && store->state.has_garbage; step++)
        SQ_TRY(sq_reap_some(&store->space, call));
    if (sq_checkpoint_is_wanted(checkpoints) ||
        checkpoints->root.skew != sq_clock_skew(checkpoints->clock))
        return sq_checkpoint(checkpoints, SQ_CHECKPOINT_BUSY, call);
    if (!is_idle || !has_dead_segment(store))
        return SQ_OK;
    SQ_TRY(sq_checkpoint(checkpoints, SQ_CHECKPOINT_TIDY, call));
    return sq_spares_trim(&store->state.log.spares, call);
}

/* So that no delay or deadline moves when the leader changes, whatever the wall clocks say. */
static void follow_clock(sq_engine *engine, int64_t now)
{
    int64_t ahead = (int64_t)sq_min((uint64_t)now, SQ_MAX_TIME) - sq_now(engine);
    if (ahead > CLOCK_TOLERANCE || ahead < -CLOCK_TOLERANCE)
        engine->clock.offset += ahead;
}

sq_status sq_follower_apply(sq_store *store, uint64_t confirmed, int64_t now, sq_call *call)
{
    SQ_TRY(enter(store, call));
    bool is_idle = sq_log_tail(&store->state.log) == store->receiver.received;
    follow_clock(&store->engine, now);
    sq_status status = apply_up_to(store, confirmed, call);
    if (status == SQ_OK)
        status = keep_up(store, is_idle, call);
    return sq_leave(&store->lock, status, call);
}

/* Recovery follows only the root's epoch, so the root must have it before any of its frames come.
 */
static sq_status begin_epoch(sq_store *store, uint32_t epoch, sq_call *call)
{
    sq_receiver *receiver = &store->receiver;
    if (epoch <= store->state.log.epoch || epoch == UINT32_MAX ||
        receiver->end != receiver->received)
        return SQ_FAIL(call, SQ_INVALID, "epoch %u cannot begin here", epoch);
    SQ_TRY(apply_up_to(store, receiver->end, call));
    sq_jump_ids(&store->state, epoch - store->state.log.epoch);
    store->state.log.epoch = epoch;
    sq_status status = sq_checkpoint(&store->checkpoints, SQ_CHECKPOINT_BUSY, call);
    if (status != SQ_OK)
        sq_fail_store(&store->lock, call);
    return status;
}

sq_status sq_follower_begin_epoch(sq_store *store, uint32_t epoch, sq_call *call)
{
    SQ_TRY(enter(store, call));
    return sq_leave(&store->lock, begin_epoch(store, epoch, call), call);
}
