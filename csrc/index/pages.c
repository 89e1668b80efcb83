#include "index/pages.h"

#include <stdlib.h>
#include <string.h>

#include "base/crc32c.h"

#define WORD_BYTES ((uint64_t)64 * SQ_PAGE_SIZE)
#define MAX_WORDS ((size_t)(SQ_NO_PAGE / 64))
#define MAX_GROWTH_WORDS 64

static bool is_set(const uint64_t *bitmap, uint32_t page)
{
    return (bitmap[page / 64] >> (page % 64)) & 1;
}

static void set(uint64_t *bitmap, uint32_t page)
{
    bitmap[page / 64] |= UINT64_C(1) << (page % 64);
}

static uint64_t taken(const sq_pages *pages, size_t word)
{
    return pages->live[word] | pages->kept[word];
}

static void recount(sq_pages *pages)
{
    pages->first_free = 0;
    pages->live_count = pages->free_count = 0;
    for (size_t i = 0; i < pages->words; i++) {
        pages->live_count += (unsigned)__builtin_popcountll(pages->live[i]);
        pages->free_count += (unsigned)__builtin_popcountll(~taken(pages, i));
    }
}

static bool widen(uint64_t **bitmap, size_t from, size_t to)
{
    uint64_t *wider = realloc(*bitmap, (to + 1) * sizeof *wider);
    if (!wider)
        return false;
    memset(wider + from, 0, (to - from) * sizeof *wider);
    *bitmap = wider;
    return true;
}

static sq_status widen_bitmaps(sq_pages *pages, size_t words, sq_call *call)
{
    if (!widen(&pages->live, pages->words, words) || !widen(&pages->kept, pages->words, words))
        return SQ_FAIL_MEMORY(call);
    pages->free_count += (words - pages->words) * 64;
    pages->words = words;
    return SQ_OK;
}

static size_t words_in_map_page(size_t words, size_t first)
{
    return sq_min(SQ_MAP_WORDS, words - first);
}

static sq_status load_map(sq_pages *pages, const sq_root *root, sq_call *call)
{
    sq_map_page page = {.next = root->map};
    for (size_t first = 0; first < root->map_words; first += SQ_MAP_WORDS) {
        sq_page_link link = page.next;
        SQ_TRY(sq_pages_read(pages, link, &page, call));
        set(pages->kept, link.page);
        for (size_t i = 0; i < words_in_map_page(root->map_words, first); i++) {
            pages->live[first + i] = page.words[i];
            pages->kept[first + i] |= page.words[i];
        }
    }
    recount(pages);
    return SQ_OK;
}

/* The end of the file may have lost its allocation in a power cut. */
static sq_status measure(const sq_pages *pages, const sq_root *root, size_t *words, sq_call *call)
{
    uint64_t size;
    SQ_TRY(sq_file_size(&pages->file, &size, call));
    *words = sq_min(size / WORD_BYTES, MAX_WORDS);
    if (*words < root->map_words)
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, size, "the file is cut short");
    sq_status status = *words ? sq_file_allocate(&pages->file, *words * WORD_BYTES, call) : SQ_OK;
    return status == SQ_DISK_FULL ? SQ_OK : status;
}

sq_status sq_pages_open(sq_pages *pages, sq_disk *disk, const sq_root *root, sq_call *call)
{
    size_t words;
    *pages = (sq_pages){.cut = PTHREAD_MUTEX_INITIALIZER};
    SQ_TRY(sq_file_open(&pages->file, disk, SQ_INDEX_FILE,
                        root->map_words > 0 ? SQ_DAMAGE : SQ_CREATE, call));
    SQ_TRY(measure(pages, root, &words, call));
    SQ_TRY(widen_bitmaps(pages, words, call));
    return load_map(pages, root, call);
}

void sq_pages_close(sq_pages *pages)
{
    sq_file_close(&pages->file);
    free(pages->live);
    free(pages->kept);
    free(pages->pinned);
}

static void begin_resizing(sq_pages *pages, size_t most_words)
{
    pages->resizing++;
    pages->most_words = sq_max(pages->most_words, most_words);
}

static void end_resizing(sq_pages *pages)
{
    if (--pages->resizing == 0)
        pages->most_words = 0;
}

