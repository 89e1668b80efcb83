#include "state/opening.h"

#include "log/body_reader.h"
#include "log/recovery.h"
#include "state/apply.h"
#include "state/catalog.h"
#include "state/memory_only.h"
#include "state/migration.h"
#include "state/outbox.h"

static sq_status replay_frame(void *context, sq_frame *frame, sq_call *call)
{
    sq_state *state = context;
    state->replayed_frames++;
    return sq_apply_frame(state, frame, call);
}

static void init(sq_state *state, sq_disk *disk, const sq_root *root, const sq_config *config,
                 size_t queue_size)
{
    *state = (sq_state){
        .next_id = root->next_id,
        .next_object = root->next_object,
        .next_wide = SQ_FIRST_WIDE + root->wide_generations,
        .next_outbox_entry = root->next_outbox_entry,
        .queues.queue_size = queue_size,
        .deleted_to = root->next_object,
        .has_garbage = true,
    };
    sq_log_init(&state->log, disk, root->store_id, config->segment_size);
    sq_reader_init(&state->reader, &state->log, config->memory_budget - config->memory_budget / 2);
    sq_session_init(&state->session);
}

static sq_status load_checkpoint(sq_state *state, const sq_root *root,
                                 const sq_session_start *start, const sq_config *config,
                                 uint32_t epoch, sq_buffer *image, sq_call *call)
{
    sq_disk *disk = state->log.disk;
    uint32_t first_epoch = epoch;
    if (start)
        SQ_TRY(sq_takeover_find(state, disk, root, start, image, &first_epoch, call));
    SQ_TRY(sq_nodes_take_over(&state->tree.nodes, disk, root, first_epoch, epoch,
                              config->memory_budget / 2, call));
    /* Recovery ends with a checkpoint, so a new index gets room for one before the log takes any.
     */
    if (root->map_words == 0)
        SQ_TRY(sq_pages_grow(&state->tree.nodes.pages, 1, call));
    SQ_TRY(sq_catalog_load(state, root->position, call));
    SQ_TRY(state->is_shared ? sq_takeover_load(state, image, call) : SQ_OK);
    SQ_TRY(sq_migrate(state, root, call));
    sq_outbox_count(state, call);
    return SQ_OK;
}

sq_status sq_state_open(sq_state *state, sq_disk *disk, const sq_root *root,
                        const sq_config *config, const sq_session_start *start, size_t queue_size,
                        sq_call *call)
{
    uint64_t end = root->position;
    uint32_t epoch = config->term.epoch != 0 ? config->term.epoch : root->epoch + 1;
    sq_buffer image = {0};
    init(state, disk, root, config, queue_size);
    sq_status status = load_checkpoint(state, root, start, config, epoch, &image, call);
    sq_buffer_free(&image);
    SQ_TRY(status);
    if (!root->closed) {
        SQ_TRY(sq_log_recover(&state->log, root->position, root->epoch, &end, call));
        state->replaying = true;
        SQ_TRY(sq_log_replay(&state->log, root->position, replay_frame, state, call));
        state->replaying = false;
    }
    if (config->term.epoch != 0)
        sq_jump_ids(state, epoch - root->epoch);
    if (state->is_shared)
        SQ_TRY(sq_takeover_mark_held(state, call));
    state->log.has_no_fast_path = state->is_shared;
    return sq_log_start(&state->log, config, end, epoch, call);
}

/* A replay sets no mark that a reopen would change, so its pages suit whichever epoch is next. */
sq_status sq_state_follow(sq_state *state, sq_disk *disk, const sq_root *root,
                          const sq_config *config, size_t queue_size, sq_call *call)
{
    init(state, disk, root, config, queue_size);
    state->replaying = true;
    state->log.sizes.full_segment = config->segment_size;
    SQ_TRY(load_checkpoint(state, root, NULL, config, root->epoch + 1, NULL, call));
    state->tree.nodes.epoch = root->epoch;
    return SQ_OK;
}

void sq_state_close(sq_state *state)
{
    sq_session_free(&state->session);
    sq_memory_only_close(state);
    sq_queues_free(&state->queues);
    sq_nodes_close(&state->tree.nodes);
    sq_body_readers_prune(&state->reader, true);
    sq_reader_close(&state->reader);
    sq_log_close(&state->log);
}
