/* Figures about a queue. None costs more for a longer backlog, though an age takes a search for
 * each priority in use. */
#include <stdio.h>

#include "queue/perform.h"
#include "queue/rates.h"

typedef struct length {
    sq_queue *queue;
    uint64_t *ready, *reserved;
} length;

static sq_status read_length(sq_engine *engine, void *arguments, sq_call *call)
{
    const length *l = arguments;
    SQ_TRY(sq_hold_queue(engine, l->queue, call));
    *l->ready = l->queue->state.counts.ready;
    *l->reserved = l->queue->reserved.count;
    return SQ_OK;
}

sq_status sq_queue_length(sq_queue *queue, uint64_t *ready, uint64_t *reserved, sq_call *call)
{
    return sq_perform_query(queue->engine, read_length, &(length){queue, ready, reserved}, call);
}

/* The lanes' stages are summed, and the target is the lowest of theirs. */
static void describe_stages(const sq_queue *queue, sq_queue_stats *stats)
{
    const sq_paged *plain = sq_paged_of(&queue->state);
    for (const sq_lane *lane = &queue->state.lanes.plain; lane; lane = lane->higher) {
        if (!lane->residents) {
            stats->stages[SQ_STAGE_DISK] += lane->ready;
            continue;
        }
        const sq_view *view = &lane->residents->view;
        stats->resident_bytes += lane->residents->weight;
        stats->ram_target = sq_min(stats->ram_target, view->ram_target);
        for (unsigned stage = 0; stage < SQ_STAGES; stage++)
            stats->stages[stage] += view->stages[stage].messages;
    }
    stats->staged = plain->strategy != &sq_strategy_v2;
    if (!stats->staged)
        (void)snprintf(stats->paging_error, sizeof stats->paging_error, "%s",
                       plain->error ? plain->error : "out of memory");
}

static sq_status find_oldest_age(sq_engine *engine, sq_queue *queue, int64_t *age, sq_call *call)
{
    int64_t now = sq_now(engine);
    sq_query rest = sq_query_ready(&queue->state);
    *age = -1;
    for (sq_item *first; queue->state.counts.ready > 0;) {
        SQ_TRY(sq_next_entry(engine, queue, &rest, &first, call));
        if (!first)
            break;
        int64_t waited = sq_waited(first->entry.enqueued_at, first->entry.due, now);
        *age = waited > *age ? waited : *age;
        rest.from = sq_next_lane(first->key);
    }
    return SQ_OK;
}

typedef struct description {
    sq_queue *queue;
    sq_queue_stats *stats;
} description;

static sq_status describe(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_queue *queue = ((const description *)arguments)->queue;
    sq_queue_stats *stats = ((const description *)arguments)->stats;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    sq_sample_rates(queue, sq_now(engine));
    const sq_body_counts *bodies = &queue->state.bodies;
    *stats = (sq_queue_stats){
        .enqueue_rate = sq_per_second(queue->rates.arrivals, queue->rates.seconds),
        .completion_rate = sq_per_second(queue->rates.completions, queue->rates.seconds),
        .waits = sq_waits_of(queue),
        .ready = queue->state.counts.ready,
        .ready_bytes = queue->state.counts.ready_bytes,
        .unacked = queue->state.counts.unacked,
        .delayed = queue->state.counts.delayed,
        .damaged = queue->state.counts.damaged,
        .dying = queue->state.counts.dying,
        .enqueued = queue->enqueued,
        .purged = queue->purged,
        .refused = queue->refused,
        .duplicates = queue->duplicates,
        .delivered = queue->delivered,
        .dead_lettered = queue->dead_lettered,
        .unroutable = queue->unroutable,
        .page_ins = sq_page_ins(queue),
        .page_outs = bodies->released,
        .misses = sq_page_ins(queue) - bodies->loaded + bodies->loaded_hits,
        .kept_in_ram = bodies->kept,
        .loaded_bytes = bodies->loaded_bytes,
        .from_ram_bytes = bodies->ram_hit_bytes,
        .ram_target = SQ_UNLIMITED,
    };
    memcpy(stats->removed, queue->removed, sizeof stats->removed);
    if (sq_paged_of(&queue->state))
        describe_stages(queue, stats);
    return find_oldest_age(engine, queue, &stats->oldest_age, call);
}

sq_status sq_queue_get_stats(sq_queue *queue, sq_queue_stats *stats, sq_call *call)
{
    return sq_perform_query(queue->engine, describe, &(description){queue, stats}, call);
}
