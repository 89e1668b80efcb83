/* The index file, and which of its pages may be written.
 *
 * A page is `live` while the tree in memory points to it, and `kept` while a root on disk, or a
 * write in flight, may need it. Only a page that is neither is handed out, so a checkpoint never
 * harms the one before it. */
#ifndef SQ_PAGES_H
#define SQ_PAGES_H

#include <pthread.h>

#include "base/format.h"
#include "index/scan.h"
#include "os/file.h"

typedef struct sq_pages {
    sq_file file;
    uint64_t *live, *kept;
    size_t words;      /* in each bitmap; the file has space allocated for all of their pages */
    size_t first_free; /* no earlier word has a free page */
    uint64_t live_count, free_count;
    uint64_t reads, writes;
    unsigned resizing; /* calls that have paused to change the file's size, so it must not be cut */
    size_t most_words; /* that the file may have until those go on, or 0 */
    pthread_mutex_t cut; /* held while it is being cut, which an allocation must come after */
    sq_scan scan;
    uint64_t *pinned; /* stay kept through later checkpoints; or NULL */
    size_t pinned_words;
} sq_pages;

/* The live bitmap at a checkpoint, laid out as the chain of pages that stores it. */
typedef struct sq_page_map {
    sq_map_page *pages;
    sq_page_link *links; /* to each of those, and then to none */
    size_t count;
    uint32_t words;
} sq_page_map;

static inline uint64_t sq_pages_total(const sq_pages *pages)
{
    return (uint64_t)pages->words * 64;
}

/* Counting what is still being allocated or cut off. */
static inline uint64_t sq_pages_file_size(const sq_pages *pages)
{
    return sq_max(pages->words, pages->most_words) * 64 * SQ_PAGE_SIZE;
}

/* How many pages a checkpoint needs for its map. */
static inline uint64_t sq_pages_for_map(const sq_pages *pages)
{
    return pages->words / SQ_MAP_WORDS + 1;
}

/* Close it even after an error. */
sq_status sq_pages_open(sq_pages *pages, sq_disk *disk, const sq_root *root, sq_call *call);
void sq_pages_close(sq_pages *pages);

/* Allocates file space until `wanted` pages are free. */
SQ_RARE sq_status sq_pages_grow(sq_pages *pages, uint64_t wanted, sq_call *call);

/* The same in a pause, if the call can make one. It is then SQ_WOULD_BLOCK, for the caller to look
 * at the store again. */
SQ_RARE sq_status sq_pages_grow_in_pause(sq_pages *pages, uint64_t wanted, sq_call *call);

/* The bytes by which that would lengthen the file. */
uint64_t sq_pages_growth(const sq_pages *pages, uint64_t wanted);

/* Cuts free pages from the end of the file, as long as `wanted` stay free. It may pause. */
sq_status sq_pages_shrink(sq_pages *pages, uint64_t wanted, sq_call *call);

/* One more than the highest live page. */
uint64_t sq_pages_live_end(const sq_pages *pages);

/* Takes the lowest free page, which lets the file's end empty. There must be one. */
uint32_t sq_pages_take(sq_pages *pages);
void sq_pages_release(sq_pages *pages, uint32_t page);
void sq_pages_keep(sq_pages *pages, uint32_t page);
bool sq_pages_is_kept(const sq_pages *pages, uint32_t page);

sq_status sq_pages_read(sq_pages *pages, sq_page_link link, void *data, sq_call *call);

/* A hint that they will be read soon. They need not exist. Needs no lock. */
void sq_pages_expect(const sq_pages *pages, sq_page_range range, sq_call *call);

/* Writes `count` consecutive images, each to its link's page. Needs no lock. */
sq_status sq_pages_write(const sq_pages *pages, const void *images, const sq_page_link *links,
                         size_t count, sq_call *call);

/* A checkpoint takes a snapshot, writes the map and a root, and then commits. */
sq_status sq_pages_snapshot(sq_pages *pages, sq_page_map *map, sq_call *call);
void sq_pages_commit(sq_pages *pages, const sq_page_map *map);
void sq_page_map_free(sq_page_map *map);

/* Keeps the latest checkpoint's pages, and those of any that is under way, until the first commit
 * after unpin. */
sq_status sq_pages_pin(sq_pages *pages, sq_call *call);
void sq_pages_unpin(sq_pages *pages);

#endif
