#include "index/nodes.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "index/compression.h"
#include "index/page.h"

enum {
    MIN_BUFFERS = 32,
    FREED_AT_ONCE = 64,
    CACHE_LINE = 64,
};

/* ---- Getting and giving back nodes ---- */

static void push_free(sq_nodes *nodes, sq_node *node)
{
    *node = (sq_node){.parent = nodes->free};
    nodes->free = node;
}

sq_status sq_nodes_reserve(sq_nodes *nodes, size_t count, sq_call *call)
{
    while (nodes->count - nodes->in_use < count) {
        if (!sq_array_reserve((void *)&nodes->all, &nodes->capacity, nodes->count + 1,
                              sizeof(sq_node *)))
            return SQ_FAIL_MEMORY(call);
        sq_node *node = malloc(sizeof *node);
        if (!node)
            return SQ_FAIL_MEMORY(call);
        nodes->all[nodes->count++] = node;
        push_free(nodes, node);
    }
    return sq_buffers_reserve(&nodes->buffers, count, call);
}

static void give_buffer(sq_node *node, sq_page_buffer *buffer)
{
    node->buffer = buffer;
    if (sq_is_leaf(node)) {
        node->items = buffer->page.items;
    } else {
        node->slots = buffer->page.slots;
        memset((void *)buffer->children, 0, sizeof buffer->children);
    }
}

static sq_node *pop_free(sq_nodes *nodes, unsigned level)
{
    sq_node *node = nodes->free;
    SQ_ASSERT(node);
    nodes->free = node->parent;
    nodes->in_use++;
    nodes->branches += level > 0;
    *node = (sq_node){.level = (uint8_t)level, .in_use = true};
    give_buffer(node, sq_buffers_take(&nodes->buffers));
    return node;
}

static void forget_base(sq_nodes *nodes, const sq_node *node)
{
    sq_base *base = nodes->deltas.base_pages ? sq_base_of(&nodes->deltas, node) : NULL;
    if (base)
        base->leaf = NULL;
}

static void give_back(sq_nodes *nodes, sq_node *node)
{
    forget_base(nodes, node);
    if (node->compressed)
        sq_cell_give_back(&nodes->buffers, node->cell);
    else
        sq_buffers_give_back(&nodes->buffers, node->buffer);
    nodes->compressed -= node->compressed;
    nodes->in_use--;
    nodes->branches -= !sq_is_leaf(node);
    push_free(nodes, node);
}

sq_node *sq_node_new(sq_nodes *nodes, unsigned level)
{
    sq_node *node = pop_free(nodes, level);
    node->dirty = node->stale = true;
    nodes->dirty++;
    return node;
}

void sq_node_discard(sq_nodes *nodes, sq_node *node)
{
    SQ_ASSERT(node->dirty);
    nodes->dirty--;
    give_back(nodes, node);
}

void sq_node_unload(sq_nodes *nodes, sq_node *node)
{
    SQ_ASSERT(!node->dirty && node->resident == 0);
    sq_children(node->parent)[node->index] = NULL;
    node->parent->resident--;
    give_back(nodes, node);
}

/* ---- Deferring ---- */

/* A delta keeps the branches above it in memory, and each of those may yet split. */
static bool has_room_for_deltas(const sq_nodes *nodes)
{
    return 2 * nodes->branches + nodes->deltas.block_count < nodes->limit - nodes->limit / 8;
}

bool sq_leaf_defer(sq_nodes *nodes, sq_node *leaf)
{
    const sq_base *base = sq_base_of(&nodes->deltas, leaf);
    if (!base || !has_room_for_deltas(nodes))
        return false;
    uint32_t delta = sq_delta_add(&nodes->deltas, &nodes->buffers, base, leaf->items, leaf->count);
    if (delta == 0)
        return false;
    sq_slot *slot = sq_slot_of(nodes, leaf);
    sq_node_refresh(nodes, leaf);
    slot->link = base->link;
    slot->delta = delta;
    sq_children(leaf->parent)[leaf->index] = NULL;
    give_back(nodes, leaf);
    return true;
}

/* One that was read a few leaves ago is idle from now on, unless it is used again. */
static const sq_page *add_base(sq_nodes *nodes, sq_node *leaf, sq_page_link link)
{
    sq_deltas *deltas = &nodes->deltas;
    sq_node *earlier = deltas->bases[(deltas->oldest_base + 3 * SQ_BASES / 4) % SQ_BASES].leaf;
    if (earlier && earlier->idle == 0)
        earlier->idle = 1;
    return sq_base_add(deltas, (sq_base){leaf, link}, &leaf->buffer->page);
}

static bool may_be_deferred(const sq_nodes *nodes, const sq_page *page, sq_page_link link)
{
    return nodes->buffers.count >= nodes->limit && sq_page_is_reached_by_hash(page) &&
           sq_pages_is_kept(&nodes->pages, link.page) && has_room_for_deltas(nodes);
}

