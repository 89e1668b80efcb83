/* Figures about a store and its queues. None costs more for a longer backlog. */
#include <stdio.h>

#include "engine/budget.h"
#include "engine/pace.h"
#include "engine/paging.h"
#include "engine/space.h"
#include "state/entries.h"

sq_status sq_store_get_stats(sq_store *store, sq_store_stats *stats, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    const sq_state *state = &store->state;
    const sq_nodes *nodes = &state->tree.nodes;
    sq_rebalance(store, call); /* background work may be partway through loading pages */
    sq_payloads_drop_retired(&store->state.reader.shared);
    sq_payloads_trim(&store->state.reader.shared, 0, 8); /* of what deliveries have let go */
    sq_traffic traffic = sq_disk_traffic(store->disk);
    *stats = (sq_store_stats){
        .queues = state->queues.count,
        .unconfirmed = store->commits.messages_running + store->commits.messages_waiting,
        .segments = state->log.segments.count,
        .live_bytes = state->log.segments.live_bytes,
        .log_bytes = state->log.segments.file_bytes,
        .index_bytes = sq_pages_total(&nodes->pages) * SQ_PAGE_SIZE,
        .disk_bytes = sq_disk_bytes(store),
        .cache_bytes = sq_memory_in_all(store),
        .commits = store->commits.count,
        .checkpoints = store->checkpoints.count,
        .replayed_frames = state->replayed_frames,
        .appended_bytes = sq_log_tail(&state->log) - store->opened_at,
        .repacked_bytes = store->upkeep.repacked_bytes,
        .pages_read = nodes->pages.reads,
        .pages_written = nodes->pages.writes,
        .page_ins = store->paging.page_ins_of_deleted,
        .page_outs = store->paging.page_outs_of_deleted,
        .fsyncs = traffic.syncs,
        .bytes_written = traffic.bytes_written,
        .bytes_read = traffic.bytes_read,
    };
    for (size_t i = 0; i < state->queues.count; i++) {
        const sq_queue *queue = state->queues.items[i];
        stats->ready += queue->counts.ready;
        stats->unacked += queue->counts.unacked;
        stats->page_ins += sq_page_ins(queue);
        stats->page_outs += queue->runtime.bodies_released;
    }
    (void)snprintf(stats->background_error, sizeof stats->background_error, "%s",
                   store->upkeep.error);
    return sq_leave(store, SQ_OK, call);
}

sq_status sq_queue_length(sq_queue *queue, uint64_t *ready, uint64_t *reserved, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    SQ_TRY(sq_enter(store, call));
    *ready = queue->counts.ready;
    *reserved = queue->runtime.reserved.count;
    return sq_leave(store, sq_check_queue(queue, call), call);
}

/* The lanes' stages are summed, and the target is the lowest of theirs. */
static void describe_stages(const sq_queue *queue, sq_queue_stats *stats)
{
    const sq_paged *plain = sq_paged_of(queue);
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher) {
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

static sq_status find_oldest_age(sq_store *store, sq_queue *queue, int64_t *age, sq_call *call)
{
    int64_t now = sq_now(store);
    *age = -1;
    for (sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher) {
        sq_query query = sq_query_ready_in(queue, lane);
        sq_item *first = NULL;
        if (lane->ready > 0)
            SQ_TRY(sq_entry_find(&store->state, queue, &lane->head, &query, &first, call));
        if (first && sq_waited(first, now) > *age)
            *age = sq_waited(first, now);
    }
    return SQ_OK;
}

static sq_status describe_queue(sq_store *store, sq_queue *queue, sq_queue_stats *stats,
                                sq_call *call)
{
    const sq_queue_runtime *runtime = &queue->runtime;
    SQ_TRY(sq_check_queue(queue, call));
    sq_pace_sample(queue, sq_now(store));
    *stats = (sq_queue_stats){
        .enqueue_rate = sq_per_second(runtime->pace.arrivals, runtime->pace.seconds),
        .completion_rate = sq_per_second(runtime->pace.completions, runtime->pace.seconds),
        .waits = runtime->waits,
        .ready = queue->counts.ready,
        .ready_bytes = queue->counts.ready_bytes,
        .unacked = queue->counts.unacked,
        .delayed = queue->counts.delayed,
        .damaged = queue->counts.damaged,
        .dying = queue->counts.dying,
        .enqueued = runtime->enqueued,
        .purged = runtime->purged,
        .refused = runtime->refused,
        .delivered = runtime->delivered,
        .dead_lettered = runtime->dead_lettered,
        .unroutable = runtime->unroutable,
        .page_ins = sq_page_ins(queue),
        .page_outs = runtime->bodies_released,
        .ram_target = SQ_UNLIMITED,
    };
    memcpy(stats->removed, runtime->removed, sizeof stats->removed);
    if (sq_paged_of(queue))
        describe_stages(queue, stats);
    return find_oldest_age(store, queue, &stats->oldest_age, call);
}

sq_status sq_queue_get_stats(sq_queue *queue, sq_queue_stats *stats, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, describe_queue(store, queue, stats, call), call);
}
