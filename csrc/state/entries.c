#include "state/entries.h"

#include "state/catalog.h"
#include "state/coalescing.h"
#include "state/references.h"
#include "state/residents.h"

#define MINUS_ONE UINT64_MAX

/* `step` is 1 or MINUS_ONE. */
static inline void count_mark(sq_queue_state *queue, sq_lane *lane, const sq_item *entry,
                              uint64_t step)
{
    sq_queue_counts *counts = &queue->counts;
    if (entry->mark == SQ_MARK_READY) {
        counts->ready += step;
        counts->ready_bytes += step * entry->entry.body_size;
        if (step == 1 && SQ_UNLIKELY(entry->key.major >= SQ_WIDE_ENTRY) &&
            (lane->ready == 0 || sq_lane_of(entry->key) > lane->number))
            sq_queue_set_floor(queue, entry->key);
        if (step == 1)
            sq_lane_gains(&queue->lanes, lane, entry->key.minor);
        else
            sq_lane_loses(&queue->lanes, lane, entry->key.minor);
    } else if (entry->mark == SQ_MARK_UNACKED) {
        counts->unacked += step;
    } else {
        counts->damaged += step * (entry->mark == SQ_MARK_DAMAGED);
        counts->dying += step * (entry->mark == SQ_MARK_DYING);
        counts->delayed += step * (entry->mark == SQ_MARK_DELAYED);
    }
}

static inline void count_reopened_mark(sq_state *state, sq_queue_state *queue, sq_lane *lane,
                                       const sq_item *entry, uint64_t step)
{
    sq_queue_counts *counts = &queue->counts;
    if (entry->reopened_mark == SQ_MARK_READY) {
        counts->durable += step;
        counts->durable_bytes += step * entry->entry.body_size;
        lane->durable += step;
    } else if (entry->reopened_mark == SQ_MARK_DYING) {
        counts->durable_dying += step;
    } else if (entry->reopened_mark == SQ_MARK_DELAYED) {
        counts->durable_delayed += step;
    } else {
        return;
    }
    sq_queues_changed(&state->queues, queue);
}

sq_status sq_entries_earliest(sq_state *state, const sq_queue_state *queue, const sq_query *query,
                              int64_t *due_time, sq_call *call)
{
    int64_t memory_only = SQ_NEVER;
    if (queue->memory_only > 0)
        SQ_TRY(sq_tree_earliest(&state->memory_only.tree, query, &memory_only, call));
    SQ_TRY(sq_tree_earliest(&state->tree, query, due_time, call));
    *due_time = memory_only < *due_time ? memory_only : *due_time;
    return SQ_OK;
}

sq_status sq_entry_open(sq_state *state, sq_lane *lane, sq_key key, sq_item **entry, sq_call *call)
{
    SQ_TRY(sq_tree_put(&state->tree, &lane->tail, key, entry, call));
    if ((*entry)->mark != SQ_MARK_PLAIN)
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "two messages have one id");
    return SQ_OK;
}

void sq_entry_count_in(sq_state *state, sq_queue_state *queue, sq_lane *lane, const sq_item *entry)
{
    count_mark(queue, lane, entry, 1);
    count_reopened_mark(state, queue, lane, entry, 1);
    state->changes += !sq_is_memory_only(entry);
}

void sq_entry_touch(sq_state *state, const sq_cursor *cursor, const sq_item *entry)
{
    if (sq_is_memory_only(entry)) {
        sq_tree_touch(&state->memory_only.tree, &state->memory_only.cursor);
    } else {
        sq_tree_touch(&state->tree, cursor);
        state->changes++;
    }
}

void sq_entry_mark(sq_state *state, sq_queue_state *queue, const sq_cursor *cursor, sq_item *entry,
                   uint8_t mark)
{
    sq_lane *lane = sq_lane_of_entry(queue, entry);
    if (lane->residents)
        sq_residents_marking(state, lane->residents, entry, mark);
    sq_entry_touch(state, cursor, entry);
    count_mark(queue, lane, entry, MINUS_ONE);
    entry->mark = mark;
    count_mark(queue, lane, entry, 1);
}

void sq_entry_mark_for_good(sq_state *state, sq_queue_state *queue, const sq_cursor *cursor,
                            sq_item *entry, uint8_t mark)
{
    sq_lane *lane = sq_lane_of_entry(queue, entry);
    count_reopened_mark(state, queue, lane, entry, MINUS_ONE);
    if (sq_entry_is_durable(entry))
        entry->reopened_mark = mark;
    count_reopened_mark(state, queue, lane, entry, 1);
    sq_entry_mark(state, queue, cursor, entry, mark);
}