/* ---- Compressing ---- */

typedef struct compressed_leaf {
    sq_key high;
    uint8_t items[];
} compressed_leaf;

static compressed_leaf *compressed_form(const sq_node *leaf)
{
    return sq_cell_contents(leaf->cell);
}

bool sq_leaf_compress(sq_nodes *nodes, sq_node *leaf)
{
    sq_page_buffer *buffer = leaf->buffer;
    sq_columns varying = sq_varying_columns(leaf->items, leaf->count);
    size_t size = sizeof(compressed_leaf) + sq_compressed_size(varying, leaf->count);
    if (!sq_cell_take(&nodes->buffers, size, &leaf->cell))
        return false;
    sq_node_refresh(nodes, leaf);
    sq_compress_items(leaf->items, leaf->count, varying, compressed_form(leaf)->items);
    compressed_form(leaf)->high = leaf->high;
    sq_buffers_give_back(&nodes->buffers, buffer);
    nodes->compressed++;
    leaf->compressed = true;
    leaf->was_read = false;
    leaf->items = NULL;
    leaf->high = SQ_FIRST_KEY;
    return true;
}

void sq_leaf_prefetch(const sq_node *leaf)
{
    __builtin_prefetch(leaf->parent);
    for (size_t at = 0; at < sizeof(sq_item) * (2 + leaf->count / 4U); at += CACHE_LINE)
        __builtin_prefetch((const uint8_t *)leaf->cell + at);
}

bool sq_leaf_covered(const sq_node *leaf, sq_key key)
{
    return !sq_key_less(key, leaf->low) && sq_key_less(key, compressed_form(leaf)->high);
}

sq_status sq_leaf_decompress(sq_nodes *nodes, sq_node *leaf, sq_call *call)
{
    SQ_TRY(sq_buffers_reserve(&nodes->buffers, 1, call));
    sq_page_buffer *buffer = sq_buffers_take(&nodes->buffers);
    sq_decompress_items(compressed_form(leaf)->items, leaf->count, buffer->page.items);
    leaf->high = compressed_form(leaf)->high;
    leaf->idle = 0;
    sq_cell_give_back(&nodes->buffers, leaf->cell);
    nodes->compressed--;
    leaf->compressed = false;
    give_buffer(leaf, buffer);
    nodes->probation[nodes->decompressed++ % SQ_ON_PROBATION] = leaf;
    sq_node *halfway =
        nodes->probation[(nodes->decompressed + SQ_ON_PROBATION / 2) % SQ_ON_PROBATION];
    if (halfway && halfway->idle == 0)
        halfway->idle = 1;
    return SQ_OK;
}

/* ---- Loading ---- */

void sq_node_bounds(const sq_node *node, sq_key *low, sq_key *high)
{
    *low = SQ_FIRST_KEY;
    *high = SQ_END_KEY;
    for (bool has_low = false, has_high = false; node->parent; node = node->parent) {
        const sq_node *parent = node->parent;
        if (!has_low && node->index > 0) {
            *low = parent->slots[node->index].key;
            has_low = true;
        }
        if (!has_high && node->index + 1 < parent->count) {
            *high = parent->slots[node->index + 1].key;
            has_high = true;
        }
    }
}

/* A summary that promised more than its page holds would send searches round in circles. */
static bool matches_summary(const sq_page *page, const sq_slot *slot)
{
    sq_slot actual;
    sq_page_summarize(page, &actual);
    return actual.marks == slot->marks && actual.deadline == slot->deadline &&
           actual.due == slot->due && actual.count == slot->count;
}

static void reopen_if_old(const sq_nodes *nodes, sq_page *page)
{
    if (page->epoch < nodes->first_epoch || page->epoch > nodes->epoch)
        sq_page_reopen(page);
}

static sq_status misfit(const sq_slot *slot, sq_call *call)
{
    return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, (uint64_t)slot->link.page * SQ_PAGE_SIZE,
                          "a page does not fit its place in the tree");
}

/* The base was checked when it was first read, and the leaf may have other bounds by now. */
static sq_status apply_delta(sq_nodes *nodes, sq_node *leaf, sq_slot *slot, sq_call *call)
{
    sq_page *page = &leaf->buffer->page;
    if (page->level != 0 || page->count > SQ_LEAF_ITEMS)
        return misfit(slot, call);
    reopen_if_old(nodes, page);
    const sq_page *base = add_base(nodes, leaf, slot->link);
    if (!sq_delta_apply(&nodes->deltas, slot->delta, base, page))
        return misfit(slot, call);
    sq_delta_drop(&nodes->deltas, &nodes->buffers, slot->delta);
    slot->delta = 0;
    slot->link.page = SQ_NO_PAGE;
    leaf->count = (uint8_t)page->count;
    leaf->dirty = true;
    return SQ_OK;
}

