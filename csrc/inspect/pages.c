#include "inspect/pages.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/crc32c.h"
#include "index/page.h"

typedef struct page_walk {
    sq_source *source;
    const sq_root *root;
    sq_holes *holes;
    sq_item_visitor visitor;
    sq_file file;
    uint64_t pages, visited;
    uint64_t *reached; /* a bit for each page of the file */
} page_walk;

static sq_finding page_finding(sq_harm harm, uint64_t page)
{
    return (sq_finding){
        .harm = harm, .file = SQ_INDEX_FILE, .offset = page * SQ_PAGE_SIZE, .size = SQ_PAGE_SIZE};
}

/* Sets `*flaw` to what is wrong with it, or NULL. */
static sq_status read_linked(page_walk *w, sq_page_link link, void *page, const char **flaw)
{
    *flaw = "a page lies past the end of the file";
    if (link.page >= w->pages)
        return SQ_OK;
    uint64_t *word = &w->reached[link.page / 64], bit = UINT64_C(1) << (link.page % 64);
    *flaw = "a page is used twice";
    if (*word & bit)
        return SQ_OK;
    *word |= bit;
    SQ_TRY(sq_file_read(&w->file, page, SQ_PAGE_SIZE, (uint64_t)link.page * SQ_PAGE_SIZE,
                        w->source->call));
    *flaw = sq_crc32c(0, page, SQ_PAGE_SIZE) == link.checksum ? NULL : "a page fails its checksum";
    return sq_source_progress(w->source, "index", w->visited++, w->pages);
}

static sq_status check_summary(page_walk *w, const sq_page *page, const sq_slot *slot)
{
    sq_slot actual;
    sq_page_summarize(page, &actual);
    if (actual.count == slot->count && actual.reopened_marks == slot->reopened_marks &&
        actual.reopened_deadline == slot->reopened_deadline &&
        actual.reopened_due == slot->reopened_due)
        return SQ_OK;
    return sq_report(w->source, page_finding(SQ_HARM_STRUCTURE, slot->link.page),
                     "a page does not match its parent's summary of it");
}

static sq_status walk_page(page_walk *w, const sq_slot *slot, unsigned level, sq_key low,
                           sq_key high)
{
    sq_page page;
    const char *flaw;
    if (!sq_key_less(low, w->visitor.until))
        return SQ_OK;
    SQ_TRY(read_linked(w, slot->link, &page, &flaw));
    if (!flaw && !sq_page_is_valid(&page, level, low, high))
        flaw = "a page does not fit its place in the tree";
    if (flaw)
        return sq_add_hole(w->holes,
                           (sq_hole){low, high, slot->link.page, flaw, slot->reopened_marks},
                           w->source->call);
    SQ_TRY(check_summary(w, &page, slot));
    for (unsigned i = 0; i < page.count; i++) {
        if (level > 0)
            SQ_TRY(walk_page(w, &page.slots[i], level - 1, i > 0 ? page.slots[i].key : low,
                             i + 1 < page.count ? page.slots[i + 1].key : high));
        else if (sq_key_less(page.items[i].key, w->visitor.until))
            SQ_TRY(w->visitor.visit(w->visitor.context, &page.items[i]));
    }
    return SQ_OK;
}

/* ---- The map of the pages in use ---- */

/* Pages under a hole are in use but were not reached. */
static sq_status compare_word(page_walk *w, uint64_t index, uint64_t stated, uint64_t reached)
{
    uint64_t unlisted = reached & ~stated;
    uint64_t leaked = w->holes->count == 0 ? stated & ~reached : 0;
    if (unlisted)
        SQ_TRY(sq_report(
            w->source,
            page_finding(SQ_HARM_STRUCTURE, index * 64 + (unsigned)__builtin_ctzll(unlisted)),
            "the map calls %d pages free that are in use", __builtin_popcountll(unlisted)));
    if (leaked)
        SQ_TRY(sq_report(w->source,
                         page_finding(SQ_HARM_NONE, index * 64 + (unsigned)__builtin_ctzll(leaked)),
                         "the map keeps %d pages that nothing uses", __builtin_popcountll(leaked)));
    return SQ_OK;
}

static sq_status compare_map(page_walk *w, const uint64_t *tree, uint64_t words)
{
    const sq_root *root = w->root;
    sq_map_page map = {.next = root->map};
    for (uint64_t i = 0; i < sq_max(words, root->map_words); i++) {
        const char *flaw = NULL;
        sq_page_link link = map.next;
        if (i < root->map_words && i % SQ_MAP_WORDS == 0)
            SQ_TRY(read_linked(w, link, &map, &flaw));
        if (flaw)
            return sq_report(w->source, page_finding(SQ_HARM_STRUCTURE, link.page),
                             "in the map of free pages, %s", flaw);
        SQ_TRY(compare_word(w, i, i < root->map_words ? map.words[i % SQ_MAP_WORDS] : 0,
                            i < words ? tree[i] : 0));
    }
    return SQ_OK;
}

static sq_status check_map(page_walk *w)
{
    uint64_t words = w->pages / 64 + 1, *tree = malloc(words * sizeof *tree);
    if (!tree)
        return SQ_FAIL_MEMORY(w->source->call);
    memcpy(tree, w->reached, words * sizeof *tree);
    sq_status status = compare_map(w, tree, words);
    free(tree);
    SQ_TRY(status);
    if (w->pages / 64 >= w->root->map_words)
        return SQ_OK;
    return sq_report(w->source, page_finding(SQ_HARM_STRUCTURE, w->pages), "the file is cut short");
}

static sq_status walk_file(page_walk *w)
{
    const sq_root *root = w->root;
    if (!sq_file_is_open(&w->file))
        return sq_add_hole(w->holes,
                           (sq_hole){SQ_FIRST_KEY, SQ_END_KEY, SQ_NO_PAGE, "the file is missing",
                                     root->tree.reopened_marks},
                           w->source->call);
    SQ_TRY(sq_file_size(&w->file, &w->pages, w->source->call));
    w->pages /= SQ_PAGE_SIZE;
    w->reached = calloc(w->pages / 64 + 1, sizeof *w->reached);
    if (!w->reached)
        return SQ_FAIL_MEMORY(w->source->call);
    SQ_TRY(walk_page(w, &root->tree, root->tree_level, SQ_FIRST_KEY, SQ_END_KEY));
    return sq_key_less(w->visitor.until, SQ_END_KEY) ? SQ_OK : check_map(w);
}

sq_status sq_walk_pages(sq_source *source, const sq_root *root, sq_holes *holes,
                        sq_item_visitor visitor)
{
    page_walk w = {.source = source, .root = root, .holes = holes, .visitor = visitor};
    if (root->tree.link.page == SQ_NO_PAGE)
        return SQ_OK;
    SQ_TRY(sq_file_open(&w.file, source->disk, SQ_INDEX_FILE, SQ_SKIP, source->call));
    sq_status status = walk_file(&w);
    sq_file_close(&w.file);
    free(w.reached);
    return status;
}
