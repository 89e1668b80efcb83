#include "index/nodes.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "index/page.h"

enum {
    MIN_NODES = 32,
    FREED_AT_ONCE = 64,
};

/* ---- Getting and giving back nodes ---- */

static void push_free(sq_nodes *nodes, sq_node *node)
{
    memset(node, 0, offsetof(sq_node, page));
    node->parent = nodes->free;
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
    return SQ_OK;
}

static sq_node *pop_free(sq_nodes *nodes, unsigned level)
{
    sq_node *node = nodes->free;
    SQ_ASSERT(node);
    nodes->free = node->parent;
    nodes->in_use++;
    node->parent = NULL;
    node->in_use = node->used = true;
    if (level > 0)
        memset((void *)node->children, 0, sizeof node->children);
    return node;
}

static void give_back(sq_nodes *nodes, sq_node *node)
{
    nodes->in_use--;
    push_free(nodes, node);
}

sq_node *sq_node_new(sq_nodes *nodes, unsigned level)
{
    sq_node *node = pop_free(nodes, level);
    memset(&node->page, 0, offsetof(sq_page, items));
    node->page.level = (uint8_t)level;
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

/* ---- Loading ---- */

void sq_node_bounds(const sq_node *node, sq_key *low, sq_key *high)
{
    *low = SQ_FIRST_KEY;
    *high = SQ_END_KEY;
    for (bool has_low = false, has_high = false; node->parent; node = node->parent) {
        const sq_page *parent = &node->parent->page;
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
    sq_page_summarize(page, 0, &actual);
    return actual.marks == slot->marks && actual.deadline == slot->deadline &&
           actual.due == slot->due && actual.count == slot->count;
}

static sq_status read_page(sq_nodes *nodes, sq_node *node, unsigned level, sq_call *call)
{
    const sq_slot *slot = sq_slot_of(nodes, node);
    sq_key low, high;
    sq_node_bounds(node, &low, &high);
    SQ_TRY(sq_pages_read(&nodes->pages, slot->link, &node->page, call));
    bool valid = nodes->is_scratch || sq_page_is_valid(&node->page, level, low, high);
    if (valid && node->page.epoch != nodes->epoch)
        sq_page_reopen(&node->page);
    if (valid && matches_summary(&node->page, slot))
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
    node->index = (uint16_t)index;
    sq_status status = read_page(nodes, node, level, call);
    if (status == SQ_OK)
        *loaded = node;
    else
        give_back(nodes, node);
    return status;
}

sq_status sq_node_load(sq_nodes *nodes, sq_node *parent, unsigned index, sq_call *call)
{
    SQ_TRY(load(nodes, parent, index, parent->page.level - 1U, &parent->children[index], call));
    parent->resident++;
    return SQ_OK;
}

sq_status sq_nodes_open(sq_nodes *nodes, sq_disk *disk, const sq_root *root, uint32_t epoch,
                        uint64_t budget, sq_call *call)
{
    *nodes = (sq_nodes){
        .root_slot = root->tree,
        .epoch = epoch,
        .limit = sq_max(MIN_NODES, budget / sizeof(sq_node)),
    };
    SQ_TRY(sq_pages_open(&nodes->pages, disk, root, call));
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
    bool paused = unused > FREED_AT_ONCE && sq_pause(call);
    for (sq_node *next; node; node = next) {
        next = node->parent;
        free(node);
    }
    sq_resume(call, paused);
}

void sq_nodes_close(sq_nodes *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        free(nodes->all[i]);
    free((void *)nodes->all);
    sq_pages_close(&nodes->pages);
}

/* ---- Changing ---- */

void sq_node_make_stale(sq_nodes *nodes, sq_node *node)
{
    for (; node && !node->stale; node = node->parent) {
        node->stale = true;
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
    for (unsigned i = 0; !sq_is_leaf(node) && i < node->page.count; i++)
        if (node->children[i])
            sq_node_refresh(nodes, node->children[i]);
    sq_page_summarize(&node->page, node->first, sq_slot_of(nodes, node));
    node->stale = false;
}

void sq_node_pack(sq_node *leaf)
{
    if (leaf->first > 0)
        memmove(leaf->page.items, sq_items(leaf), leaf->page.count * sizeof(sq_item));
    leaf->first = 0;
}

/* ---- Writing ---- */

/* Gives a dirty node, whose children are all clean, a page. The caller must write it there. */
static sq_page_link seal(sq_nodes *nodes, sq_node *node)
{
    sq_page *page = &node->page;
    sq_node_refresh(nodes, node);
    sq_node_pack(node);
    size_t used = offsetof(sq_page, items) +
                  page->count * (sq_is_leaf(node) ? sizeof(sq_item) : sizeof(sq_slot));
    memset((uint8_t *)page + used, 0, SQ_PAGE_SIZE - used);
    page->epoch = nodes->epoch;
    sq_page_link link = {sq_pages_take(&nodes->pages), sq_crc32c(0, page, SQ_PAGE_SIZE)};
    sq_slot_of(nodes, node)->link = link;
    node->dirty = false;
    nodes->dirty--;
    return link;
}

static sq_status evict(sq_nodes *nodes, sq_node *node, sq_call *call)
{
    if (node->dirty && call->non_blocking) /* even where it insists, since this can be put off */
        return SQ_WOULD_BLOCK;
    if (node->dirty) {
        SQ_TRY(sq_pages_grow(&nodes->pages, 1, call));
        sq_page_link link = seal(nodes, node);
        sq_status status = sq_pages_write(&nodes->pages, &node->page, &link, 1, call);
        if (status != SQ_OK) {
            sq_node_touch(nodes, node);
            return status;
        }
    }
    node->parent->children[node->index] = NULL;
    node->parent->resident--;
    give_back(nodes, node);
    return SQ_OK;
}

static bool may_evict_dirty(const sq_nodes *nodes)
{
    return nodes->writing == 0 || nodes->in_use >= nodes->limit + SQ_CACHE_OVERRUN - SQ_MAX_LEVEL;
}

/* So that the hand need not go far to find one. */
static bool has_enough_clean(const sq_nodes *nodes)
{
    return nodes->dirty + nodes->writing + nodes->in_use / 256 < nodes->in_use;
}

sq_status sq_nodes_trim(sq_nodes *nodes, sq_call *call)
{
    for (size_t turns = 2 * nodes->count; nodes->in_use > nodes->limit && turns > 0; turns--) {
        bool may_write = may_evict_dirty(nodes);
        if (!may_write && !has_enough_clean(nodes))
            break;
        nodes->hand = nodes->hand + 1 < nodes->count ? nodes->hand + 1 : 0;
        sq_node *node = nodes->all[nodes->hand];
        if (!node->in_use || !node->parent || node->resident > 0 || node->thin || node->writing ||
            (node->dirty && !may_write))
            continue;
        if (node->used)
            node->used = false;
        else
            SQ_TRY(evict(nodes, node, call));
    }
    return SQ_OK;
}

static void stage(sq_nodes *nodes, sq_node *node, sq_batch *batch, size_t most)
{
    for (unsigned i = 0; !sq_is_leaf(node) && i < node->page.count; i++)
        if (batch->count < most && node->children[i] && node->children[i]->dirty)
            stage(nodes, node->children[i], batch, most);
    if (batch->count == most)
        return;
    sq_page_link link = seal(nodes, node);
    sq_pages_keep(&nodes->pages, link.page);
    node->writing = true;
    batch->nodes[batch->count] = node;
    batch->links[batch->count] = link;
    batch->images[batch->count++] = node->page;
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