static sq_status read_page(sq_nodes *nodes, sq_node *node, sq_call *call)
{
    sq_slot *slot = sq_slot_of(nodes, node);
    sq_page *page = &node->buffer->page;
    sq_key low, high;
    SQ_TRY(sq_pages_read(&nodes->pages, slot->link, page, call));
    if (node->parent && slot->delta != 0)
        return apply_delta(nodes, node, slot, call);
    sq_node_bounds(node, &low, &high);
    if (!nodes->is_scratch && !sq_page_is_valid(page, node->level, low, high))
        return misfit(slot, call);
    reopen_if_old(nodes, page);
    node->count = (uint8_t)page->count;
    if (!matches_summary(page, slot))
        return misfit(slot, call);
    if (may_be_deferred(nodes, page, slot->link))
        (void)add_base(nodes, node, slot->link);
    return SQ_OK;
}

static sq_status load(sq_nodes *nodes, sq_node *parent, unsigned index, unsigned level,
                      sq_node **loaded, sq_call *call)
{
    SQ_TRY(sq_nodes_reserve(nodes, 1, call));
    sq_node *node = pop_free(nodes, level);
    node->parent = parent;
    node->was_read = true;
    node->index = (uint8_t)index;
    sq_status status = read_page(nodes, node, call);
    if (status == SQ_OK)
        *loaded = node;
    else
        give_back(nodes, node);
    return status;
}

sq_status sq_node_load(sq_nodes *nodes, sq_node *parent, unsigned index, sq_call *call)
{
    sq_node **child = &sq_children(parent)[index];
    if (*child)
        return sq_leaf_decompress(nodes, *child, call);
    SQ_TRY(load(nodes, parent, index, parent->level - 1U, child, call));
    parent->resident += !(*child)->dirty; /* or else it was deferred */
    return SQ_OK;
}

sq_status sq_nodes_open(sq_nodes *nodes, sq_disk *disk, const sq_root *root, uint32_t epoch,
                        uint64_t budget, sq_call *call)
{
    return sq_nodes_take_over(nodes, disk, root, epoch, epoch, budget, call);
}

sq_status sq_nodes_take_over(sq_nodes *nodes, sq_disk *disk, const sq_root *root,
                             uint32_t first_epoch, uint32_t epoch, uint64_t budget, sq_call *call)
{
    *nodes = (sq_nodes){
        .root_slot = root->tree,
        .first_epoch = first_epoch,
        .epoch = epoch,
        .limit = sq_max(MIN_BUFFERS,
                        budget / (sizeof(sq_page_buffer) + (size_t)SQ_MOST_CELLS * SQ_NODE_COST)),
    };
    SQ_TRY(sq_pages_open(&nodes->pages, disk, root, call));
    if (first_epoch == epoch)
        sq_slot_reopen(&nodes->root_slot);
    if (root->tree.link.page != SQ_NO_PAGE)
        return load(nodes, NULL, 0, root->tree_level, &nodes->root, call);
    SQ_TRY(sq_nodes_reserve(nodes, 1, call));
    nodes->root = sq_node_new(nodes, 0);
    return SQ_OK;
}

sq_status sq_nodes_open_in_memory(sq_nodes *nodes, sq_call *call)
{
    nodes->limit = SIZE_MAX;
    SQ_TRY(sq_nodes_reserve(nodes, 1, call));
    nodes->root = sq_node_new(nodes, 0);
    return SQ_OK;
}

void sq_nodes_free_unused(sq_nodes *nodes, sq_call *call)
{
    size_t kept = 0, unused = nodes->count - nodes->in_use;
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->all[i]->in_use)
            nodes->all[kept++] = nodes->all[i];
    sq_node *node = nodes->free;
    nodes->count = kept;
    nodes->free = NULL;
    sq_page_buffer *buffers = sq_buffers_detach_free(&nodes->buffers);
    bool paused = unused > FREED_AT_ONCE && sq_pause(call);
    for (sq_node *next; node; node = next) {
        next = node->parent;
        free(node);
    }
    sq_buffers_free_list(buffers);
    sq_resume(call, paused);
}

void sq_nodes_close(sq_nodes *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->all[i]->in_use)
            give_back(nodes, nodes->all[i]);
    sq_deltas_close(&nodes->deltas, &nodes->buffers);
    sq_buffers_free_list(sq_buffers_detach_free(&nodes->buffers));
    for (size_t i = 0; i < nodes->count; i++)
        free(nodes->all[i]);
    free((void *)nodes->all);
    sq_pages_close(&nodes->pages);
}

/* ---- Changing ---- */

