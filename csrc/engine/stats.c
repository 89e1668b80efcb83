/* Figures about a store and its queues. None costs more for a longer backlog. */
#include <stdio.h>

#include "engine/space.h"

sq_status sq_store_get_stats(sq_store *store, sq_store_stats *stats, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    const sq_state *state = &store->state;
    const sq_nodes *nodes = &state->tree.nodes;
    *stats = (sq_store_stats){
        .queues = state->queues.count,
        .segments = state->log.segments.count,
        .live_bytes = state->log.segments.live_bytes,
        .log_bytes = state->log.segments.file_bytes,
        .index_bytes = sq_pages_total(&nodes->pages) * SQ_PAGE_SIZE,
        .disk_bytes = sq_disk_bytes(store),
        .cache_bytes = nodes->count * sizeof(sq_node) + sq_reader_memory(&state->reader),
        .commits = store->commits.count,
        .checkpoints = store->checkpoints.count,
        .replayed_frames = state->replayed_frames,
        .appended_bytes = sq_log_tail(&state->log) - store->opened_at,
        .repacked_bytes = store->upkeep.repacked_bytes,
        .pages_read = nodes->pages.reads,
        .pages_written = nodes->pages.writes,
    };
    for (size_t i = 0; i < state->queues.count; i++) {
        stats->ready += state->queues.items[i]->counts.ready;
        stats->unacked += state->queues.items[i]->counts.held;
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

static sq_status describe_queue(sq_store *store, sq_queue *queue, sq_queue_stats *stats,
                                sq_call *call)
{
    sq_query query = sq_query_ready(queue);
    sq_item *oldest = NULL;
    SQ_TRY(sq_check_queue(queue, call));
    if (queue->counts.ready > 0)
        SQ_TRY(sq_tree_find(&store->state.tree, &queue->head_cursor, &query, &oldest, call));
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
    };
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
