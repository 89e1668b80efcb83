#include "index/page.h"

#include "index/items.h"

static bool is_message(const sq_item *item)
{
    return item->key.major >> 56 == SQ_KIND_ENTRY || item->key.major >= SQ_WIDE_ENTRY;
}

static bool is_one_of(unsigned mark, unsigned marks)
{
    return (mark & marks) != 0 && (mark & (mark - 1)) == 0;
}

static bool item_is_valid(const sq_item *item)
{
    if (item->key.major >> 56 == SQ_KIND_SEEN)
        return item->mark == SQ_MARK_TIMED && item->reopened_mark == SQ_MARK_TIMED &&
               item->seen.until > 0;
    if (!is_message(item))
        return item->mark == SQ_MARK_PLAIN && item->reopened_mark == SQ_MARK_PLAIN;
    const unsigned reopened = SQ_MARK_READY | SQ_MARK_GHOST | SQ_MARK_DYING | SQ_MARK_DELAYED;
    const unsigned flags = SQ_FLAG_SHARED | SQ_FLAG_PERSISTENT | SQ_FLAG_KEYED | SQ_FLAG_LISTED;
    return is_one_of(item->mark, reopened | SQ_MARK_UNACKED | SQ_MARK_DAMAGED) &&
           is_one_of(item->reopened_mark, reopened) && (item->flags & ~flags) == 0 &&
           item->key.minor < SQ_MAX_ID && item->deadline >= 0 && item->entry.due >= 0 &&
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
    for (unsigned i = 0; !leaf && i < page->count; i++)
        if (page->slots[i].delta != 0)
            return false;
    return true;
}

bool sq_page_is_reached_by_hash(const sq_page *page)
{
    const sq_item *first = page->items;
    if (page->level != 0 || page->count == 0)
        return false;
    uint64_t kind = first->key.major >> 56;
    return is_message(first) ? first->flags & SQ_FLAG_KEYED
                             : kind == SQ_KIND_KEY || kind >= SQ_KIND_SEEN;
}

void sq_slot_reopen(sq_slot *slot)
{
    slot->marks = slot->reopened_marks;
    slot->deadline = slot->reopened_deadline;
    slot->due = slot->reopened_due;
}

void sq_page_reopen(sq_page *page)
{
    for (unsigned i = 0; i < page->count; i++)
        if (page->level == 0)
            page->items[i].mark = page->items[i].reopened_mark;
        else
            sq_slot_reopen(&page->slots[i]);
}

typedef struct summary {
    int64_t deadline, due;
    uint8_t marks;
} summary;

static inline void include(summary *sum, uint8_t marks, int64_t deadline, int64_t due)
{
    sum->marks |= marks;
    sum->deadline = deadline < sum->deadline ? deadline : sum->deadline;
    sum->due = due < sum->due ? due : sum->due;
}

static inline void include_item(summary *sum, const sq_item *item, uint8_t mark)
{
    include(sum, mark, mark == SQ_MARK_READY ? item->deadline : SQ_NEVER, sq_due_of(item, mark));
}

static void fill_in(sq_slot *slot, summary now, summary reopened, unsigned count)
{
    slot->marks = now.marks;
    slot->deadline = now.deadline;
    slot->due = now.due;
    slot->reopened_marks = reopened.marks;
    slot->reopened_deadline = reopened.deadline;
    slot->reopened_due = reopened.due;
    slot->count = (uint16_t)count;
}

/* Neighbours are mostly alike in all that a summary takes from them. */
static inline bool adds_nothing(const sq_item *item, const sq_item *before)
{
    return item->mark == before->mark && item->reopened_mark == before->reopened_mark &&
           item->deadline >= before->deadline && item->entry.due == before->entry.due;
}

void sq_summarize_items(const sq_item *items, unsigned count, sq_slot *slot)
{
    summary now = {SQ_NEVER, SQ_NEVER, 0}, reopened = now;
    for (unsigned i = 0; i < count; i++) {
        if (i > 0 && adds_nothing(&items[i], &items[i - 1]))
            continue;
        include_item(&now, &items[i], items[i].mark);
        include_item(&reopened, &items[i], items[i].reopened_mark);
    }
    fill_in(slot, now, reopened, count);
}

void sq_summarize_slots(const sq_slot *slots, unsigned count, sq_slot *slot)
{
    summary now = {SQ_NEVER, SQ_NEVER, 0}, reopened = now;
    for (const sq_slot *child = slots; child < slots + count; child++) {
        include(&now, child->marks, child->deadline, child->due);
        include(&reopened, child->reopened_marks, child->reopened_deadline, child->reopened_due);
    }
    fill_in(slot, now, reopened, count);
}

void sq_page_summarize(const sq_page *page, sq_slot *slot)
{
    if (page->level == 0)
        sq_summarize_items(page->items, page->count, slot);
    else
        sq_summarize_slots(page->slots, page->count, slot);
}