static sq_status grow_by(sq_pages *pages, size_t extra_words, bool pauses, sq_call *call)
{
    size_t words = pages->words + extra_words;
    if (words > MAX_WORDS)
        return SQ_FAIL(call, SQ_DISK_FULL, "the index has reached its limit of 16 TiB");
    begin_resizing(pages, words);
    bool paused = pauses && sq_pause(call);
    sq_blocking(call);
    pthread_mutex_lock(&pages->cut);
    pthread_mutex_unlock(&pages->cut); /* and no other cut can begin */
    sq_status status = sq_file_allocate(&pages->file, words * WORD_BYTES, call);
    sq_resume(call, paused);
    end_resizing(pages);
    if (status == SQ_OK)
        return words > pages->words ? widen_bitmaps(pages, words, call) : SQ_OK;
    /* A failed allocation may keep what it got, which the log may need. */
    sq_call aside = sq_aside(call);
    if (pages->resizing == 0)
        (void)sq_file_truncate(&pages->file, pages->words * WORD_BYTES, &aside);
    return status;
}

static size_t words_lacking(const sq_pages *pages, uint64_t wanted)
{
    return (wanted - sq_min(wanted, pages->free_count) + 63) / 64;
}

uint64_t sq_pages_growth(const sq_pages *pages, uint64_t wanted)
{
    size_t lacking = words_lacking(pages, wanted);
    return lacking ? sq_max(lacking, sq_min(pages->words / 16, MAX_GROWTH_WORDS)) * WORD_BYTES : 0;
}

static sq_status grow(sq_pages *pages, uint64_t wanted, bool pauses, sq_call *call)
{
    size_t lacking = words_lacking(pages, wanted),
           ample = sq_pages_growth(pages, wanted) / WORD_BYTES;
    if (lacking == 0 || (ample > lacking && grow_by(pages, ample, pauses, call) == SQ_OK))
        return SQ_OK;
    return grow_by(pages, lacking, pauses, call);
}

sq_status sq_pages_grow(sq_pages *pages, uint64_t wanted, sq_call *call)
{
    return grow(pages, wanted, false, call);
}

sq_status sq_pages_grow_in_pause(sq_pages *pages, uint64_t wanted, sq_call *call)
{
    bool pauses = sq_defers_io(call);
    SQ_TRY(grow(pages, wanted, pauses, call));
    return pauses ? SQ_WOULD_BLOCK : SQ_OK;
}

sq_status sq_pages_shrink(sq_pages *pages, uint64_t wanted, sq_call *call)
{
    size_t before = pages->words;
    while (pages->resizing == 0 && pages->words > 0 && taken(pages, pages->words - 1) == 0 &&
           pages->free_count >= wanted + 64) {
        pages->words--;
        pages->free_count -= 64;
    }
    if (pages->words == before)
        return SQ_OK;
    uint64_t size = pages->words * WORD_BYTES;
    begin_resizing(pages, before);
    pthread_mutex_lock(&pages->cut);
    bool paused = sq_pause(call);
    sq_status status = sq_file_truncate(&pages->file, size, call);
    pthread_mutex_unlock(&pages->cut);
    sq_resume(call, paused);
    end_resizing(pages);
    return status;
}

uint64_t sq_pages_live_end(const sq_pages *pages)
{
    for (size_t word = pages->words; word > 0; word--)
        if (pages->live[word - 1] != 0)
            return word * 64 - (unsigned)__builtin_clzll(pages->live[word - 1]);
    return 0;
}

static uint32_t take_into(sq_pages *pages, uint64_t *bitmap)
{
    SQ_ASSERT(pages->free_count > 0);
    while (taken(pages, pages->first_free) == UINT64_MAX)
        pages->first_free++;
    size_t word = pages->first_free;
    uint32_t page = (uint32_t)(word * 64) + (unsigned)__builtin_ctzll(~taken(pages, word));
    set(bitmap, page);
    pages->free_count--;
    pages->writes++;
    return page;
}

uint32_t sq_pages_take(sq_pages *pages)
{
    pages->live_count++;
    return take_into(pages, pages->live);
}

void sq_pages_release(sq_pages *pages, uint32_t page)
{
    if (page >= sq_pages_total(pages) || !is_set(pages->live, page))
        return;
    pages->live[page / 64] &= ~(UINT64_C(1) << (page % 64));
    pages->live_count--;
    if (!is_set(pages->kept, page)) {
        pages->free_count++;
        pages->first_free = sq_min(pages->first_free, page / 64);
    }
}

