#include "contents.h"

#include <stdlib.h>
#include <string.h>

#include "base/call.h"
#include "heap.h"

enum {
    SECTORS = SIM_BLOCK / SIM_SECTOR,
    ALL_SECTORS = 0xff,
};

struct sim_block {
    size_t references;
    uint8_t bytes[SIM_BLOCK];
};

/* ---- Blocks ---- */

static const uint8_t *bytes_of(const sim_block *block)
{
    static const uint8_t zeros[SIM_BLOCK];
    return block ? block->bytes : zeros;
}

static sim_block *retain(sim_block *block)
{
    if (block)
        block->references++;
    return block;
}

static void assign(sim_block **place, sim_block *block)
{
    sim_block *old = *place;
    *place = retain(block);
    if (old && --old->references == 0)
        free(old);
}

static uint8_t *writable(sim_block **place)
{
    if (!*place || (*place)->references > 1) {
        sim_block *copy = sim_reallocate(NULL, sizeof *copy);
        copy->references = 0;
        memcpy(copy->bytes, bytes_of(*place), SIM_BLOCK);
        assign(place, copy);
    }
    return (*place)->bytes;
}

static void copy_sectors(sim_block **to, sim_block *from, unsigned sectors)
{
    if (sectors == ALL_SECTORS)
        assign(to, from);
    for (size_t i = 0; *to != from && i < SECTORS; i++)
        if (sectors >> i & 1)
            memcpy(writable(to) + i * SIM_SECTOR, bytes_of(from) + i * SIM_SECTOR, SIM_SECTOR);
}

/* ---- The cache ---- */

sim_contents sim_contents_copy(const sim_contents *contents)
{
    sim_contents copy = *contents;
    copy.pages = copy.count > 0 ? sim_reallocate(NULL, copy.count * sizeof *copy.pages) : NULL;
    for (size_t i = 0; i < copy.count; i++) {
        const sim_page *page = &contents->pages[i];
        copy.pages[i] = (sim_page){retain(page->cached), retain(page->saved), retain(page->earlier),
                                   page->stranded};
    }
    return copy;
}

void sim_contents_free(sim_contents *contents)
{
    for (size_t i = 0; i < contents->count; i++) {
        assign(&contents->pages[i].cached, NULL);
        assign(&contents->pages[i].saved, NULL);
        assign(&contents->pages[i].earlier, NULL);
    }
    free(contents->pages);
    *contents = (sim_contents){0};
}

static size_t part_in_block(size_t size, uint64_t offset)
{
    return sq_min(size, SIM_BLOCK - offset % SIM_BLOCK);
}

static const uint8_t *cached_at(const sim_contents *contents, uint64_t offset)
{
    return bytes_of(contents->pages[offset / SIM_BLOCK].cached) + offset % SIM_BLOCK;
}

void sim_contents_read(const sim_contents *contents, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = part_in_block(size - done, offset + done);
        memcpy((uint8_t *)data + done, cached_at(contents, offset + done), part);
    }
}

bool sim_contents_equal(const sim_contents *contents, const void *data, size_t size,
                        uint64_t offset)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = part_in_block(size - done, offset + done);
        if (memcmp((const uint8_t *)data + done, cached_at(contents, offset + done), part) != 0)
            return false;
    }
    return true;
}

void sim_contents_write(sim_contents *contents, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0, part; done < size; done += part) {
        sim_page *page = &contents->pages[(offset + done) / SIM_BLOCK];
        size_t at = (offset + done) % SIM_BLOCK;
        part = part_in_block(size - done, at);
        memcpy(writable(&page->cached) + at, (const uint8_t *)data + done, part);
        for (size_t sector = at / SIM_SECTOR; sector * SIM_SECTOR < at + part; sector++)
            page->stranded &= (uint8_t)~(1U << sector);
    }
}

/* The cache holds zeros past the end of the file. */
static void clear_from(sim_contents *contents, uint64_t offset)
{
    size_t index = offset / SIM_BLOCK, at = offset % SIM_BLOCK;
    if (at > 0 && contents->pages[index++].cached)
        memset(writable(&contents->pages[index - 1].cached) + at, 0, SIM_BLOCK - at);
    for (; index < contents->count; index++) {
        assign(&contents->pages[index].cached, NULL);
        contents->pages[index].stranded = 0;
    }
}

void sim_contents_resize(sim_contents *contents, uint64_t size)
{
    size_t count = (size + SIM_BLOCK - 1) / SIM_BLOCK;
    if (count > contents->count) {
        contents->pages = sim_reallocate(contents->pages, count * sizeof(sim_page));
        memset(contents->pages + contents->count, 0, (count - contents->count) * sizeof(sim_page));
        contents->count = count;
    }
    if (size < contents->size)
        clear_from(contents, size);
    contents->size = size;
}

