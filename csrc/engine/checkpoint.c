#include "engine/checkpoint.h"

#include <stdlib.h>

#include "engine/commit.h"
#include "state/catalog.h"

#define MAX_INTERVAL (UINT64_C(32) << 20)
#define INTERVAL_SEGMENTS 8

/* A crash skips the rest of the block, so that no id is ever given out twice. */
#define ID_BLOCK (UINT64_C(1) << 28)
_Static_assert(ID_BLOCK > (uint64_t)SQ_CHECKPOINT_OVERDUE * SQ_CHECKPOINT_CHANGES *
                                  SQ_UNLOGGED_IDS_PER_CHANGE +
                              SQ_MAX_BATCH,
               "callers must have to wait for a checkpoint before they can use up a block");

sq_status sq_checkpoints_init(sq_store *store, const sq_root *root, sq_call *call)
{
    store->checkpoints = (sq_checkpoints){
        .number = root->checkpoint,
        .interval = sq_min(MAX_INTERVAL, INTERVAL_SEGMENTS * store->config.segment_size),
        .batch = malloc(sizeof(sq_batch)),
    };
    if (!store->checkpoints.batch)
        return SQ_FAIL_MEMORY(call);
    store->checkpoints.batch->count = 0;
    return SQ_OK;
}

void sq_checkpoints_free(sq_store *store)
{
    free(store->checkpoints.batch);
    free(store->checkpoints.retiring.items);
}

/* Leaves dead segments out of this checkpoint. Nothing can come to need one again. */
static sq_status retire_dead_segments(sq_store *store, sq_call *call)
{
    sq_state *state = &store->state;
    sq_segments *segments = &state->log.segments;
    sq_starts *retiring = &store->checkpoints.retiring;
    size_t count = retiring->count;
    for (size_t i = 0; i < segments->count; i++) {
        sq_segment *segment = &segments->items[i];
        if (!sq_can_retire(store, segment))
            continue;
        if (!sq_array_reserve((void *)&retiring->items, &retiring->capacity, count + 1,
                              sizeof segment->start))
            return SQ_FAIL_MEMORY(call);
        retiring->items[count++] = segment->start;
        segment->unsaved = true; /* in case an error keeps it in the table */
        SQ_TRY(sq_catalog_remove(state, sq_key_of(SQ_KIND_SEGMENT, 0, segment->start), call));
        sq_reader_drop_segment(&state->reader, segment->start);
    }
    if (count > retiring->count)
        sq_segments_drop(segments, retiring->items + retiring->count, count - retiring->count);
    retiring->count = count;
    return SQ_OK;
}

static sq_status write_batch(const sq_store *store, sq_call *call)
{
    const sq_batch *batch = store->checkpoints.batch;
    return sq_pages_write(&store->state.tree.nodes.pages, batch->images, batch->links, batch->count,
                          call);
}

/* Writes batches until one leaves the tree clean, and returns with that one staged. If callers
 * dirty pages faster than they are written, it ends up keeping the lock. */
static sq_status write_all_but_last_batch(sq_store *store, sq_call *call)
{
    sq_nodes *nodes = &store->state.tree.nodes;
    sq_batch *batch = store->checkpoints.batch;
    uint64_t patience = 2 * nodes->dirty / SQ_BATCH_PAGES + 4;
    for (uint64_t round = 0;; round++) {
        SQ_TRY(sq_check_healthy(store, call));
        if (nodes->dirty <= SQ_BATCH_PAGES) { /* so this batch may be the last */
            SQ_TRY(sq_catalog_save(&store->state, call));
            sq_tree_tidy(&store->state.tree, call);
        }
        SQ_TRY(sq_nodes_stage(nodes, batch, call));
        if (nodes->dirty == 0)
            return SQ_OK;
        if (round < patience)
            sq_unlock(store);
        sq_status status = write_batch(store, call);
        if (round < patience)
            sq_lock(store, call);
        sq_nodes_unstage(nodes, batch, status == SQ_OK);
        SQ_TRY(status);
    }
}

