#include "state/catalog.h"

static sq_status nonsense(const char *what, sq_call *call)
{
    return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "the record of %s makes no sense", what);
}

static sq_status load_queue(sq_state *state, const sq_item *item, sq_call *call)
{
    sq_queue_state *queue;
    uint64_t most_entries = sq_pages_total(&state->tree.nodes.pages) * SQ_LEAF_ITEMS;
    if (item->key.minor >= state->next_object ||
        item->queue.generation >= *sq_counter_for(state, item->queue.generation) ||
        (item->queue.messages | item->queue.dying | item->queue.delayed) > 2 * most_entries)
        return nonsense("a queue", call);
    SQ_TRY(sq_queues_add(&state->queues, item->key.minor, true, &queue, call));
    sq_queue_move_to(queue, item->queue.generation);
    queue->counts.ready = queue->counts.durable = item->queue.messages;
    queue->counts.ready_bytes = queue->counts.durable_bytes = item->queue.body_bytes;
    queue->counts.dying = queue->counts.durable_dying = item->queue.dying;
    queue->counts.delayed = queue->counts.durable_delayed = item->queue.delayed;
    queue->lanes.plain.ready = queue->lanes.plain.durable = item->queue.messages;
    queue->lanes.plain.next_seq = item->queue.next_seq;
    return SQ_OK;
}

/* The plain lane has whatever the others have not. */
static sq_status load_lane(sq_state *state, const sq_item *item, sq_call *call)
{
    sq_queue_state *queue = sq_queues_find(&state->queues, sq_owner_of(item->key));
    sq_lane *lane;
    if (!queue || sq_is_wide(queue->generation) || item->key.minor - 1 >= UINT8_MAX ||
        item->lane.messages > queue->lanes.plain.ready)
        return nonsense("a priority", call);
    SQ_TRY(sq_queue_open_lane(&state->queues, queue, (uint8_t)item->key.minor, &lane, call));
    sq_lane *plain = &queue->lanes.plain;
    lane->next_seq = item->lane.next_seq;
    lane->ready = lane->durable = item->lane.messages;
    plain->ready = plain->durable = plain->durable - lane->durable;
    sq_lanes_rank(&queue->lanes, plain);
    sq_lanes_rank(&queue->lanes, lane);
    return SQ_OK;
}

/* Repacking sums these figures, and a sum that overflowed would keep it going for ever. */
static bool can_hold_its_payloads(const sq_segment *segment)
{
    return segment->live_bytes <= segment->size &&
           segment->live_payloads <= segment->size / sizeof(sq_payload_row);
}

static sq_status load_segment(sq_state *state, const sq_item *item, uint64_t position,
                              sq_call *call)
{
    sq_segments *segments = &state->log.segments;
    const sq_segment *last = sq_segments_last(segments);
    sq_segment segment = {
        .start = item->key.minor,
        .size = item->segment.size,
        .capacity = item->segment.capacity,
        .live_payloads = item->segment.live_payloads,
        .live_bytes = item->segment.live_bytes,
    };
    if (segment.capacity > SQ_MAX_CAPACITY || segment.size > segment.capacity ||
        segment.size == 0 || segment.start > position || segment.size > position - segment.start ||
        (last && segment.start < last->start + last->size) || !can_hold_its_payloads(&segment))
        return nonsense("a segment", call);
    SQ_TRY(sq_segments_reserve(segments, call));
    sq_segments_add(segments, segment);
    return SQ_OK;
}

sq_status sq_catalog_load(sq_state *state, uint64_t position, sq_call *call)
{
    sq_query queues = sq_query_owner(SQ_KIND_QUEUE, 0);
    sq_query lanes = sq_query_kind(SQ_KIND_LANE);
    sq_query segments = sq_query_owner(SQ_KIND_SEGMENT, 0);
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &queues, &item, call));
        if (!item)
            break;
        state->queues.record_room += state->catalog_cursor.index == 0 ? SQ_LEAF_ITEMS : 0;
        SQ_TRY(load_queue(state, item, call));
    }
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &lanes, &item, call));
        if (!item)
            break;
        SQ_TRY(load_lane(state, item, call));
    }
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &segments, &item, call));
        if (!item)
            return SQ_OK;
        SQ_TRY(load_segment(state, item, position, call));
    }
}

static sq_status put(sq_state *state, sq_key key, sq_item **item, sq_call *call)
{
    return sq_tree_put(&state->tree, &state->catalog_cursor, key, item, call);
}

