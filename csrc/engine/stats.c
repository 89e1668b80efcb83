/* Figures about a store and its queues. None costs more for a longer backlog. */
#include <stdio.h>

#include "engine/budget.h"
#include "engine/space.h"
#include "state/entries.h"

sq_status sq_store_get_stats(sq_store *store, sq_store_stats *stats, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    const sq_state *state = &store->state;
    const sq_nodes *nodes = &state->tree.nodes;
    sq_payloads_trim(&store->state.reader.shared, 0, 8); /* of what deliveries have let go */
    sq_traffic traffic = sq_disk_traffic(store->disk);
    *stats = (sq_store_stats){
        .queues = state->queues.count,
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
        stats->unacked += queue->counts.held;
        stats->page_ins += sq_page_ins(queue);
        stats->page_outs += queue->runtime.bodies_released;
    }
    (void)snprintf(stats->background_error, sizeof stats->background_error, "%s",
                   store->upkeep.error);
    return sq_leave(store, SQ_OK, call);
}

sq_status sq_queue_length(sq_queue *queue, uint64_t *ready, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    SQ_TRY(sq_enter(store, call));
    *ready = queue->counts.ready;
    return sq_leave(store, sq_check_queue(queue, call), call);
}

static void describe_stages(const sq_paged *paged, sq_queue_stats *stats)
{
    const sq_view *view = &paged->residents.view;
    stats->resident_bytes = paged->residents.weight;
    stats->ram_target = view->ram_target;
    stats->staged = paged->strategy != &sq_strategy_v2;
    for (unsigned stage = 0; stage < SQ_STAGES; stage++)
        stats->stages[stage] = view->stages[stage].messages;
    if (!stats->staged)
        (void)snprintf(stats->paging_error, sizeof stats->paging_error, "%s",
                       paged->error ? paged->error : "out of memory");
}

static sq_status describe_queue(sq_store *store, sq_queue *queue, sq_queue_stats *stats,
                                sq_call *call)
{
    sq_query query = sq_query_ready(queue);
    sq_item *oldest = NULL;
    SQ_TRY(sq_check_queue(queue, call));
    if (queue->counts.ready > 0)
        SQ_TRY(sq_entry_find(&store->state, queue, &queue->head_cursor, &query, &oldest, call));
    *stats = (sq_queue_stats){
        .ready = queue->counts.ready,
        .ready_bytes = queue->counts.ready_bytes,
        .unacked = queue->counts.held,
        .damaged = queue->counts.damaged,
        .oldest_age = -1,
        .enqueued = queue->runtime.enqueued,
        .delivered = queue->runtime.delivered,
        .acked = queue->runtime.acked,
        .expired = queue->runtime.expired,
        .page_ins = sq_page_ins(queue),
        .page_outs = queue->runtime.bodies_released,
        .ram_target = SQ_UNLIMITED,
    };
    if (queue->residents)
        describe_stages(sq_paged_of(queue), stats);
    if (oldest) {
        int64_t age = sq_now(store) - oldest->entry.enqueued_at;
        stats->oldest_age = age > 0 ? age : 0;
    }
    return SQ_OK;
}

sq_status sq_queue_get_stats(sq_queue *queue, sq_queue_stats *stats, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, describe_queue(store, queue, stats, call), call);
}
