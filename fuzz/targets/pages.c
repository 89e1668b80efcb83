/* The pages of the tree, with the catalog in them, and the map of pages in use. */
#include "base/crc32c.h"
#include "fuzz.h"
#include "index/page.h"

enum {
    END_CHILDREN = 3, /* of a wide branch, only this many at each end are mutated */
    MAP_BYTES = 32,
};

const bool target_has_fixed_layout = true;

/* A page that disagrees with its slot is refused whole, so the slot is made to agree. */
static void repair_summary(splice *s, sq_slot *slot, uint64_t offset)
{
    sq_page page;
    disk_get(s->disk, SQ_INDEX_FILE, offset, &page, sizeof page);
    if (page.count <= (page.level == 0 ? SQ_LEAF_ITEMS : SQ_BRANCH_SLOTS))
        sq_page_summarize(&page, slot);
}

/* `file` and `slot_at` say where the page's slot is. */
static void splice_page(splice *s, const char *file, uint64_t slot_at, bool repair)
{
    sq_slot slot;
    memcpy(&slot, specimen_file(s->source, file)->data + slot_at, sizeof slot);
    uint64_t offset = (uint64_t)slot.link.page * SQ_PAGE_SIZE;
    const sq_page *page = (void *)(specimen_file(s->source, SQ_INDEX_FILE)->data + offset);
    size_t each = page->level == 0 ? sizeof(sq_item) : sizeof(sq_slot);
    splice_span(s, SQ_INDEX_FILE, offset, offsetof(sq_page, items) + page->count * each);
    for (unsigned i = 0; page->level > 0 && i < page->count; i++)
        if (i < END_CHILDREN || i + END_CHILDREN >= page->count)
            splice_page(s, SQ_INDEX_FILE, offset + offsetof(sq_page, slots) + i * each, repair);
    if (!s->disk || !repair)
        return;
    disk_get(s->disk, file, slot_at, &slot, sizeof slot);
    repair_summary(s, &slot, offset);
    disk_put(s->disk, file, slot_at, &slot, sizeof slot);
}

void target_splice(splice *s)
{
    const sq_root *root = &s->source->root;
    sq_root second;
    memcpy(&second, specimen_file(s->source, SQ_ROOT_FILE)->data + SQ_ROOT_SPACING, sizeof second);
    uint64_t newest = second.serial > root->serial ? SQ_ROOT_SPACING : 0;
    size_t size = (size_t)(s->input.end - s->input.at);
    /* One in four inputs goes without repair. */
    bool repair = s->disk && sq_crc32c_by_table(0, s->input.at, size) % 4;
    splice_span(s, SQ_INDEX_FILE, (uint64_t)root->map.page * SQ_PAGE_SIZE, MAP_BYTES);
    splice_page(s, SQ_ROOT_FILE, newest + offsetof(sq_root, tree), repair);
}