bool sim_contents_evict(sim_contents *contents)
{
    bool any = false;
    for (size_t i = 0; i < contents->count; i++) {
        sim_page *page = &contents->pages[i];
        any |= page->stranded != 0;
        copy_sectors(&page->cached, page->saved, page->stranded);
        page->stranded = 0;
    }
    clear_from(contents, contents->size);
    return any;
}

/* ---- The medium ---- */

void sim_contents_write_back(sim_contents *contents, size_t size, uint64_t offset)
{
    for (size_t i = offset / SIM_BLOCK; i < contents->count && i * SIM_BLOCK < offset + size; i++)
        assign(&contents->pages[i].earlier, contents->pages[i].cached);
    contents->earlier_size = contents->size;
}

void sim_contents_sync(sim_contents *contents)
{
    for (size_t i = 0; i < contents->count; i++) {
        sim_page *page = &contents->pages[i];
        if (page->cached == page->saved && page->earlier == page->saved)
            continue;
        copy_sectors(&page->saved, page->cached, ALL_SECTORS ^ page->stranded);
        assign(&page->earlier, page->saved);
    }
    contents->saved_size = contents->earlier_size = contents->size;
}

typedef enum fate {
    FATE_OLD,
    FATE_EARLIER,
    FATE_ZEROS,
    FATE_GARBAGE,
    FATE_NEW,
} fate;

/* Powersafe overwrite: only the bytes that a write changed can come to harm. */
static void spoil_sector(sim_page *page, size_t at, bool garbage, uint64_t *random)
{
    uint8_t *saved = writable(&page->saved) + at;
    const uint8_t *cached = bytes_of(page->cached) + at, *earlier = bytes_of(page->earlier) + at;
    uint64_t noise = garbage ? sim_random(random) : 0;
    for (size_t i = 0; i < SIM_SECTOR; i++)
        if (cached[i] != saved[i] || earlier[i] != saved[i])
            saved[i] = (uint8_t)(noise * (i + 1) >> 29);
}

static bool differ(const sim_block *a, const sim_block *b, size_t at)
{
    return a != b && memcmp(bytes_of(a) + at, bytes_of(b) + at, SIM_SECTOR) != 0;
}

/* Saves the unsynced sectors of a page, but loses one in `loss_odds`. */
static void tear(sim_page *page, unsigned loss_odds, uint64_t *random)
{
    for (size_t i = 0, at = 0; i < SECTORS; i++, at += SIM_SECTOR) {
        if (page->stranded >> i & 1 ||
            !(differ(page->cached, page->saved, at) || differ(page->earlier, page->saved, at)))
            continue;
        fate how = sim_one_in(random, loss_odds) ? (fate)sim_below(random, FATE_NEW) : FATE_NEW;
        if (how == FATE_NEW || how == FATE_EARLIER)
            copy_sectors(&page->saved, how == FATE_NEW ? page->cached : page->earlier, 1U << i);
        else if (how != FATE_OLD)
            spoil_sector(page, at, how == FATE_GARBAGE, random);
    }
}

/* Even odds would seldom leave a file nearly whole, or wholly as it once was. */
static void tear_all(sim_contents *contents, uint64_t *random)
{
    static const unsigned loss_odds[] = {1, 2, 4, 16};
    uint64_t style = sim_below(random, 7);
    for (size_t i = 0; i < contents->count; i++) {
        sim_page *page = &contents->pages[i];
        if (page->cached == page->saved && page->earlier == page->saved)
            continue;
        if (style < 4)
            tear(page, loss_odds[style], random);
        else if (style < 6)
            copy_sectors(&page->saved, style == 4 ? page->cached : page->earlier,
                         ALL_SECTORS ^ page->stranded);
        assign(&page->earlier, page->saved);
    }
}

void sim_contents_fail_sync(sim_contents *contents, uint64_t *random)
{
    tear_all(contents, random);
    for (size_t i = 0; i < contents->count; i++) {
        sim_page *page = &contents->pages[i];
        for (size_t sector = 0; sector < SECTORS; sector++)
            if (differ(page->cached, page->saved, sector * SIM_SECTOR))
                page->stranded |= (uint8_t)(1U << sector);
    }
}

void sim_contents_cut_power(sim_contents *contents, uint64_t *random)
{
    const uint64_t sizes[] = {contents->saved_size, contents->earlier_size, contents->size,
                              contents->size};
    tear_all(contents, random);
    for (size_t i = 0; i < contents->count; i++) {
        assign(&contents->pages[i].cached, contents->pages[i].saved);
        contents->pages[i].stranded = 0;
    }
    contents->size = sizes[sim_below(random, 4)];
    clear_from(contents, contents->size);
    sim_contents_sync(contents);
}
