#include "index/root.h"

#include <string.h>

#include "base/crc32c.h"

typedef union root_copy {
    sq_root root;
    uint8_t bytes[SQ_ROOT_SPACING];
} root_copy;

static uint32_t check_of(root_copy *copy)
{
    uint32_t stored = copy->root.check;
    copy->root.check = 0;
    uint32_t check = sq_crc32c(0, copy, sizeof *copy);
    copy->root.check = stored;
    return check;
}

static sq_status write_copy(sq_root_file *roots, unsigned which, const sq_root *root, sq_call *call)
{
    root_copy copy;
    memset(&copy, 0, sizeof copy);
    copy.root = *root;
    copy.root.magic = SQ_MAGIC;
    copy.root.serial = ++roots->serial;
    copy.root.check = check_of(&copy);
    return sq_file_write(&roots->file, &copy, sizeof copy, which * sizeof copy, call);
}

static sq_status sync_copy(sq_root_file *roots, sq_call *call)
{
    SQ_TRY(sq_file_sync(&roots->file, call));
    roots->next_copy ^= 1;
    return SQ_OK;
}

sq_status sq_root_write_early(sq_root_file *roots, const sq_root *root, sq_call *call)
{
    SQ_TRY(write_copy(roots, roots->next_copy, root, call));
    SQ_TRY(sync_copy(roots, call));
    return write_copy(roots, roots->next_copy, root, call);
}

sq_status sq_root_write(sq_root_file *roots, const sq_root *root, sq_call *call)
{
    SQ_TRY(sq_root_write_early(roots, root, call));
    return sync_copy(roots, call);
}

sq_root sq_root_empty(uint64_t store_id)
{
    return (sq_root){
        .version = SQ_FORMAT_VERSION,
        .next_outbox_entry = 1,
        .store_id = store_id,
        .next_id = 1,
        .next_object = 1,
        .tree.link.page = SQ_NO_PAGE,
        .map.page = SQ_NO_PAGE,
        .closed = true,
    };
}

sq_status sq_root_create(sq_root_file *roots, sq_disk *disk, const sq_root *root, sq_call *call)
{
    *roots = (sq_root_file){0};
    SQ_TRY(sq_file_open(&roots->file, disk, SQ_NEW_ROOT_FILE, SQ_CREATE, call));
    SQ_TRY(write_copy(roots, 0, root, call));
    SQ_TRY(write_copy(roots, 1, root, call));
    SQ_TRY(sq_file_sync(&roots->file, call));
    SQ_TRY(sq_disk_rename(disk, SQ_NEW_ROOT_FILE, SQ_ROOT_FILE, call));
    roots->file.name = (sq_name){SQ_ROOT_FILE};
    return sq_disk_sync(disk, call);
}

static bool is_intact(root_copy *copy)
{
    return copy->root.magic == SQ_MAGIC && copy->root.check == check_of(copy);
}

static bool is_plausible(const sq_root *root)
{
    return root->version > 0 && root->skew >= -SQ_MAX_TIME && root->skew <= SQ_MAX_TIME &&
           root->next_outbox_entry < SQ_MAX_ID && root->position < SQ_MAX_POSITION &&
           root->next_id > 0 && root->next_id < SQ_MAX_ID && root->next_object < SQ_MAX_OBJECT &&
           root->wide_generations <= SQ_MAX_WIDE - SQ_FIRST_WIDE &&
           root->tree_level <= SQ_MAX_LEVEL && root->epoch < UINT32_MAX;
}

sq_status sq_root_open(sq_root_file *roots, sq_disk *disk, sq_root *root, sq_call *call)
{
    root_copy copies[2];
    *roots = (sq_root_file){0};
    SQ_TRY(sq_file_open(&roots->file, disk, SQ_ROOT_FILE, SQ_SKIP, call));
    if (!sq_file_is_open(&roots->file))
        return SQ_OK;
    SQ_TRY(sq_file_read(&roots->file, copies, sizeof copies, 0, call));
    bool intact[2] = {is_intact(&copies[0]), is_intact(&copies[1])};
    for (unsigned i = 0; i < 2; i++)
        if (intact[i] && copies[i].root.version > SQ_FORMAT_VERSION)
            return SQ_FAIL(
                call, SQ_NEWER_FORMAT,
                "the store has format version %u, and this spillq reads up to version %d",
                copies[i].root.version, SQ_FORMAT_VERSION);

    bool both = intact[0] && intact[1];
    unsigned newest = both ? copies[1].root.serial > copies[0].root.serial : intact[1];
    *root = copies[newest].root;
    if (!intact[newest] || !is_plausible(root))
        return SQ_FAIL_DAMAGE(call, SQ_ROOT_FILE, 0, "neither copy of the root is valid");
    roots->serial = root->serial;
    /* Of two intact copies, the newer may be only in the cache. A lone one is durable. */
    roots->next_copy = both ? newest : !newest;
    bool agree = both && copies[0].root.checkpoint == copies[1].root.checkpoint &&
                 copies[0].root.next_id == copies[1].root.next_id;
    /* A reopening gives out ids once one copy is durable, and that one may be what was lost. */
    if (root->closed && !agree)
        root->next_id += SQ_ID_BLOCK;
    /* Then the older is durable, and no page or segment is freed before the next write. */
    roots->was_closed = agree && root->closed && root->version == SQ_FORMAT_VERSION;
    if (roots->was_closed)
        return SQ_OK;
    /* Nothing may depend on a store whose root could still lose its name. */
    SQ_TRY(sq_disk_sync(disk, call));
    if (!agree)
        return sq_root_write(roots, root, call);
    /* Even so, a failed sync may have left the newer one's place on disk holding an old root, whose
     * pages are about to be reused. */
    SQ_TRY(write_copy(roots, roots->next_copy, root, call));
    return sync_copy(roots, call);
}