SQ_OUTLINED static sq_status drop_attachment(sq_state *state, const sq_item *entry, sq_call *call)
{
    return entry->flags & SQ_FLAG_KEYED
               ? sq_key_forget(state, entry, call)
               : sq_references_drop_history(state, entry->entry.history, call);
}

static inline void count_out(sq_state *state, sq_queue_state *queue, const sq_item *entry)
{
    sq_lane *lane = sq_lane_of_entry(queue, entry);
    if (lane->residents)
        sq_residents_marking(state, lane->residents, entry, 0);
    count_mark(queue, lane, entry, MINUS_ONE);
    count_reopened_mark(state, queue, lane, entry, MINUS_ONE);
}

sq_status sq_entries_remove(sq_state *state, sq_queue_state *queue, sq_cursor *cursor,
                            unsigned count, sq_call *call)
{
    const sq_item *first = sq_cursor_item(cursor);
    for (const sq_item *entry = first; entry < first + count; entry++) {
        count_out(state, queue, entry);
        SQ_TRY(sq_references_drop_own(state, entry, call));
    }
    sq_tree_remove_several(&state->tree, cursor, count, call);
    state->changes += count;
    return SQ_OK;
}

sq_status sq_entry_remove(sq_state *state, sq_queue_state *queue, sq_cursor *cursor,
                          const sq_item *entry, sq_call *call)
{
    if (queue && sq_stands_alone(entry))
        return sq_entries_remove(state, queue, cursor, 1, call);
    sq_item removed = *entry;
    if (queue)
        count_out(state, queue, entry);
    if (queue && sq_is_memory_only(&removed)) {
        sq_memory_only_remove(state, queue, removed.key, call);
        return SQ_OK;
    }
    sq_tree_remove(&state->tree, cursor, call);
    state->changes++;
    if (sq_has_attachment(&removed))
        SQ_TRY(drop_attachment(state, &removed, call));
    return sq_references_drop(state, &removed, call);
}

sq_status sq_entry_carry_over(sq_state *state, sq_queue_state *queue, sq_cursor *cursor,
                              const sq_item *entry, sq_call *call)
{
    sq_item copy = *entry, *moved;
    sq_lane *lane = sq_lane_of_entry(queue, entry);
    copy.key = sq_entry_key(queue->generation, sq_lane_of(copy.key), copy.key.minor);
    if (sq_is_memory_only(&copy)) { /* the original goes with its generation */
        SQ_TRY(sq_memory_only_open(state, copy.key, &moved, call));
        sq_memory_only_set_body(queue, &copy, sq_memory_only_body(&copy));
    } else {
        sq_tree_remove(&state->tree, cursor, call);
        SQ_TRY(sq_entry_open(state, lane, copy.key, &moved, call));
    }
    *moved = copy;
    sq_entry_count_in(state, queue, lane, moved);
    return SQ_OK;
}

/* `entry` is a copy, since each search may evict its page. */
SQ_OUTLINED static sq_status claim_references(sq_state *state, sq_item entry, sq_call *call)
{
    sq_extent payload;
    if (entry.flags & SQ_FLAG_SHARED) {
        SQ_TRY(sq_references_locate(state, &entry, &payload, call));
        sq_tree_claim(&state->tree, &state->shared_cursor);
    }
    if (sq_history_of(&entry)) {
        SQ_TRY(sq_references_locate_history(state, entry.entry.history, &payload, call));
        sq_tree_claim(&state->tree, &state->history_cursor);
    }
    return entry.flags & SQ_FLAG_KEYED ? sq_key_claim(state, &entry, call) : SQ_OK;
}

sq_status sq_entry_claim_removal(sq_state *state, const sq_cursor *cursor, const sq_item *entry,
                                 sq_call *call)
{
    sq_entry_claim(state, cursor, entry);
    return sq_is_memory_only(entry) || sq_stands_alone(entry)
               ? SQ_OK
               : claim_references(state, *entry, call);
}

sq_status sq_drop_generation(sq_state *state, uint64_t generation, sq_call *call)
{
    sq_item *item;
    state->has_garbage = true;
    return sq_tree_put(&state->tree, &state->catalog_cursor,
                       sq_key_of(SQ_KIND_DROPPED, 0, generation), &item, call);
}