void sq_node_make_stale(sq_nodes *nodes, sq_node *node)
{
    for (; node && !node->stale; node = node->parent) {
        node->stale = !node->compressed; /* which can be touched only to be written again */
        if (node->dirty)
            continue;
        sq_slot *slot = sq_slot_of(nodes, node);
        sq_pages_release(&nodes->pages, slot->link.page);
        slot->link.page = SQ_NO_PAGE;
        node->dirty = true;
        nodes->dirty++;
    }
}

void sq_node_refresh(sq_nodes *nodes, sq_node *node)
{
    if (!node->stale)
        return;
    sq_slot *slot = sq_slot_of(nodes, node);
    node->stale = false;
    if (sq_is_leaf(node)) {
        sq_summarize_items(node->items, node->count, slot);
        return;
    }
    for (unsigned i = 0; i < node->count; i++)
        if (sq_children(node)[i])
            sq_node_refresh(nodes, sq_children(node)[i]);
    sq_summarize_slots(node->slots, node->count, slot);
}

/* ---- Writing ---- */

static void copy_to_page(const sq_node *node, sq_page *page)
{
    size_t size = node->count * (sq_is_leaf(node) ? sizeof(sq_item) : sizeof(sq_slot));
    if (node->compressed)
        sq_decompress_items(compressed_form(node)->items, node->count, page->items);
    else
        memcpy(page->items, node->items, size);
    memset((uint8_t *)page->items + size, 0, sizeof page->items - size);
    memset(page->zeros, 0, sizeof page->zeros);
    page->count = node->count;
    page->level = node->level;
}

sq_page_link sq_node_seal(sq_nodes *nodes, sq_node *node, sq_page *image)
{
    forget_base(nodes, node);
    sq_node_refresh(nodes, node);
    copy_to_page(node, image);
    image->epoch = nodes->epoch;
    sq_page_link link = {sq_pages_take(&nodes->pages), sq_crc32c(0, image, SQ_PAGE_SIZE)};
    sq_slot_of(nodes, node)->link = link;
    node->dirty = false;
    nodes->dirty--;
    return link;
}

typedef struct staging {
    sq_batch *batch;
    size_t most;
    size_t reads_left; /* each takes a buffer past the cache's limit */
    sq_status status;
} staging;

static bool is_over(const staging *s)
{
    return s->batch->count == s->most || s->reads_left == 0 || s->status != SQ_OK;
}

static void add_to_batch(sq_nodes *nodes, sq_node *node, sq_batch *batch, bool was_deferred)
{
    sq_page_link link = sq_node_seal(nodes, node, &batch->images[batch->count]);
    sq_pages_keep(&nodes->pages, link.page);
    node->writing = true;
    batch->nodes[batch->count] = node;
    batch->was_deferred[batch->count] = was_deferred;
    batch->links[batch->count++] = link;
}

static void stage_deferred(sq_nodes *nodes, sq_node *parent, unsigned index, staging *s,
                           sq_call *call)
{
    s->status = sq_node_load(nodes, parent, index, call);
    if (s->status != SQ_OK)
        return;
    sq_children(parent)[index]->idle = 1;
    add_to_batch(nodes, sq_children(parent)[index], s->batch, true);
    s->reads_left--;
}

static void stage(sq_nodes *nodes, sq_node *node, staging *s, sq_call *call)
{
    for (unsigned i = 0; !sq_is_leaf(node) && i < node->count && !is_over(s); i++) {
        sq_node *child = sq_children(node)[i];
        if (child && child->dirty)
            stage(nodes, child, s, call);
        else if (!child && node->slots[i].delta != 0)
            stage_deferred(nodes, node, i, s, call);
    }
    if (!is_over(s))
        add_to_batch(nodes, node, s->batch, false);
}

sq_status sq_nodes_stage(sq_nodes *nodes, sq_batch *batch, sq_call *call)
{
    size_t most = nodes->dirty <= SQ_BATCH_PAGES ? nodes->dirty : SQ_EARLY_BATCH_PAGES;
    staging s = {batch, most, SQ_EARLY_BATCH_PAGES, SQ_OK};
    batch->count = 0;
    SQ_TRY(sq_pages_grow(&nodes->pages, most, call));
    if (nodes->root->dirty)
        stage(nodes, nodes->root, &s, call);
    nodes->writing = batch->count;
    return batch->count > 0 ? SQ_OK : s.status;
}

void sq_nodes_unstage(sq_nodes *nodes, sq_batch *batch, bool written)
{
    for (size_t i = 0; i < batch->count; i++) {
        sq_node *node = batch->nodes[i];
        if (!node->writing)
            continue;
        node->writing = false;
        if (!written)
            sq_node_touch(nodes, node);
        else if (batch->was_deferred[i] && node->idle > 0 && !node->dirty && node->parent)
            sq_node_unload(nodes, node);
    }
    batch->count = nodes->writing = 0;
}
