#include "state/seen_keys.h"

static sq_query query_windows(void)
{
    return sq_query_between(sq_key_of(SQ_KIND_SEEN, 0, 0), sq_key_of(SQ_KIND_SEEN + 1, 0, 0),
                            SQ_MARK_TIMED);
}

/* Puts the cursor on the key's window. If there is none, `*vacant` is the place for one. */
static sq_status find(sq_state *state, const sq_queue_state *queue, const sq_digest *digest,
                      sq_key *vacant, sq_item **item, sq_call *call)
{
    uint64_t start;
    memcpy(&start, digest->bytes, sizeof start);
    *vacant = sq_key_of(SQ_KIND_SEEN, queue->id, start);
    sq_query rest = sq_query_bucket(*vacant);
    sq_key first = rest.from;
    bool is_taken = false;
    /* Or else the search would start from the root, and sum up every changed page on its way. */
    SQ_TRY(sq_tree_seek(&state->tree, &state->seen_cursor, first, call));
    for (;;) {
        SQ_TRY(sq_next_item(&state->tree, &state->seen_cursor, &rest, item, call));
        if (!*item || memcmp(&(*item)->seen.digest, digest, sizeof *digest) == 0)
            break;
        is_taken |= (*item)->key.minor == start;
        first.minor += (*item)->key.minor == first.minor && first.minor < (start | SQ_BUCKET_MASK);
    }
    if (is_taken)
        *vacant = first;
    return SQ_OK;
}

sq_status sq_window_end(sq_state *state, const sq_queue_state *queue, const sq_digest *digest,
                        bool durable_only, int64_t *until, sq_call *call)
{
    sq_item *item;
    sq_key vacant;
    SQ_TRY(find(state, queue, digest, &vacant, &item, call));
    if (!item)
        SQ_TRY(sq_tree_seek(&state->tree, &state->seen_cursor, vacant, call));
    sq_tree_claim(&state->tree, &state->seen_cursor);
    bool holds = item && (item->seen.epoch == 0 ||
                          (!durable_only && item->seen.epoch >= state->tree.nodes.first_epoch));
    *until = holds ? item->seen.until : 0;
    return SQ_OK;
}

sq_status sq_note_seen_key(sq_state *state, const sq_queue_state *queue, const sq_record *record,
                           sq_call *call)
{
    sq_item *item;
    sq_key vacant;
    SQ_TRY(find(state, queue, &record->digest, &vacant, &item, call));
    SQ_TRY(sq_tree_put(&state->tree, &state->seen_cursor, item ? item->key : vacant, &item, call));
    item->mark = item->reopened_mark = SQ_MARK_TIMED;
    item->seen = (sq_seen_value){record->digest, record->is_transient ? state->tree.nodes.epoch : 0,
                                 record->until};
    state->has_garbage |= state->first_window_end == 0; /* a reaping will find that out */
    if (record->until < state->first_window_end)
        state->first_window_end = record->until;
    state->changes++;
    return SQ_OK;
}

/* It passes over each queue that is still there with one search. */
static sq_status reap_deleted(sq_state *state, unsigned *most, sq_call *call)
{
    while (*most > 0 && state->deleted_from < state->deleted_to) {
        sq_query rest =
            sq_query_between(sq_key_of(SQ_KIND_SEEN, state->deleted_from, 0),
                             sq_key_of(SQ_KIND_SEEN, state->deleted_to, 0), SQ_MARK_TIMED);
        sq_item *item;
        SQ_TRY(sq_next_item(&state->tree, &state->seen_cursor, &rest, &item, call));
        state->deleted_from = item ? sq_owner_of(item->key) : state->deleted_to;
        if (!item)
            break;
        if (sq_queues_find(&state->queues, state->deleted_from)) {
            state->deleted_from++;
            continue;
        }
        sq_tree_remove(&state->tree, &state->seen_cursor, call);
        state->changes++;
        --*most;
    }
    return SQ_OK;
}

static sq_status find_first_end(sq_state *state, sq_call *call)
{
    const sq_query all = query_windows();
    int64_t first_end;
    SQ_TRY(sq_tree_earliest(&state->tree, &all, &first_end, call));
    state->first_window_end = first_end;
    return SQ_OK;
}

sq_status sq_reap_windows_of_deleted(sq_state *state, unsigned *most, sq_call *call)
{
    const unsigned before = *most;
    sq_status status = reap_deleted(state, most, call);
    if (status == SQ_CORRUPT) /* or else it would stop every later reaping here */
        state->deleted_from = state->deleted_to;
    return status == SQ_OK && *most < before ? find_first_end(state, call) : status;
}

/* A step starts from the first key, since the summaries lead straight to those that are due. */
sq_status sq_reap_seen_keys(sq_state *state, unsigned *most, sq_call *call)
{
    sq_query ended = query_windows();
    ended.due = state->windows_ended_by;
    if (state->first_window_end > ended.due)
        return SQ_OK;
    for (; *most > 0; --*most) {
        sq_item *item;
        SQ_TRY(sq_next_item(&state->tree, &state->seen_cursor, &ended, &item, call));
        if (!item)
            break;
        sq_tree_remove(&state->tree, &state->seen_cursor, call);
        state->changes++;
    }
    return find_first_end(state, call);
}
