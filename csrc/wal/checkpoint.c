#include "wal/checkpoint.h"

#include <stdlib.h>

#include "state/catalog.h"
#include "state/takeover.h"

#define MAX_INTERVAL (UINT64_C(32) << 20)
#define INTERVAL_SEGMENTS 8
#define MANY_PAGES 2048
#define SCATTERED_CHANGES_PER_PAGE 32

_Static_assert(SQ_ID_BLOCK > (uint64_t)SQ_CHECKPOINT_LONG_OVERDUE * SQ_CHECKPOINT_CHANGES *
                                     SQ_UNLOGGED_IDS_PER_CHANGE +
                                 SQ_MAX_BATCH,
               "callers must have to wait for a checkpoint before they can use up a block");

sq_root sq_root_reopened(const sq_root *closed)
{
    sq_root root = *closed;
    root.checkpoint++;
    root.epoch++;
    root.next_id += SQ_ID_BLOCK;
    root.closed = false;
    root.disk_id = 0;
    return root;
}

static void start_from(sq_checkpoints *checkpoints, sq_root root)
{
    checkpoints->root = root;
    checkpoints->number = root.checkpoint;
    checkpoints->interval =
        sq_min(MAX_INTERVAL, INTERVAL_SEGMENTS * checkpoints->state->log.sizes.full_segment);
}

void sq_checkpoints_start_new(sq_checkpoints *checkpoints, const sq_root *root)
{
    sq_state *state = checkpoints->state;
    start_from(checkpoints, sq_root_reopened(root));
    /* For the room that it was given. */
    state->log.left_unsynced[0] = &state->tree.nodes.pages.file;
}

sq_status sq_checkpoints_start(sq_checkpoints *checkpoints, const sq_root *root, sq_call *call)
{
    if (!checkpoints->root_file->was_closed || checkpoints->state->is_shared) {
        start_from(checkpoints, *root);
        return sq_checkpoint(checkpoints, SQ_CHECKPOINT_TIDY, call);
    }
    start_from(checkpoints, sq_root_reopened(root));
    checkpoints->root.skew = sq_clock_skew(checkpoints->clock);
    /* The close synced the index, but this may be a copy of the store that nothing has synced. */
    checkpoints->state->log.left_unsynced[0] = &checkpoints->state->tree.nodes.pages.file;
    checkpoints->state->log.left_unsynced[1] = &checkpoints->root_file->file;
    return sq_root_write_early(checkpoints->root_file, &checkpoints->root, call);
}

sq_status sq_checkpoints_follow(sq_checkpoints *checkpoints, const sq_root *root, sq_call *call)
{
    start_from(checkpoints, *root);
    if (!root->closed)
        return SQ_OK;
    checkpoints->root.checkpoint = ++checkpoints->number;
    checkpoints->root.closed = false;
    checkpoints->root.disk_id = checkpoints->replicas.disk_id;
    SQ_TRY(sq_file_sync(&checkpoints->state->tree.nodes.pages.file, call));
    return sq_root_write(checkpoints->root_file, &checkpoints->root, call);
}

void sq_checkpoints_free(sq_checkpoints *checkpoints)
{
    free(checkpoints->batch);
    free(checkpoints->retiring.items);
}

sq_status sq_await_whole_frames(const sq_checkpoints *checkpoints, sq_call *call)
{
    while (checkpoints->state->frames_in_progress > 0)
        sq_wait_for_change(checkpoints->lock, call);
    return sq_check_healthy(checkpoints->lock, call);
}

/* Runs a step on a state that no other call is partway through changing, or can change meanwhile.
 */
static sq_status run_alone(sq_checkpoints *checkpoints,
                           sq_status (*step)(sq_checkpoints *, sq_call *), sq_call *call)
{
    SQ_TRY(sq_await_whole_frames(checkpoints, call));
    bool allowed = sq_allow_pauses(call, false);
    sq_status status = step(checkpoints, call);
    sq_allow_pauses(call, allowed);
    return status;
}

/* ---- Dead segments ---- */

static sq_key key_of(const sq_segment *segment)
{
    return sq_key_of(SQ_KIND_SEGMENT, 0, segment->start);
}

static sq_status load_pages_of_dead_segments(const sq_checkpoints *checkpoints, sq_call *call)
{
    sq_state *state = checkpoints->state;
    for (size_t i = 0; i < state->log.segments.count; i++) {
        sq_key key = key_of(&state->log.segments.items[i]);
        if (sq_can_retire(checkpoints, &state->log.segments.items[i]))
            SQ_TRY_IO(call, sq_tree_seek(&state->tree, &state->catalog_cursor, key, call));
    }
    return SQ_OK;
}