static sq_root describe(sq_store *store, const sq_page_map *map, bool closed)
{
    const sq_state *state = &store->state;
    return (sq_root){
        .checkpoint = ++store->checkpoints.number,
        .store_id = state->log.store_id,
        .position = sq_log_tail(&state->log),
        .next_id = state->next_id + (closed ? 0 : ID_BLOCK),
        .next_object = state->next_object,
        .tree = state->tree.nodes.root_slot,
        .tree_level = state->tree.nodes.root->page.level,
        .map = map->links[0],
        .map_words = map->words,
        .epoch = state->log.epoch,
        .closed = closed,
    };
}

/* Runs without the lock. */
static sq_status make_durable(sq_store *store, const sq_page_map *map, const sq_root *root,
                              sq_call *call)
{
    const sq_pages *pages = &store->state.tree.nodes.pages;
    SQ_TRY(write_batch(store, call));
    SQ_TRY(sq_pages_write(pages, map->pages, map->links, map->count, call));
    SQ_TRY(sq_log_sync(&store->state.log, root->position, call));
    SQ_TRY(sq_file_sync(&pages->file, call));
    return sq_root_write(&store->roots, root, call);
}

static sq_status write_root(sq_store *store, sq_page_map *map, bool closed, sq_call *call)
{
    sq_checkpoints *checkpoints = &store->checkpoints;
    sq_pages *pages = &store->state.tree.nodes.pages;
    SQ_TRY(sq_pages_snapshot(pages, map, call));
    sq_root root = describe(store, map, closed);
    uint64_t changes = store->state.changes;
    sq_unlock(store);
    sq_status status = make_durable(store, map, &root, call);
    sq_lock(store, call);
    SQ_TRY(status);
    sq_pages_commit(pages, map);
    checkpoints->root = root;
    checkpoints->changes = changes;
    checkpoints->count++;
    return SQ_OK;
}

static sq_status remove_retired_segments(sq_store *store, bool keep_spares, sq_call *call)
{
    sq_starts *retiring = &store->checkpoints.retiring;
    sq_status status = SQ_OK;
    if (retiring->count == 0)
        return SQ_OK;
    sq_unlock(store);
    while (status == SQ_OK && retiring->count > 0) {
        sq_name name = sq_segment_name(retiring->items[retiring->count - 1]);
        status = sq_spares_give(&store->state.log.spares, name.text, !keep_spares, call);
        retiring->count -= status == SQ_OK;
    }
    if (status == SQ_OK)
        status = sq_disk_sync(store->disk, call);
    sq_lock(store, call);
    return status;
}

static sq_status run(sq_store *store, sq_checkpoint_kind kind, sq_call *call)
{
    sq_page_map map = {0};
    SQ_TRY(sq_check_healthy(store, call));
    SQ_TRY(retire_dead_segments(store, call));
    SQ_TRY(write_all_but_last_batch(store, call));
    sq_status status = write_root(store, &map, kind == SQ_CHECKPOINT_LAST, call);
    sq_nodes_unstage(&store->state.tree.nodes, store->checkpoints.batch, status == SQ_OK);
    sq_page_map_free(&map);
    SQ_TRY(status);
    return remove_retired_segments(store, kind == SQ_CHECKPOINT_BUSY, call);
}

sq_status sq_checkpoint(sq_store *store, sq_checkpoint_kind kind, sq_call *call)
{
    sq_blocking(call);
    while (store->checkpoints.running)
        pthread_cond_wait(&store->changed, &store->lock);
    store->checkpoints.running = true;
    sq_status status = run(store, kind, call);
    store->checkpoints.running = false;
    pthread_cond_broadcast(&store->changed);
    if (status == SQ_FAILED)
        sq_store_fail(store, call);
    return status == SQ_OK ? sq_check_healthy(store, call) : status;
}

sq_status sq_store_checkpoint(sq_store *store, sq_call *call)
{
    SQ_TRY(sq_enter(store, call));
    sq_status status = sq_commit(store, store->commits.wanted, call);
    return sq_leave(
        store, status == SQ_OK ? sq_checkpoint(store, SQ_CHECKPOINT_TIDY, call) : status, call);
}
