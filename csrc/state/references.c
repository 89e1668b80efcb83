#include "state/references.h"

static sq_status miscounted(sq_call *call)
{
    return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "the count of a payload's users is wrong");
}

static sq_key shared_key(uint64_t address)
{
    return sq_key_of(SQ_KIND_SHARED, 0, address);
}

/* A new payload is nearly always in the last segment, which leaves the table's hint to readers. */
static void pin(sq_segments *segments, sq_extent payload)
{
    sq_segment *segment = sq_segments_last(segments);
    if (segment && payload.position < segment->start)
        segment = sq_segments_find(segments, payload.position);
    SQ_ASSERT(segment);
    segment->live_payloads++;
    segment->live_bytes += payload.size;
    segment->unsaved = true;
    segments->live_bytes += payload.size;
}

static sq_status unpin(sq_segments *segments, uint64_t position, uint32_t size, sq_call *call)
{
    sq_segment *segment = sq_segments_find(segments, position);
    if (!segment || segment->live_payloads == 0 || segment->live_bytes < size)
        return miscounted(call);
    segment->live_payloads--;
    segment->live_bytes -= size;
    segment->unsaved = true;
    segments->live_bytes -= size;
    return SQ_OK;
}

sq_status sq_references_add(sq_state *state, sq_extent payload, uint64_t address,
                            uint64_t references, sq_call *call)
{
    if (references == 0)
        return SQ_OK;
    if (address != 0) {
        sq_item *item;
        SQ_TRY(sq_tree_put(&state->tree, &state->shared_cursor, shared_key(address), &item, call));
        item->shared =
            (sq_shared_value){payload.position, references, payload.size, payload.checksum};
    }
    pin(&state->log.segments, payload);
    return SQ_OK;
}

sq_status sq_references_share(sq_state *state, sq_item *entry, uint64_t more, sq_call *call)
{
    sq_item *item;
    if (entry->flags & SQ_FLAG_SHARED) {
        SQ_TRY(sq_references_get_shared(state, entry->entry.address, &item, call));
        if (!item)
            return miscounted(call);
        sq_tree_touch(&state->tree, &state->shared_cursor);
    } else {
        uint64_t address = sq_stable_address(entry);
        SQ_TRY(sq_tree_put(&state->tree, &state->shared_cursor, shared_key(address), &item, call));
        item->shared =
            (sq_shared_value){entry->entry.address, 1, entry->entry.size, entry->entry.checksum};
        entry->flags |= SQ_FLAG_SHARED;
        entry->entry.address = address;
    }
    item->shared.references += more;
    return SQ_OK;
}

sq_status sq_references_get_shared(sq_state *state, uint64_t address, sq_item **shared,
                                   sq_call *call)
{
    return sq_tree_get(&state->tree, &state->shared_cursor, shared_key(address), shared, call);
}

bool sq_references_are_at_hand(sq_state *state, uint64_t address)
{
    sq_cursor *cursor = &state->shared_cursor;
    if (!sq_cursor_covers(cursor, shared_key(address)) || !cursor->leaf->dirty)
        return false;
    sq_cursor_settle(cursor, shared_key(address));
    return sq_cursor_is_on(cursor, shared_key(address));
}

sq_status sq_references_locate_shared(sq_state *state, sq_extent *payload, sq_call *call)
{
    sq_item *shared;
    SQ_TRY(sq_references_get_shared(state, payload->position, &shared, call));
    if (!shared)
        return miscounted(call);
    payload->position = shared->shared.location;
    return SQ_OK;
}

sq_status sq_references_locate_history(sq_state *state, uint64_t address, sq_extent *history,
                                       sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_tree_get(&state->tree, &state->history_cursor, shared_key(address), &item, call));
    if (!item || item->shared.size > SQ_MAX_ENVELOPE)
        return miscounted(call);
    *history = (sq_extent){item->shared.location, item->shared.size, item->shared.checksum};
    return SQ_OK;
}

/* The cursor is on the payload's item. */
static sq_status drop_shared(sq_state *state, sq_cursor *cursor, sq_extent payload, sq_call *call)
{
    sq_tree_touch(&state->tree, cursor);
    if (--sq_cursor_item(cursor)->shared.references > 0)
        return SQ_OK;
    sq_tree_remove(&state->tree, cursor, call);
    sq_payloads_retire(&state->reader.shared, payload.position);
    return unpin(&state->log.segments, payload.position, payload.size, call);
}

sq_status sq_references_drop_own(sq_state *state, const sq_item *entry, sq_call *call)
{
    if (entry->entry.size >= SQ_SHARE_FROM)
        sq_payloads_retire(&state->reader.shared, entry->entry.address);
    return unpin(&state->log.segments, entry->entry.address, entry->entry.size, call);
}

sq_status sq_references_drop(sq_state *state, const sq_item *entry, sq_call *call)
{
    sq_extent payload;
    if (!(entry->flags & SQ_FLAG_SHARED))
        return sq_references_drop_own(state, entry, call);
    SQ_TRY(sq_references_locate(state, entry, &payload, call));
    return drop_shared(state, &state->shared_cursor, payload, call);
}

sq_status sq_references_drop_history(sq_state *state, uint64_t address, sq_call *call)
{
    sq_extent history;
    SQ_TRY(sq_references_locate_history(state, address, &history, call));
    return drop_shared(state, &state->history_cursor, history, call);
}

sq_status sq_references_move(sq_state *state, uint64_t *position, sq_extent copy, sq_call *call)
{
    SQ_TRY(unpin(&state->log.segments, *position, copy.size, call));
    pin(&state->log.segments, copy);
    sq_payloads_move(&state->reader.shared, *position, copy.position);
    *position = copy.position;
    return SQ_OK;
}
