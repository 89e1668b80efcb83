#include "state/catalog.h"

static sq_status nonsense(const char *what, sq_call *call)
{
    return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "the record of %s makes no sense", what);
}

static sq_status load_queue(sq_state *state, const sq_item *item, sq_call *call)
{
    sq_queue *queue;
    uint64_t most_entries = sq_pages_total(&state->tree.nodes.pages) * SQ_LEAF_ITEMS;
    if (item->key.minor >= state->next_object || item->queue.shelf >= state->next_object ||
        item->queue.messages > most_entries)
        return nonsense("a queue", call);
    SQ_TRY(sq_queues_add(&state->queues, item->key.minor, true, &queue, call));
    sq_queue_move_to(queue, item->queue.shelf);
    queue->counts.ready = queue->counts.lasting = item->queue.messages;
    queue->counts.ready_bytes = queue->counts.lasting_bytes = item->queue.body_bytes;
    queue->next_seq = item->queue.next_seq;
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
    sq_query segments = sq_query_owner(SQ_KIND_SEGMENT, 0);
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &queues, &item, call));
        if (!item)
            break;
        SQ_TRY(load_queue(state, item, call));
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

static sq_status save_queue(sq_state *state, const sq_queue *queue, sq_call *call)
{
    sq_item *item;
    SQ_TRY(put(state, sq_key_of(SQ_KIND_QUEUE, 0, queue->id), &item, call));
    item->queue = (sq_queue_value){
        .shelf = queue->shelf,
        .messages = queue->counts.lasting,
        .body_bytes = queue->counts.lasting_bytes,
        .next_seq = queue->next_seq,
    };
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
    for (sq_queues *queues = &state->queues; queues->unsaved; sq_queues_saved(queues))
        if (!queues->unsaved->deleted)
            SQ_TRY(save_queue(state, queues->unsaved, call));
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

static sq_key chunk_key(uint64_t owner, size_t offset)
{
    return sq_key_of(SQ_KIND_DEFINITION, owner, offset / SQ_CHUNK_SIZE);
}

sq_status sq_catalog_claim_definition(sq_state *state, uint64_t owner, sq_call *call)
{
    sq_query old = sq_query_owner(SQ_KIND_DEFINITION, owner);
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &old, &item, call));
        if (!item)
            return SQ_OK;
        sq_tree_claim(&state->tree, &state->catalog_cursor);
    }
}

sq_status sq_catalog_define(sq_state *state, uint64_t owner, sq_bytes definition, sq_call *call)
{
    sq_query old = sq_query_owner(SQ_KIND_DEFINITION, owner);
    sq_item *item;
    do {
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &old, &item, call));
        if (item)
            sq_tree_remove(&state->tree, &state->catalog_cursor, call);
    } while (item);
    for (size_t offset = 0; offset < definition.size; offset += SQ_CHUNK_SIZE) {
        SQ_TRY(put(state, chunk_key(owner, offset), &item, call));
        item->seq = (uint32_t)definition.size;
        memcpy(item->chunk, (const uint8_t *)definition.data + offset,
               sq_min(SQ_CHUNK_SIZE, definition.size - offset));
    }
    return SQ_OK;
}

static sq_status read_chunks(sq_state *state, uint64_t owner, sq_payload *definition, sq_call *call)
{
    for (size_t offset = 0; offset < definition->size; offset += SQ_CHUNK_SIZE) {
        sq_item *item;
        SQ_TRY(sq_tree_get(&state->tree, &state->catalog_cursor, chunk_key(owner, offset), &item,
                           call));
        if (!item)
            return nonsense("a definition", call);
        memcpy(definition->bytes + offset, item->chunk,
               sq_min(SQ_CHUNK_SIZE, definition->size - offset));
    }
    return SQ_OK;
}

sq_status sq_catalog_definition(sq_state *state, uint64_t owner, sq_payload **definition,
                                sq_call *call)
{
    sq_item *first;
    SQ_TRY(sq_tree_get(&state->tree, &state->catalog_cursor, chunk_key(owner, 0), &first, call));
    if (first && first->seq > SQ_MAX_DEFINITION)
        return nonsense("a definition", call);
    sq_payload *made = sq_payload_new(first ? first->seq : 0);
    sq_status status = made ? read_chunks(state, owner, made, call) : SQ_FAIL_MEMORY(call);
    if (status == SQ_OK)
        *definition = made;
    else
        sq_payload_release(made);
    return status;
}
