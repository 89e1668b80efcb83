#include "state/entries.h"

#include "state/catalog.h"
#include "state/references.h"
#include "state/residents.h"

#define MINUS_ONE UINT64_MAX

/* `step` is 1 or MINUS_ONE. */
static inline void count_mark(sq_queue *queue, const sq_item *entry, uint64_t step)
{
    sq_queue_counts *counts = &queue->counts;
    if (entry->mark == SQ_MARK_READY) {
        counts->ready += step;
        counts->ready_bytes += step * entry->entry.body_size;
        if (step == 1 && sq_key_less(entry->key, queue->head))
            queue->head = entry->key;
    } else if (entry->mark == SQ_MARK_HELD) {
        counts->held += step;
    } else if (entry->mark == SQ_MARK_DAMAGED) {
        counts->damaged += step;
    }
}

static inline void count_entry(sq_state *state, sq_queue *queue, const sq_item *entry,
                               uint64_t step)
{
    count_mark(queue, entry, step);
    if (sq_entry_lasts(entry)) {
        queue->counts.lasting += step;
        queue->counts.lasting_bytes += step * entry->entry.body_size;
        sq_queues_changed(&state->queues, queue);
    }
}

sq_status sq_entries_earliest(sq_state *state, const sq_queue *queue, int64_t *deadline,
                              sq_call *call)
{
    sq_query ready = sq_query_ready(queue);
    int64_t loose = SQ_NEVER;
    if (queue->loose > 0)
        SQ_TRY(sq_tree_earliest(&state->loose.tree, ready.from, ready.to, &loose, call));
    SQ_TRY(sq_tree_earliest(&state->tree, ready.from, ready.to, deadline, call));
    *deadline = loose < *deadline ? loose : *deadline;
    return SQ_OK;
}

sq_status sq_entry_open(sq_state *state, sq_queue *queue, sq_key key, sq_item **entry,
                        sq_call *call)
{
    SQ_TRY(sq_tree_put(&state->tree, &queue->tail_cursor, key, entry, call));
    if ((*entry)->mark != SQ_MARK_PLAIN)
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "two messages have one id");
    return SQ_OK;
}

void sq_entry_count_in(sq_state *state, sq_queue *queue, const sq_item *entry)
{
    count_entry(state, queue, entry, 1);
    state->changes += !sq_is_loose(entry);
}

void sq_entry_mark(sq_state *state, sq_queue *queue, const sq_cursor *cursor, sq_item *entry,
                   uint8_t mark)
{
    if (queue->residents)
        sq_residents_marking(state, queue->residents, entry, mark);
    if (sq_is_loose(entry)) {
        sq_tree_touch(&state->loose.tree, &state->loose.cursor);
    } else {
        sq_tree_touch(&state->tree, cursor);
        state->changes++;
    }
    count_mark(queue, entry, MINUS_ONE);
    entry->mark = mark;
    count_mark(queue, entry, 1);
}

sq_status sq_entry_remove(sq_state *state, sq_queue *queue, sq_cursor *cursor, const sq_item *entry,
                          sq_call *call)
{
    sq_item removed = *entry;
    if (queue && queue->residents)
        sq_residents_marking(state, queue->residents, entry, 0);
    if (queue)
        count_entry(state, queue, &removed, MINUS_ONE);
    if (queue && sq_is_loose(&removed)) {
        sq_loose_remove(state, queue, removed.key, call);
        return SQ_OK;
    }
    sq_tree_remove(&state->tree, cursor, call);
    state->changes++;
    return sq_references_drop(state, &removed, call);
}

sq_status sq_entry_reshelve(sq_state *state, sq_queue *queue, sq_cursor *cursor,
                            const sq_item *entry, sq_call *call)
{
    sq_item copy = *entry, *moved;
    copy.key = sq_entry_key(queue->shelf, sq_lane_of(copy.key), copy.key.minor);
    if (sq_is_loose(&copy)) { /* the original goes with its shelf */
        SQ_TRY(sq_loose_open(state, copy.key, &moved, call));
        sq_loose_set_body(queue, &copy, sq_loose_body(&copy));
    } else {
        sq_tree_remove(&state->tree, cursor, call);
        SQ_TRY(sq_entry_open(state, queue, copy.key, &moved, call));
    }
    *moved = copy;
    sq_entry_count_in(state, queue, moved);
    return SQ_OK;
}

sq_status sq_entry_claim_removal(sq_state *state, const sq_cursor *cursor, const sq_item *entry,
                                 sq_call *call)
{
    sq_extent payload;
    sq_entry_claim(state, cursor, entry);
    if (entry->flags == SQ_FLAG_SHARED) {
        SQ_TRY(sq_references_locate(state, entry, &payload, call));
        sq_tree_claim(&state->tree, &state->shared_cursor);
    }
    return SQ_OK;
}

sq_status sq_drop_shelf(sq_state *state, uint64_t shelf, sq_call *call)
{
    sq_item *item;
    state->has_garbage = true;
    return sq_tree_put(&state->tree, &state->catalog_cursor, sq_key_of(SQ_KIND_DROPPED, 0, shelf),
                       &item, call);
}

/* The pages are loaded first, so that a failed read is unlikely to leave a removal half done. */
static sq_status reap_one(sq_state *state, sq_cursor *cursor, sq_query *query, bool *found,
                          sq_call *call)
{
    sq_item *item;
    SQ_TRY(sq_next_item(&state->tree, cursor, query, &item, call));
    *found = item != NULL;
    if (!item)
        return SQ_OK;
    sq_key key = item->key;
    SQ_TRY(sq_entry_claim_removal(state, cursor, item, call));
    SQ_TRY(sq_tree_seek(&state->tree, cursor, key, call));
    sq_status status = sq_entry_remove(state, NULL, cursor, sq_cursor_item(cursor), call);
    return status == SQ_OK ? SQ_OK : SQ_FAILED;
}

static sq_status reap_matches(sq_state *state, sq_query query, unsigned *most, sq_call *call)
{
    sq_cursor cursor = {0};
    for (bool found = true; *most > 0; --*most) {
        SQ_TRY(reap_one(state, &cursor, &query, &found, call));
        if (!found)
            break;
    }
    return SQ_OK;
}

sq_status sq_reap(sq_state *state, unsigned most, sq_call *call)
{
    sq_query dropped = sq_query_owner(SQ_KIND_DROPPED, 0);
    SQ_TRY(reap_matches(state, sq_query_between(SQ_FIRST_KEY, SQ_END_KEY, SQ_MARK_GHOST), &most,
                        call));
    while (most > 0) {
        sq_item *item;
        SQ_TRY(sq_next_item(&state->tree, &state->catalog_cursor, &dropped, &item, call));
        if (!item) {
            state->has_garbage = false;
            break;
        }
        sq_key key = item->key;
        SQ_TRY(reap_matches(state, sq_query_shelf(key.minor % SQ_MAX_OBJECT, SQ_MARK_ANY), &most,
                            call));
        if (most > 0) {
            SQ_TRY(sq_catalog_remove(state, key, call));
            state->changes++;
            most--;
        }
    }
    return SQ_OK;
}
