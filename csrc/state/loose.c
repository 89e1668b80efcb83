#include "state/loose.h"

enum {
    SPARE_NODES = 32
};

sq_status sq_loose_open(sq_state *state, sq_key key, sq_item **entry, sq_call *call)
{
    sq_loose *loose = &state->loose;
    if (!loose->tree.nodes.root)
        SQ_TRY(sq_nodes_open_in_memory(&loose->tree.nodes, call));
    return sq_tree_put(&loose->tree, &loose->tail_cursor, key, entry, call);
}

void sq_loose_set_body(sq_queue *queue, sq_item *entry, sq_payload *body)
{
    sq_payload_retain(body);
    memcpy(&entry->entry.address, (const void *)&body, sizeof(sq_payload *));
    entry->flags |= SQ_FLAG_LOOSE;
    queue->loose++;
}

/* A tree that is all in memory cannot fail to be read. */
static sq_item *find(sq_loose *loose, const sq_query *query, sq_call *call)
{
    sq_item *entry = NULL;
    (void)sq_tree_find(&loose->tree, &loose->cursor, query, &entry, call);
    return entry;
}

static sq_item *get(sq_loose *loose, sq_key key, sq_call *call)
{
    sq_item *entry = NULL;
    if (loose->tree.nodes.root)
        (void)sq_tree_get(&loose->tree, &loose->cursor, key, &entry, call);
    return entry;
}

void sq_loose_remove(sq_state *state, sq_queue *queue, sq_key key, sq_call *call)
{
    const sq_item *entry = get(&state->loose, key, call);
    if (!entry)
        return;
    if (sq_is_loose(entry)) {
        sq_payload_release(sq_loose_body(entry));
        queue->loose--;
    }
    sq_tree_remove(&state->loose.tree, &state->loose.cursor, call);
}

void sq_loose_drop_shelf(sq_state *state, sq_queue *queue, uint64_t shelf, sq_call *call)
{
    sq_query query = sq_query_shelf(shelf, SQ_MARK_ANY);
    for (const sq_item *entry; queue->loose > 0 && (entry = find(&state->loose, &query, call));) {
        query.from = entry->key;
        sq_loose_remove(state, queue, entry->key, call);
    }
}

sq_status sq_loose_find(sq_state *state, const sq_queue *queue, sq_cursor *cursor,
                        const sq_query *query, sq_item **entry, sq_call *call)
{
    sq_item *loose = find(&state->loose, query, call);
    sq_query before = *query;
    *entry = NULL;
    if (loose)
        before.to = loose->key;
    if (sq_shelf_of(query->from) != queue->shelf || queue->loose < sq_count_entries(&queue->counts))
        SQ_TRY(sq_tree_find(&state->tree, cursor, &before, entry, call));
    if (!*entry)
        *entry = loose;
    return SQ_OK;
}

sq_status sq_loose_get(sq_state *state, sq_cursor *cursor, sq_key key, sq_item **entry,
                       sq_call *call)
{
    *entry = get(&state->loose, key, call);
    return *entry ? SQ_OK : sq_tree_get(&state->tree, cursor, key, entry, call);
}

void sq_loose_tidy(sq_state *state, bool all, sq_call *call)
{
    sq_loose *loose = &state->loose;
    sq_nodes *nodes = &loose->tree.nodes;
    if (!nodes->root || (!all && nodes->count - nodes->in_use <= SPARE_NODES + nodes->in_use / 64))
        return;
    sq_tree_tidy(&loose->tree, call);
    memset((void *)loose->tree.thin, 0, sizeof loose->tree.thin);
    loose->cursor = loose->tail_cursor = (sq_cursor){0};
    sq_nodes_free_unused(nodes);
}

void sq_loose_close(sq_state *state)
{
    sq_call call = {0};
    for (size_t i = 0; i < state->queues.count; i++)
        sq_loose_drop_shelf(state, state->queues.items[i], state->queues.items[i]->shelf, &call);
    sq_nodes_close(&state->loose.tree.nodes);
}
