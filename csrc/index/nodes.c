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
    *node = (sq_node){.level = (uint8_t)level, .in_use = true};
    give_buffer(node, sq_buffers_take(&nodes->buffers));
    return node;
}

static void give_back(sq_nodes *nodes, sq_node *node)
{
    if (node->compressed)
        sq_cell_give_back(&nodes->buffers, node->cell);
    else
        sq_buffers_give_back(&nodes->buffers, node->buffer);
    nodes->compressed -= node->compressed;
    nodes->in_use--;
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

static sq_status read_page(sq_nodes *nodes, sq_node *node, sq_call *call)
{
    const sq_slot *slot = sq_slot_of(nodes, node);
    sq_page *page = &node->buffer->page;
    sq_key low, high;
    sq_node_bounds(node, &low, &high);
    SQ_TRY(sq_pages_read(&nodes->pages, slot->link, page, call));
    bool valid = nodes->is_scratch || sq_page_is_valid(page, node->level, low, high);
    if (valid && (page->epoch < nodes->first_epoch || page->epoch > nodes->epoch))
        sq_page_reopen(page);
    node->count = (uint8_t)page->count;
    if (valid && matches_summary(page, slot))
        return SQ_OK;
    return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, (uint64_t)slot->link.page * SQ_PAGE_SIZE,
                          "a page does not fit its place in the tree");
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
    parent->resident++;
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
    sq_node_refresh(nodes, node);
    copy_to_page(node, image);
    image->epoch = nodes->epoch;
    sq_page_link link = {sq_pages_take(&nodes->pages), sq_crc32c(0, image, SQ_PAGE_SIZE)};
    sq_slot_of(nodes, node)->link = link;
    node->dirty = false;
    nodes->dirty--;
    return link;
}

static void stage(sq_nodes *nodes, sq_node *node, sq_batch *batch, size_t most)
{
    for (unsigned i = 0; !sq_is_leaf(node) && i < node->count && batch->count < most; i++)
        if (sq_children(node)[i] && sq_children(node)[i]->dirty)
            stage(nodes, sq_children(node)[i], batch, most);
    if (batch->count == most)
        return;
    sq_page_link link = sq_node_seal(nodes, node, &batch->images[batch->count]);
    sq_pages_keep(&nodes->pages, link.page);
    node->writing = true;
    batch->nodes[batch->count] = node;
    batch->links[batch->count++] = link;
}

sq_status sq_nodes_stage(sq_nodes *nodes, sq_batch *batch, sq_call *call)
{
    size_t most = nodes->dirty <= SQ_BATCH_PAGES ? nodes->dirty : SQ_EARLY_BATCH_PAGES;
    batch->count = 0;
    SQ_TRY(sq_pages_grow(&nodes->pages, most, call));
    if (nodes->root->dirty)
        stage(nodes, nodes->root, batch, most);
    nodes->writing = batch->count;
    return SQ_OK;
}

void sq_nodes_unstage(sq_nodes *nodes, sq_batch *batch, bool written)
{
    for (size_t i = 0; i < batch->count; i++) {
        sq_node *node = batch->nodes[i];
        if (node->writing && !written)
            sq_node_touch(nodes, node);
        node->writing = false;
    }
    batch->count = nodes->writing = 0;
}
