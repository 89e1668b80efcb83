#include "state/trie.h"

enum {
    GOES_ON = SQ_EDGE_BYTES + 1, /* in place of the count of an edge's bytes */
    MAX_DEPTH = SQ_MAX_TABLE_KEY / SQ_EDGE_BYTES + 1,
};

#define FIRST_INNER_NODE (UINT64_C(1) << 48) /* above every generation */
#define END_OF_NODES (UINT64_C(1) << 55)     /* or else an edge's key could be another kind's */

static sq_status nonsense(sq_call *call)
{
    return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "the record of a table's key makes no sense");
}

/* A long key is as much work as many entries. No pause is safe here, so the caller's next count
 * ends the turn. */
static void add_work(sq_call *call)
{
    if (call->task)
        call->task->work++;
}

/* ---- The text of keys ---- */

static sq_bytes bytes_of(const sq_key_text *text)
{
    return (sq_bytes){text->bytes, text->size};
}

static int compare(sq_bytes a, sq_bytes b)
{
    int order = a.size > 0 && b.size > 0 ? memcmp(a.data, b.data, sq_min(a.size, b.size)) : 0;
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static sq_key chunk_key(uint64_t row, size_t offset)
{
    return sq_key_of(SQ_KIND_KEY_TEXT, offset / SQ_CHUNK_SIZE, row);
}

/* Even an empty key has one chunk. */
static sq_status write_text(sq_state *state, uint64_t row, sq_bytes text, sq_call *call)
{
    for (size_t at = 0; at == 0 || at < text.size; at += SQ_CHUNK_SIZE, add_work(call)) {
        sq_item *chunk;
        SQ_TRY(sq_tree_put(&state->tree, &state->text_cursor, chunk_key(row, at), &chunk, call));
        chunk->seq = (uint32_t)text.size;
        if (text.size > 0)
            memcpy(chunk->chunk, (const uint8_t *)text.data + at,
                   sq_min(SQ_CHUNK_SIZE, text.size - at));
    }
    return SQ_OK;
}

typedef enum intent {
    TO_READ,
    TO_CLAIM,
    TO_REMOVE,
} intent;

static sq_status read_text(sq_state *state, uint64_t row, intent why, sq_key_text *text,
                           sq_call *call)
{
    for (size_t at = 0; at == 0 || at < text->size; at += SQ_CHUNK_SIZE, add_work(call)) {
        sq_item *chunk;
        SQ_TRY(sq_tree_get(&state->tree, &state->text_cursor, chunk_key(row, at), &chunk, call));
        if (!chunk || chunk->seq > SQ_MAX_TABLE_KEY || (at > 0 && chunk->seq != text->size))
            return nonsense(call);
        text->size = chunk->seq;
        memcpy(text->bytes + at, chunk->chunk, sq_min(SQ_CHUNK_SIZE, text->size - at));
        if (why == TO_CLAIM)
            sq_tree_claim(&state->tree, &state->text_cursor);
        else if (why == TO_REMOVE)
            sq_tree_remove(&state->tree, &state->text_cursor, call);
    }
    return SQ_OK;
}

/* ---- Edges ---- */

/* The bytes come first, padded with zeros, and then their count, so edges sort as keys do. */
static sq_key edge_key(uint64_t node, sq_bytes text, unsigned depth)
{
    size_t at = (size_t)depth * SQ_EDGE_BYTES, left = text.size - sq_min(at, text.size);
    uint64_t minor = 0;
    for (size_t i = 0; i < SQ_EDGE_BYTES; i++)
        minor = minor << 8 | (i < left ? ((const uint8_t *)text.data)[at + i] : 0U);
    return sq_key_of(SQ_KIND_EDGE, node, minor << 8 | sq_min(left, GOES_ON));
}

static bool goes_on(sq_key edge)
{
    return (uint8_t)edge.minor == GOES_ON;
}

static sq_status put_edge(sq_state *state, sq_key key, sq_edge_value value, sq_call *call)
{
    sq_item *edge;
    SQ_TRY(sq_tree_put(&state->tree, &state->edge_cursor, key, &edge, call));
    edge->edge = value;
    return SQ_OK;
}

/* The edges that a key follows. The last leads to `row`, or is missing if that is 0. */
typedef struct path {
    sq_key edges[MAX_DEPTH];
    unsigned last;
    uint64_t row;
} path;

/* It leaves the cursor at the last edge. */
static sq_status follow(sq_state *state, uint64_t node, sq_bytes text, intent why, path *p,
                        sq_call *call)
{
    for (p->last = 0;; p->last++, add_work(call)) {
        sq_key key = p->edges[p->last] = edge_key(node, text, p->last);
        sq_item *edge;
        SQ_TRY(sq_tree_get(&state->tree, &state->edge_cursor, key, &edge, call));
        if (why == TO_CLAIM)
            sq_tree_claim(&state->tree, &state->edge_cursor);
        p->row = edge ? edge->edge.row : 0;
        if (!edge || edge->edge.node == 0 || !goes_on(key))
            return SQ_OK;
        node = edge->edge.node;
        if (node >= END_OF_NODES)
            return nonsense(call);
    }
}

static sq_status choose_node(sq_state *state, uint64_t *node, sq_call *call)
{
    const sq_query edges = sq_query_kind(SQ_KIND_EDGE);
    sq_item *last;
    SQ_TRY(sq_tree_find_last(&state->tree, &state->edge_cursor, &edges, &last, call));
    *node = sq_max(FIRST_INNER_NODE, last ? sq_owner_of(last->key) + 1 : 0);
    return *node < END_OF_NODES - MAX_DEPTH ? SQ_OK : nonsense(call);
}

/* Moves the row at the end of the path down new nodes, until its key and `text` part. Sets `*edge`
 * to the one that is then free for `text`. */
static sq_status branch(sq_state *state, const path *p, sq_bytes other, sq_bytes text, sq_key *edge,
                        sq_call *call)
{
    uint64_t node;
    SQ_TRY(choose_node(state, &node, call));
    for (unsigned depth = p->last + 1;; depth++, node++, add_work(call)) {
        sq_key theirs = edge_key(node, other, depth);
        SQ_TRY(put_edge(state, *edge, (sq_edge_value){.node = node}, call));
        *edge = edge_key(node, text, depth);
        if (!sq_key_equal(*edge, theirs) || !goes_on(theirs))
            return put_edge(state, theirs, (sq_edge_value){.row = p->row}, call);
    }
}

sq_status sq_trie_add(sq_state *state, uint64_t generation, sq_bytes text, uint64_t row,
                      sq_call *call)
{
    path p;
    sq_key_text other;
    SQ_TRY(write_text(state, row, text, call));
    SQ_TRY(follow(state, generation, text, TO_READ, &p, call));
    sq_key edge = p.edges[p.last];
    if (p.row != 0 && goes_on(edge)) {
        SQ_TRY(read_text(state, p.row, TO_READ, &other, call));
        if (compare(bytes_of(&other), text) != 0)
            SQ_TRY(branch(state, &p, bytes_of(&other), text, &edge, call));
    }
    return put_edge(state, edge, (sq_edge_value){.row = row}, call);
}

sq_status sq_trie_claim_addition(sq_state *state, uint64_t generation, sq_bytes text, sq_call *call)
{
    path p;
    sq_key_text other;
    for (size_t at = 0; at == 0 || at < text.size; at += SQ_CHUNK_SIZE, add_work(call)) {
        SQ_TRY(
            sq_tree_seek(&state->tree, &state->text_cursor, chunk_key(state->next_id, at), call));
        sq_tree_claim(&state->tree, &state->text_cursor);
    }
    SQ_TRY(follow(state, generation, text, TO_CLAIM, &p, call));
    if (p.row == 0 || !goes_on(p.edges[p.last]))
        return SQ_OK;
    SQ_TRY(sq_tree_seek(&state->tree, &state->edge_cursor, sq_query_kind(SQ_KIND_EDGE).to, call));
    sq_tree_claim(&state->tree, &state->edge_cursor);
    return read_text(state, p.row, TO_READ, &other, call);
}

static sq_status follow_row(sq_state *state, sq_key entry, intent why, path *p, sq_call *call)
{
    sq_key_text text;
    SQ_TRY(read_text(state, entry.minor, why, &text, call));
    return follow(state, sq_generation_of(entry), bytes_of(&text), why, p, call);
}

sq_status sq_trie_claim_removal(sq_state *state, sq_key entry, sq_call *call)
{
    path p;
    return follow_row(state, entry, TO_CLAIM, &p, call);
}

sq_status sq_trie_remove(sq_state *state, sq_key entry, sq_call *call)
{
    path p;
    sq_item *edge = NULL;
    SQ_TRY(follow_row(state, entry, TO_REMOVE, &p, call));
    if (p.row != entry.minor)
        return SQ_OK;
    for (unsigned left = p.last + 1; !edge && left-- > 0;) {
        const sq_query siblings = sq_query_owner(SQ_KIND_EDGE, sq_owner_of(p.edges[left]));
        SQ_TRY(sq_tree_get(&state->tree, &state->edge_cursor, p.edges[left], &edge, call));
        if (!edge)
            return nonsense(call);
        sq_tree_remove(&state->tree, &state->edge_cursor, call);
        SQ_TRY(sq_tree_find(&state->tree, &state->edge_cursor, &siblings, &edge, call));
    }
    return SQ_OK;
}

/* ---- Listing ---- */

/* Under an edge that `from` does not follow, every key is past it. */
static sq_status seek(sq_state *state, uint64_t node, unsigned depth, sq_bytes from, uint64_t *row,
                      sq_key_text *text, sq_call *call)
{
    sq_query rest = sq_query_owner(SQ_KIND_EDGE, node);
    const sq_key followed = rest.from = edge_key(node, from, depth);
    while (*row == 0) {
        sq_item *edge;
        SQ_TRY(sq_next_item(&state->tree, &state->edge_cursor, &rest, &edge, call));
        if (!edge)
            return from.size > 0 || depth == 0 ? SQ_OK : nonsense(call);
        add_work(call);
        const sq_edge_value to = edge->edge;
        if (to.node >= END_OF_NODES)
            return nonsense(call);
        bool is_followed = sq_key_equal(edge->key, followed);
        if (to.node != 0 && depth + 1 < MAX_DEPTH) {
            SQ_TRY(seek(state, to.node, depth + 1, is_followed ? from : (sq_bytes){0}, row, text,
                        call));
            continue;
        }
        SQ_TRY(read_text(state, to.row, TO_READ, text, call));
        if (compare(bytes_of(text), from) >= 0)
            *row = to.row;
        else if (!is_followed)
            return nonsense(call);
    }
    return SQ_OK;
}

sq_status sq_trie_seek(sq_state *state, uint64_t generation, sq_bytes from, uint64_t *row,
                       sq_key_text *text, sq_call *call)
{
    *row = 0;
    SQ_TRY(seek(state, generation, 0, from, row, text, call));
    return *row == 0 || compare(bytes_of(text), from) >= 0 ? SQ_OK : nonsense(call);
}