static sq_status save_queue(sq_state *state, const sq_queue_state *queue, sq_call *call)
{
    sq_item *item;
    SQ_TRY(put(state, sq_key_of(SQ_KIND_QUEUE, 0, queue->id), &item, call));
    item->queue = (sq_queue_value){
        .generation = queue->generation,
        .messages = queue->counts.durable,
        .body_bytes = queue->counts.durable_bytes,
        .next_seq = queue->lanes.plain.next_seq,
        .dying = queue->counts.durable_dying,
        .delayed = queue->counts.durable_delayed,
    };
    for (const sq_lane *lane = queue->lanes.plain.higher; lane; lane = lane->higher) {
        SQ_TRY(put(state, sq_key_of(SQ_KIND_LANE, queue->id, (uint64_t)lane->number), &item, call));
        item->lane = (sq_lane_value){lane->durable, lane->next_seq};
    }
    return SQ_OK;
}

static sq_status save_segment(sq_state *state, sq_segment *segment, sq_call *call)
{
    sq_item *item;
    SQ_TRY(put(state, sq_key_of(SQ_KIND_SEGMENT, 0, segment->start), &item, call));
    item->segment = (sq_segment_value){
        .size = segment->size,
        .capacity = segment->capacity,
        .live_payloads = segment->live_payloads,
        .live_bytes = segment->live_bytes,
    };
    segment->unsaved = false;
    return SQ_OK;
}

sq_status sq_catalog_save(sq_state *state, sq_call *call)
{
    for (sq_queue_table *queues = &state->queues; queues->unsaved; sq_count_work(call, 1)) {
        if (!queues->unsaved->deleted)
            SQ_TRY(save_queue(state, queues->unsaved, call));
        sq_queues_saved(queues);
    }
    for (size_t i = 0; i < state->log.segments.count; i++)
        if (state->log.segments.items[i].unsaved)
            SQ_TRY(save_segment(state, &state->log.segments.items[i], call));
    return SQ_OK;
}

sq_status sq_catalog_remove(sq_state *state, sq_key key, sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_tree_get(&state->tree, &state->catalog_cursor, key, &item, call));
    if (item)
        sq_tree_remove(&state->tree, &state->catalog_cursor, call);
    return SQ_OK;
}

sq_status sq_catalog_remove_all(sq_state *state, sq_kind kind, uint64_t owner, sq_call *call)
{
    sq_query query = sq_query_owner(kind, owner);
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &query, &item, call));
        if (!item)
            return SQ_OK;
        sq_tree_remove(&state->tree, &state->catalog_cursor, call);
    }
}

sq_status sq_catalog_claim_all(sq_state *state, sq_kind kind, uint64_t owner, sq_call *call)
{
    sq_query query = sq_query_owner(kind, owner);
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &query, &item, call));
        if (!item)
            return SQ_OK;
        sq_tree_claim(&state->tree, &state->catalog_cursor);
    }
}

sq_status sq_catalog_write(sq_state *state, sq_kind kind, uint64_t owner, sq_bytes text,
                           sq_call *call)
{
    SQ_TRY(sq_catalog_remove_all(state, kind, owner, call));
    for (size_t offset = 0; offset < text.size; offset += SQ_CHUNK_SIZE) {
        sq_item *item;
        SQ_TRY(put(state, sq_key_of(kind, owner, offset / SQ_CHUNK_SIZE), &item, call));
        item->seq = (uint32_t)text.size;
        memcpy(item->chunk, (const uint8_t *)text.data + offset,
               sq_min(SQ_CHUNK_SIZE, text.size - offset));
    }
    state->changes++;
    return SQ_OK;
}

static sq_status read_chunks(sq_state *state, sq_key key, sq_payload *text, sq_call *call)
{
    for (size_t offset = 0; offset < text->size; offset += SQ_CHUNK_SIZE, key.minor++) {
        sq_item *item;
        SQ_TRY(sq_tree_get(&state->tree, &state->catalog_cursor, key, &item, call));
        if (!item)
            return nonsense("a definition", call);
        memcpy(text->bytes + offset, item->chunk, sq_min(SQ_CHUNK_SIZE, text->size - offset));
    }
    return SQ_OK;
}

sq_status sq_catalog_read(sq_state *state, sq_kind kind, uint64_t owner, sq_payload **text,
                          sq_call *call)
{
    sq_key key = sq_key_of(kind, owner, 0);
    sq_item *first;
    SQ_TRY(sq_tree_get(&state->tree, &state->catalog_cursor, key, &first, call));
    if (first && first->seq > SQ_MAX_DEFINITION)
        return nonsense("a definition", call);
    sq_payload *made = sq_payload_new(first ? first->seq : 0);
    sq_status status = made ? read_chunks(state, key, made, call) : SQ_FAIL_MEMORY(call);
    if (status == SQ_OK)
        *text = made;
    else
        sq_payload_release(made);
    return status;
}
