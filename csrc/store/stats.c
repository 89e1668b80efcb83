/* Figures about a store. None costs more for a longer backlog. */
#include <stdio.h>

#include "queue/perform.h"
#include "store/store.h"

static sq_status describe(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_store_stats *stats = arguments;
    sq_store *store = (sq_store *)engine;
    const sq_state *state = &store->state;
    const sq_nodes *nodes = &state->tree.nodes;
    sq_rebalance(&store->paging, call); /* background work may be partway through loading pages */
    sq_payloads_drop_retired(&store->state.reader.shared);
    sq_payloads_trim(&store->state.reader.shared, 0, 8); /* of what deliveries have let go */
    sq_traffic traffic = sq_disk_traffic(store->disk);
    *stats = (sq_store_stats){
        .unconfirmed = store->commits.messages_running + store->commits.messages_waiting,
        .segments = state->log.segments.count,
        .live_bytes = state->log.segments.live_bytes,
        .log_bytes = state->log.segments.file_bytes,
        .index_bytes = sq_pages_total(&nodes->pages) * SQ_PAGE_SIZE,
        .disk_bytes = sq_disk_bytes(&store->space),
        .cache_bytes = sq_memory_in_all(&store->paging),
        .ring_bytes = state->log.ring.size,
        .commits = store->commits.count,
        .checkpoints = store->checkpoints.count,
        .replayed_frames = state->replayed_frames,
        .appended_bytes = sq_log_tail(&state->log) - store->opened_at,
        .repacked_bytes = store->maintenance.compactor.copied_bytes,
        .pages_read = nodes->pages.reads,
        .pages_written = nodes->pages.writes,
        .page_ins = engine->page_ins_of_deleted,
        .page_outs = engine->page_outs_of_deleted,
        .fsyncs = traffic.syncs,
        .bytes_written = traffic.bytes_written,
        .bytes_read = traffic.bytes_read,
        .seeks = traffic.seeks,
    };
    for (size_t i = 0; i < state->queues.count; i++) {
        const sq_queue *queue = sq_queue_of(state->queues.items[i]);
        if (queue->policy.is_table)
            continue;
        stats->queues++;
        stats->ready += queue->state.counts.ready;
        stats->unacked += queue->state.counts.unacked;
        stats->page_ins += sq_page_ins(queue);
        stats->page_outs += queue->state.bodies.released;
    }
    (void)snprintf(stats->background_error, sizeof stats->background_error, "%s",
                   store->maintenance.error);
    return SQ_OK;
}

sq_status sq_store_get_stats(sq_store *store, sq_store_stats *stats, sq_call *call)
{
    return sq_perform_query(&store->engine, describe, stats, call);
}
