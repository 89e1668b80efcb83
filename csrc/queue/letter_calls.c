/* The calls by which a store is given routes, or its caller moves dead letters without them. */
#include "queue/dead_letters.h"
#include "queue/expiry.h"
#include "queue/notices.h"
#include "queue/perform.h"

static sq_status use_routes(sq_engine *engine, void *routes, sq_call *call)
{
    const sq_queue_table *queues = &engine->state->queues;
    engine->routes = routes;
    for (size_t i = 0; i < queues->count; i++)
        if (queues->items[i]->counts.dying > 0)
            sq_adopt_letters(engine, sq_queue_of(queues->items[i]), call);
    return SQ_OK;
}

sq_status sq_store_use_routes(sq_store *store, sq_routes *routes, sq_call *call)
{
    return sq_perform_unlogged(sq_engine_of(store), use_routes, routes, true, call);
}

static sq_status adopt_unrouted(sq_engine *engine, void *arguments, sq_call *call)
{
    (void)arguments;
    sq_adopt_waiting(engine, 1U << SQ_AWAITS_EXCHANGE, call);
    return SQ_OK;
}

sq_status sq_store_routes_changed(sq_store *store, sq_call *call)
{
    return sq_perform_unlogged(sq_engine_of(store), adopt_unrouted, NULL, true, call);
}

static sq_status take_notice(sq_engine *engine, void *notice, sq_call *call)
{
    (void)call;
    sq_take_notice(engine, notice);
    return SQ_OK;
}

sq_status sq_next_notice(sq_store *store, sq_notice *notice, sq_call *call)
{
    return sq_perform_query(sq_engine_of(store), take_notice, notice, call);
}

/* ---- Without routes ---- */

static sq_status read_oldest(sq_engine *engine, void *letter, sq_call *call)
{
    const sq_queue_table *queues = &engine->state->queues;
    sq_queue *oldest = NULL;
    sq_item *entry;
    uint64_t lowest = SQ_NO_LETTER, number;
    for (sq_queue_state *queue = sq_queues_from(queues, 0); queue;
         queue = sq_queues_from(queues, queue->id + 1)) {
        SQ_TRY(sq_hold(engine->lock, queue, call));
        SQ_TRY(sq_find_letter(engine, sq_queue_of(queue), &number, &entry, call));
        oldest = number < lowest ? sq_queue_of(queue) : oldest;
        lowest = sq_min(lowest, number);
    }
    sq_resume_sweeps(engine);
    if (!oldest)
        return SQ_OK;
    SQ_TRY(sq_find_letter(engine, oldest, &number, &entry, call));
    return sq_read_letter(engine, oldest, *entry, letter, call);
}

sq_status sq_dead_letter_next(sq_store *store, sq_dead_letter *letter, sq_call *call)
{
    *letter = (sq_dead_letter){0};
    return sq_perform_query(sq_engine_of(store), read_oldest, letter, call);
}

sq_status sq_dead_letter_move(sq_store *store, sq_dead_letter *letter, sq_queue *const *queues,
                              size_t queue_count, sq_bytes history, uint8_t *verdicts,
                              sq_call *call)
{
    sq_letter_move move = {letter, queues, queue_count, history, .verdicts = verdicts};
    if (history.size > SQ_MAX_ENVELOPE)
        return SQ_FAIL(call, SQ_INVALID, "a dead letter's history is at most 2 MiB");
    return sq_perform_and_confirm(sq_engine_of(store), sq_move_letter, &move, false, call);
}