/* Leaves dead segments out of this checkpoint. Nothing can come to need one again. */
static sq_status retire_dead_segments(sq_checkpoints *checkpoints, sq_call *call)
{
    sq_state *state = checkpoints->state;
    sq_segments *segments = &state->log.segments;
    sq_starts *retiring = &checkpoints->retiring;
    size_t count = retiring->count;
    for (size_t i = 0; i < segments->count; i++) {
        sq_segment *segment = &segments->items[i];
        if (!sq_can_retire(checkpoints, segment))
            continue;
        if (!sq_array_reserve((void *)&retiring->items, &retiring->capacity, count + 1,
                              sizeof segment->start))
            return SQ_FAIL_MEMORY(call);
        retiring->items[count++] = segment->start;
        segment->unsaved = true; /* in case an error keeps it in the table */
        SQ_TRY(sq_catalog_remove(state, key_of(segment), call));
        sq_reader_drop_segment(&state->reader, segment->start);
    }
    checkpoints->root_needs_retiring |= count > retiring->count;
    if (count > retiring->count)
        sq_segments_drop(segments, retiring->items + retiring->count, count - retiring->count);
    retiring->count = count;
    return SQ_OK;
}

static sq_status remove_retired_segments(sq_checkpoints *checkpoints, bool keep_spares,
                                         sq_call *call)
{
    sq_log *log = &checkpoints->state->log;
    sq_starts *retiring = &checkpoints->retiring;
    size_t left = sq_count_retiring(checkpoints);
    sq_status status = SQ_OK;
    if (left == 0)
        return SQ_OK;
    sq_drop_lock(checkpoints->lock);
    while (status == SQ_OK && left > 0) {
        sq_name name = sq_segment_name(retiring->items[left - 1]);
        status = sq_spares_give(&log->spares, name.text, !keep_spares, call);
        left -= status == SQ_OK;
    }
    if (status == SQ_OK)
        status = sq_disk_sync(log->disk, call);
    sq_take_lock(checkpoints->lock, call);
    retiring->count = left;
    return status;
}

/* ---- Pages ---- */

static sq_status write_batch(const sq_checkpoints *checkpoints, sq_call *call)
{
    const sq_batch *batch = checkpoints->batch;
    return sq_pages_write(&checkpoints->state->tree.nodes.pages, batch->images, batch->links,
                          batch->count, call);
}

static sq_status save_catalog(sq_checkpoints *checkpoints, sq_call *call)
{
    SQ_TRY(sq_catalog_save(checkpoints->state, call));
    sq_tree_tidy(&checkpoints->state->tree, call);
    return SQ_OK;
}

/* The catalog is saved twice: the bulk with pauses, and then what has changed during those. */
static sq_status stage_batch(sq_checkpoints *checkpoints, sq_call *call)
{
    sq_state *state = checkpoints->state;
    SQ_TRY(sq_check_healthy(checkpoints->lock, call));
    if (state->tree.nodes.dirty <= SQ_BATCH_PAGES) { /* so this batch may be the last */
        SQ_TRY_IO(call, sq_catalog_save(state, call));
        sq_tree_tidy(&state->tree, call); /* here a merge is left out rather than wait for a read */
    }
    if (state->tree.nodes.dirty <= SQ_BATCH_PAGES)
        SQ_TRY(run_alone(checkpoints, save_catalog, call));
    return sq_nodes_stage(&state->tree.nodes, checkpoints->batch, call);
}

static void size_up(sq_checkpoints *checkpoints)
{
    const sq_state *state = checkpoints->state;
    uint64_t dirty = state->tree.nodes.dirty, changes = state->changes - checkpoints->changes;
    checkpoints->is_pacing = dirty > MANY_PAGES;
    checkpoints->is_scattered = dirty > MANY_PAGES && changes < dirty * SCATTERED_CHANGES_PER_PAGE;
}

/* Writes batches until one leaves the tree clean, and returns with that one staged. If callers
 * dirty pages faster than they are written, new calls have to wait for it. */
static sq_status write_all_but_last_batch(sq_checkpoints *checkpoints, sq_call *call)
{
    sq_nodes *nodes = &checkpoints->state->tree.nodes;
    uint64_t patience = 2 * nodes->dirty + (uint64_t)16 * SQ_EARLY_BATCH_PAGES;
    for (uint64_t staged = 0;;) {
        SQ_TRY_IO(call, stage_batch(checkpoints, call));
        if (nodes->dirty == 0)
            return SQ_OK;
        checkpoints->is_outrun = staged >= patience && checkpoints->state->frames_in_progress == 0;
        staged += checkpoints->batch->count;
        sq_drop_lock(checkpoints->lock);
        sq_status status = write_batch(checkpoints, call);
        sq_take_lock(checkpoints->lock, call);
        sq_nodes_unstage(nodes, checkpoints->batch, status == SQ_OK);
        checkpoints->batches++;
        if (checkpoints->is_pacing)
            sq_announce_change(checkpoints->lock);
        SQ_TRY(status);
    }
}

/* ---- The root ---- */