void sq_pages_keep(sq_pages *pages, uint32_t page)
{
    SQ_ASSERT(is_set(pages->live, page));
    set(pages->kept, page);
}

bool sq_pages_is_kept(const sq_pages *pages, uint32_t page)
{
    return is_set(pages->kept, page);
}

sq_status sq_pages_read(sq_pages *pages, sq_page_link link, void *data, sq_call *call)
{
    uint64_t offset = (uint64_t)link.page * SQ_PAGE_SIZE;
    if (link.page >= sq_pages_total(pages))
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, offset, "a page lies past the end of the file");
    SQ_TRY(sq_file_read(&pages->file, data, SQ_PAGE_SIZE, offset, call));
    pages->reads++;
    sq_scan_note(&pages->scan, link.page);
    if (sq_crc32c(0, data, SQ_PAGE_SIZE) != link.checksum)
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, offset, "a page fails its checksum");
    return SQ_OK;
}

void sq_pages_expect(const sq_pages *pages, sq_page_range range, sq_call *call)
{
    sq_file_start_read(&pages->file, range.first * SQ_PAGE_SIZE, range.count * SQ_PAGE_SIZE, call);
}

sq_status sq_pages_write(const sq_pages *pages, const void *images, const sq_page_link *links,
                         size_t count, sq_call *call)
{
    for (size_t first = 0, run; first < count; first += run) {
        run = 1;
        while (first + run < count && links[first + run].page == links[first].page + run)
            run++;
        SQ_TRY(sq_file_write(&pages->file, (const uint8_t *)images + first * SQ_PAGE_SIZE,
                             run * SQ_PAGE_SIZE, (uint64_t)links[first].page * SQ_PAGE_SIZE, call));
    }
    return SQ_OK;
}

sq_status sq_pages_snapshot(sq_pages *pages, sq_page_map *map, sq_call *call)
{
    size_t words = (sq_pages_live_end(pages) + 63) / 64;
    size_t count = (words + SQ_MAP_WORDS - 1) / SQ_MAP_WORDS;
    SQ_TRY(sq_pages_grow(pages, count, call));
    *map = (sq_page_map){
        .pages = calloc(count + 1, sizeof *map->pages),
        .links = calloc(count + 1, sizeof *map->links),
        .count = count,
        .words = (uint32_t)words,
    };
    if (!map->pages || !map->links)
        return SQ_FAIL_MEMORY(call);
    for (size_t i = 0; i < words; i++)
        pages->kept[i] |= pages->live[i];
    map->links[count].page = SQ_NO_PAGE;
    for (size_t i = count; i-- > 0;) {
        size_t first = i * SQ_MAP_WORDS;
        memcpy(map->pages[i].words, pages->live + first,
               words_in_map_page(words, first) * sizeof(uint64_t));
        map->pages[i].next = map->links[i + 1];
        map->links[i].page = take_into(pages, pages->kept);
        map->links[i].checksum = sq_crc32c(0, &map->pages[i], SQ_PAGE_SIZE);
    }
    return SQ_OK;
}

void sq_pages_commit(sq_pages *pages, const sq_page_map *map)
{
    for (size_t i = 0; i < pages->words; i++)
        pages->kept[i] = i < map->words ? map->pages[i / SQ_MAP_WORDS].words[i % SQ_MAP_WORDS] : 0;
    for (size_t i = 0; i < map->count; i++)
        set(pages->kept, map->links[i].page);
    for (size_t i = 0; i < pages->pinned_words; i++)
        pages->kept[i] |= pages->pinned[i];
    recount(pages);
}

void sq_page_map_free(sq_page_map *map)
{
    free(map->pages);
    free(map->links);
    *map = (sq_page_map){0};
}

sq_status sq_pages_pin(sq_pages *pages, sq_call *call)
{
    size_t words = pages->words;
    while (words > 0 && pages->kept[words - 1] == 0)
        words--;
    if (!widen(&pages->pinned, 0, words))
        return SQ_FAIL_MEMORY(call);
    memcpy(pages->pinned, pages->kept, words * sizeof *pages->kept);
    pages->pinned_words = words;
    return SQ_OK;
}

void sq_pages_unpin(sq_pages *pages)
{
    free(pages->pinned);
    pages->pinned = NULL;
    pages->pinned_words = 0;
}
