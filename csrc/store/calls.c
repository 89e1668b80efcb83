/* The calls on a store as a whole: confirms, background work on request, and bodies in pieces. */
#include "log/body_reader.h"
#include "queue/expiry.h"
#include "queue/perform.h"
#include "store/store.h"

static sq_store *store_of(sq_engine *engine)
{
    return (sq_store *)engine;
}

sq_status sq_store_check(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_enter(&store->lock, call));
    return sq_leave(&store->lock, SQ_OK, call);
}

sq_clock sq_store_clock(const sq_store *store)
{
    return store->engine.clock;
}

bool sq_store_is_inherited(const sq_store *store)
{
    return sq_is_inherited(&store->lock);
}

/* ---- Confirms ---- */

sq_status sq_store_sync(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_enter(&store->lock, call));
    return sq_leave(&store->lock, sq_commit(&store->commits, store->commits.wanted, call), call);
}

sq_status sq_store_confirmed(sq_store *store, uint64_t *id, sq_call *call)
{
    if (sq_is_inherited(&store->lock))
        return sq_refuse(&store->lock, SQ_CLOSED, call);
    SQ_TRY(sq_try_lock(&store->lock, call));
    *id = sq_confirmed_id(&store->commits);
    sq_drop_lock(&store->lock);
    return SQ_OK;
}

sq_status sq_store_wait_confirmed(sq_store *store, uint64_t id, int64_t timeout, bool *confirmed,
                                  sq_call *call)
{
    SQ_TRY(sq_enter(&store->lock, call));
    sq_status status = sq_await_confirm(&store->commits, id, timeout, call);
    *confirmed = sq_confirmed_id(&store->commits) >= id;
    return sq_leave(&store->lock, status, call);
}

/* ---- Sweeps ---- */

static sq_status sweep_store(sq_engine *engine, void *sweep, sq_call *call)
{
    sq_tick_for_caller(&store_of(engine)->maintenance, call);
    SQ_TRY(sq_check_healthy(engine->lock, call));
    sq_adopt_waiting(engine, SQ_ANY_OBSTACLE, call);
    return sq_sweep_fully(engine, sweep, call);
}

sq_status sq_store_sweep(sq_store *store, uint64_t limit, uint64_t *expired, sq_call *call)
{
    *expired = 0;
    return sq_perform(&store->engine, sweep_store, &(sq_sweep){.limit = limit, .expired = expired},
                      call);
}

static sq_status sweep_queue(sq_engine *engine, void *arguments, sq_call *call)
{
    const sq_sweep *sweep = arguments;
    if (sweep->queue->obstacle != SQ_NO_OBSTACLE)
        sq_adopt_letters(engine, sweep->queue, call);
    return sq_sweep_fully(engine, arguments, call);
}

sq_status sq_queue_sweep(sq_queue *queue, uint64_t limit, uint64_t *expired, sq_call *call)
{
    *expired = 0;
    return sq_perform(queue->engine, sweep_queue, &(sq_sweep){queue, limit, .expired = expired},
                      call);
}

/* A trim that is left unfinished makes its queue due for a sweep. */
static sq_status catch_up(sq_engine *engine, void *sweep, sq_call *call)
{
    sq_adopt_waiting(engine, 1U << SQ_AWAITS_TURN, call);
    if (!engine->has_unfinished_trims)
        return SQ_OK;
    engine->has_unfinished_trims = false;
    sq_status status = sq_sweep_fully(engine, sweep, call);
    engine->has_unfinished_trims |= status != SQ_OK;
    return status;
}

sq_status sq_store_catch_up(sq_store *store, sq_call *call)
{
    uint64_t expired = 0;
    return sq_perform_and_confirm(&store->engine, catch_up,
                                  &(sq_sweep){.limit = UINT64_MAX, .expired = &expired}, false,
                                  call);
}

/* ---- Maintenance ---- */

static sq_status checkpoint(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_journal *journal = engine->journal;
    (void)arguments;
    SQ_TRY(sq_commit(journal->commits, journal->commits->wanted, call));
    return sq_checkpoint(journal->checkpoints, SQ_CHECKPOINT_TIDY, call);
}

sq_status sq_store_checkpoint(sq_store *store, sq_call *call)
{
    return sq_perform_query(&store->engine, checkpoint, NULL, call);
}

typedef struct stepping {
    bool idle;
    bool *result;
    sq_compaction *progress;
} stepping;

/* Does the part of the committer too, where there is none. */
static sq_status step(sq_engine *engine, void *arguments, sq_call *call)
{
    const stepping *s = arguments;
    sq_commits *commits = engine->journal->commits;
    *s->result = true;
    if (!commits->has_committer && commits->wanted > commits->done)
        return sq_commit(commits, commits->wanted, call);
    SQ_TRY(sq_maintenance_step(&store_of(engine)->maintenance, s->idle, s->result, call));
    sq_give_way(engine->lock, call);
    return SQ_OK;
}

sq_status sq_store_step(sq_store *store, bool idle, bool *worked, sq_call *call)
{
    return sq_perform_query(&store->engine, step, &(stepping){idle, worked, NULL}, call);
}

static bool has_waste_before(const sq_store *store, uint64_t position)
{
    const sq_segments *segments = &store->state.log.segments;
    for (size_t i = 0; i < segments->count && segments->items[i].start < position; i++)
        if (sq_can_retire(&store->checkpoints, &segments->items[i]))
            return true;
    return store->state.has_garbage || sq_compaction_is_due(&store->state.log, true, position);
}

static sq_status compact(sq_engine *engine, void *arguments, sq_call *call)
{
    const stepping *s = arguments;
    sq_store *store = store_of(engine);
    sq_compactor *compactor = &store->maintenance.compactor;
    sq_compaction *progress = s->progress;
    bool worked;
    if (progress->next_id == 0)
        *progress = (sq_compaction){store->state.next_id, sq_log_tail(&store->state.log)};
    compactor->awaited_before = sq_max(compactor->awaited_before, progress->position);
    sq_status status = step(engine, &(stepping){true, &worked, NULL}, call);
    /* New messages can make new work for ever. */
    bool busy = store->state.next_id != progress->next_id;
    *s->result = !worked || (busy && !has_waste_before(store, progress->position));
    return status;
}

sq_status sq_store_compact(sq_store *store, sq_compaction *progress, bool *done, sq_call *call)
{
    return sq_perform_query(&store->engine, compact, &(stepping){true, done, progress}, call);
}

/* ---- Bodies in pieces ---- */

typedef struct piece {
    const sq_body_reader *body;
    uint64_t offset;
    void *data;
    size_t size;
} piece;

static sq_status read_piece(sq_engine *engine, void *arguments, sq_call *call)
{
    const piece *p = arguments;
    return sq_body_reader_read(&engine->state->reader, p->body, p->offset, p->data, p->size, call);
}

sq_status sq_read_body(sq_store *store, const sq_body_reader *body, uint64_t offset, void *data,
                       size_t size, sq_call *call)
{
    return sq_perform_query(&store->engine, read_piece, &(piece){body, offset, data, size}, call);
}
