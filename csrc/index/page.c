#include "index/page.h"

#include "index/nodes.h"

static bool is_message(const sq_item *item)
{
    return item->key.major >> 56 == SQ_KIND_ENTRY;
}

static bool item_is_valid(const sq_item *item)
{
    if (!is_message(item))
        return item->mark == SQ_MARK_PLAIN && item->reopened_mark == SQ_MARK_PLAIN;
    bool one_mark = item->mark <= SQ_MARK_GHOST && __builtin_popcount(item->mark) == 1;
    return one_mark && item->flags <= SQ_FLAG_SHARED && item->key.minor < SQ_MAX_ID &&
           item->deadline >= 0 &&
           (item->reopened_mark == SQ_MARK_READY || item->reopened_mark == SQ_MARK_GHOST) &&
           item->entry.body_size <= item->entry.size &&
           item->entry.size <= SQ_MAX_BODY + SQ_MAX_ENVELOPE && item->entry.enqueued_at >= 0;
}

bool sq_page_is_valid(const sq_page *page, unsigned level, sq_key low, sq_key high)
{
    bool leaf = level == 0;
    if (page->level != level || page->count > (leaf ? SQ_LEAF_ITEMS : SQ_BRANCH_SLOTS) ||
        (!leaf && page->count == 0))
        return false;
    for (unsigned i = leaf ? 0 : 1; i < page->count; i++) {
        sq_key key = leaf ? page->items[i].key : page->slots[i].key;
        if (sq_key_less(key, low) || !sq_key_less(key, high) ||
            (leaf && !item_is_valid(&page->items[i])))
            return false;
        low = sq_key_after(key);
    }
    return true;
}

void sq_slot_reopen(sq_slot *slot)
{
    slot->marks = slot->reopened_marks;
    slot->deadline = slot->reopened_deadline;
}

void sq_page_reopen(sq_page *page)
{
    for (unsigned i = 0; i < page->count; i++)
        if (page->level == 0)
            page->items[i].mark = page->items[i].reopened_mark;
        else
            sq_slot_reopen(&page->slots[i]);
}

static inline void include(uint8_t *marks, int64_t *earliest, uint8_t mark, int64_t deadline)
{
    *marks |= mark;
    if ((mark & SQ_MARK_READY) && deadline < *earliest)
        *earliest = deadline;
}

void sq_page_summarize(const sq_page *page, unsigned first, sq_slot *slot)
{
    uint8_t marks = 0, reopened_marks = 0;
    int64_t deadline = SQ_NEVER, reopened_deadline = SQ_NEVER;
    for (unsigned i = 0; i < page->count; i++) {
        if (page->level == 0) {
            const sq_item *item = &page->items[first + i];
            include(&marks, &deadline, item->mark, item->deadline);
            include(&reopened_marks, &reopened_deadline, item->reopened_mark, item->deadline);
        } else {
            const sq_slot *child = &page->slots[i];
            include(&marks, &deadline, child->marks, child->deadline);
            include(&reopened_marks, &reopened_deadline, child->reopened_marks,
                    child->reopened_deadline);
        }
    }
    slot->marks = marks;
    slot->reopened_marks = reopened_marks;
    slot->deadline = deadline;
    slot->reopened_deadline = reopened_deadline;
    slot->count = page->count;
}
