#include "state/memory_only.h"

enum {
    SPARE_NODES = 32
};

sq_status sq_memory_only_open(sq_state *state, sq_key key, sq_item **entry, sq_call *call)
{
    sq_memory_only *memory_only = &state->memory_only;
    if (!memory_only->tree.nodes.root)
        SQ_TRY(sq_nodes_open_in_memory(&memory_only->tree.nodes, call));
    return sq_tree_put(&memory_only->tree, &memory_only->tail_cursor, key, entry, call);
}

void sq_memory_only_set_body(sq_queue_state *queue, sq_item *entry, sq_payload *body)
{
    sq_payload_retain(body);
    memcpy(&entry->entry.address, (const void *)&body, sizeof(sq_payload *));
    entry->flags |= SQ_FLAG_MEMORY_ONLY;
    queue->memory_only++;
}

/* A tree that is all in memory cannot fail to be read. */
static sq_item *find(sq_memory_only *memory_only, const sq_query *query, sq_call *call)
{
    sq_item *entry = NULL;
    (void)sq_tree_find(&memory_only->tree, &memory_only->cursor, query, &entry, call);
    return entry;
}

static sq_item *get(sq_memory_only *memory_only, sq_key key, sq_call *call)
{
    sq_item *entry = NULL;
    if (memory_only->tree.nodes.root)
        (void)sq_tree_get(&memory_only->tree, &memory_only->cursor, key, &entry, call);
    return entry;
}

void sq_memory_only_remove(sq_state *state, sq_queue_state *queue, sq_key key, sq_call *call)
{
    const sq_item *entry = get(&state->memory_only, key, call);
    if (!entry)
        return;
    if (sq_is_memory_only(entry)) {
        sq_payload_release(sq_memory_only_body(entry));
        queue->memory_only--;
    }
    sq_tree_remove(&state->memory_only.tree, &state->memory_only.cursor, call);
}

void sq_memory_only_drop_generation(sq_state *state, sq_queue_state *queue, uint64_t generation,
                                    sq_call *call)
{
    sq_query query = sq_query_generation(generation, SQ_MARK_ANY);
    for (const sq_item *entry;
         queue->memory_only > 0 && (entry = find(&state->memory_only, &query, call));) {
        query.from = entry->key;
        uint32_t work = sq_work_to_free(entry->entry.size);
        sq_memory_only_remove(state, queue, entry->key, call);
        sq_count_work(call, work);
    }
}

sq_status sq_memory_only_find(sq_state *state, const sq_queue_state *queue, sq_cursor *cursor,
                              const sq_query *query, sq_item **entry, sq_call *call)
{
    sq_item *memory_only = find(&state->memory_only, query, call);
    sq_query before = *query;
    *entry = NULL;
    if (memory_only)
        before.to = memory_only->key;
    if (sq_generation_of(query->from) != queue->generation ||
        queue->memory_only < sq_count_entries(&queue->counts))
        SQ_TRY(sq_tree_find(&state->tree, cursor, &before, entry, call));
    if (!*entry)
        *entry = memory_only;
    return SQ_OK;
}

sq_status sq_memory_only_get(sq_state *state, sq_cursor *cursor, sq_key key, sq_item **entry,
                             sq_call *call)
{
    *entry = get(&state->memory_only, key, call);
    return *entry ? SQ_OK : sq_tree_get(&state->tree, cursor, key, entry, call);
}

void sq_memory_only_tidy(sq_state *state, bool all, sq_call *call)
{
    sq_memory_only *memory_only = &state->memory_only;
    sq_nodes *nodes = &memory_only->tree.nodes;
    if (!nodes->root || (!all && nodes->count - nodes->in_use <= SPARE_NODES + nodes->in_use / 64))
        return;
    sq_tree_tidy(&memory_only->tree, call);
    memset((void *)memory_only->tree.thin, 0, sizeof memory_only->tree.thin);
    memory_only->cursor = memory_only->tail_cursor = (sq_cursor){0};
    sq_nodes_free_unused(nodes, call);
}

void sq_memory_only_close(sq_state *state)
{
    sq_call call = {0};
    for (size_t i = 0; i < state->queues.count; i++)
        sq_memory_only_drop_generation(state, state->queues.items[i],
                                       state->queues.items[i]->generation, &call);
    sq_nodes_close(&state->memory_only.tree.nodes);
}