static sq_root describe(sq_checkpoints *checkpoints, const sq_page_map *map, bool closed)
{
    const sq_state *state = checkpoints->state;
    return (sq_root){
        .version = SQ_FORMAT_VERSION,
        .checkpoint = ++checkpoints->number,
        .store_id = state->log.store_id,
        .position = sq_log_tail(&state->log),
        .next_id = state->next_id + (closed ? 0 : SQ_ID_BLOCK),
        .next_object = state->next_object,
        .wide_generations = state->next_wide - SQ_FIRST_WIDE,
        .next_outbox_entry = state->next_outbox_entry,
        .skew = sq_clock_skew(checkpoints->clock),
        .tree = state->tree.nodes.root_slot,
        .tree_level = state->tree.nodes.root->level,
        .map = map->links[0],
        .map_words = map->words,
        .epoch = state->log.epoch,
        .closed = closed,
        .disk_id = checkpoints->replicas.disk_id,
    };
}

/* Runs without the lock. */
static sq_status make_durable(const sq_checkpoints *checkpoints, const sq_page_map *map,
                              const sq_root *root, sq_call *call)
{
    const sq_pages *pages = &checkpoints->state->tree.nodes.pages;
    SQ_TRY(write_batch(checkpoints, call));
    SQ_TRY(sq_pages_write(pages, map->pages, map->links, map->count, call));
    SQ_TRY(sq_log_sync(&checkpoints->state->log, root->position, call));
    SQ_TRY(sq_file_sync(&pages->file, call));
    return sq_root_write(checkpoints->root_file, root, call);
}

static sq_status write_root(sq_checkpoints *checkpoints, sq_page_map *map, bool closed,
                            sq_call *call)
{
    sq_pages *pages = &checkpoints->state->tree.nodes.pages;
    SQ_TRY(sq_pages_snapshot(pages, map, call));
    sq_root root = describe(checkpoints, map, closed);
    uint64_t changes = checkpoints->state->changes;
    sq_buffer session = {0};
    SQ_TRY(sq_await_replicas(&checkpoints->replicas, checkpoints->lock, root.position, call));
    if (checkpoints->state->is_shared)
        sq_takeover_describe(checkpoints->state, root.checkpoint, &session);
    sq_drop_lock(checkpoints->lock);
    sq_takeover_save(checkpoints->state, &session, call);
    sq_buffer_free(&session);
    sq_status status = make_durable(checkpoints, map, &root, call);
    sq_take_lock(checkpoints->lock, call);
    SQ_TRY(status);
    sq_pages_commit(pages, map);
    checkpoints->state->session.next_file ^= 1;
    checkpoints->root = root;
    checkpoints->root_needs_retiring = false;
    checkpoints->changes = changes;
    checkpoints->count++;
    return SQ_OK;
}

static sq_status run(sq_checkpoints *checkpoints, sq_checkpoint_kind kind, sq_call *call)
{
    sq_page_map map = {0};
    SQ_TRY(sq_check_healthy(checkpoints->lock, call));
    if (!checkpoints->batch)
        checkpoints->batch = malloc(sizeof(sq_batch));
    if (!checkpoints->batch)
        return SQ_FAIL_MEMORY(call);
    checkpoints->batch->count = 0;
    SQ_TRY(load_pages_of_dead_segments(checkpoints, call));
    SQ_TRY(run_alone(checkpoints, retire_dead_segments, call));
    size_up(checkpoints);
    sq_status status = write_all_but_last_batch(checkpoints, call);
    if (checkpoints->is_outrun || checkpoints->is_pacing)
        sq_announce_change(checkpoints->lock);
    checkpoints->is_outrun = checkpoints->is_pacing = false;
    SQ_TRY(status);
    status = write_root(checkpoints, &map, kind == SQ_CHECKPOINT_LAST, call);
    sq_nodes_unstage(&checkpoints->state->tree.nodes, checkpoints->batch, status == SQ_OK);
    sq_page_map_free(&map);
    SQ_TRY(status);
    return remove_retired_segments(checkpoints, kind == SQ_CHECKPOINT_BUSY, call);
}

sq_status sq_checkpoint(sq_checkpoints *checkpoints, sq_checkpoint_kind kind, sq_call *call)
{
    sq_lock *lock = checkpoints->lock;
    sq_blocking(call);
    sq_let_go(lock, call);
    while (checkpoints->running)
        sq_wait_for_change(lock, call);
    checkpoints->running = true;
    sq_status status = run(checkpoints, kind, call);
    if (kind != SQ_CHECKPOINT_BUSY) {
        free(checkpoints->batch);
        checkpoints->batch = NULL;
    }
    checkpoints->running = false;
    sq_announce_change(lock);
    if (status == SQ_FAILED)
        sq_fail_store(lock, call);
    return status == SQ_OK ? sq_check_healthy(lock, call) : status;
}
