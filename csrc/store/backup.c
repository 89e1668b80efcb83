/* A backup is a copy of one checkpoint. Its pages and segments are pinned, so they can be copied
 * without the lock while the store goes on. The root is written last: a backup that was cut short
 * cannot be mistaken for a whole one. */
#include <stdlib.h>

#include "store/store.h"

enum {
    CHUNK = 1 << 20,
    CHUNKS_PER_STEP = 8,
};

typedef struct part {
    sq_name name;
    uint64_t size;
} part;

struct sq_backup {
    sq_store *store;
    sq_disk *target;
    sq_root root;
    part *parts;
    size_t count, next;
    uint64_t offset; /* in the next part */
    sq_file copy;    /* of the next part */
    bool pinned, complete;
    uint8_t chunk[CHUNK];
};

/* A new volume comes with lost+found. */
static void note_file(void *found, const char *name)
{
    if (name[0] != '.' && strcmp(name, SQ_LOCK_FILE) != 0 && strcmp(name, "lost+found") != 0)
        *(bool *)found = true;
}

static sq_status pin_checkpoint(sq_store *store, sq_backup *backup, sq_call *call)
{
    const sq_segments *segments = &store->state.log.segments;
    sq_pages *pages = &store->state.tree.nodes.pages;
    SQ_TRY(sq_checkpoint(&store->checkpoints, SQ_CHECKPOINT_BUSY, call));
    if (pages->pinned)
        return SQ_FAIL(call, SQ_INVALID, "another backup of the store is running");
    backup->parts = calloc(segments->count + 1, sizeof *backup->parts);
    if (!backup->parts)
        return SQ_FAIL_MEMORY(call);
    SQ_TRY(sq_pages_pin(pages, call));
    backup->pinned = true;
    backup->root = store->checkpoints.root;
    backup->root.closed = true;
    uint64_t end = store->checkpoints.pinned_before = backup->root.position;
    backup->parts[backup->count++] =
        (part){{SQ_INDEX_FILE}, pages->pinned_words * 64 * SQ_PAGE_SIZE};
    for (size_t i = 0; i < segments->count && segments->items[i].start < end; i++) {
        const sq_segment *segment = &segments->items[i];
        backup->parts[backup->count++] =
            (part){sq_segment_name(segment->start), sq_min(segment->size, end - segment->start)};
    }
    return SQ_OK;
}

static sq_status begin(sq_backup *backup, sq_call *call)
{
    bool occupied = false;
    SQ_TRY(sq_disk_list(backup->target, note_file, &occupied, call));
    if (occupied)
        return SQ_FAIL(call, SQ_INVALID, "a backup needs a new or empty directory");
    SQ_TRY(sq_enter(&backup->store->lock, call));
    return sq_leave(&backup->store->lock, pin_checkpoint(backup->store, backup, call), call);
}

sq_status sq_backup_begin(sq_store *store, sq_disk *target, sq_backup **begun, sq_call *call)
{
    sq_backup *backup = calloc(1, sizeof *backup);
    if (!backup) {
        target->release(target);
        return SQ_FAIL_MEMORY(call);
    }
    backup->store = store;
    backup->target = target;
    sq_status status = begin(backup, call);
    if (status == SQ_OK)
        *begun = backup;
    else
        sq_backup_end(backup, call);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it is left unfreed only in a forked child. */
    return status;
}

static sq_status copy_chunks(sq_backup *backup, const sq_file *source, uint64_t size, sq_call *call)
{
    for (unsigned i = 0; i < CHUNKS_PER_STEP && backup->offset < size; i++) {
        size_t length = sq_min(CHUNK, size - backup->offset);
        SQ_TRY(sq_file_read(source, backup->chunk, length, backup->offset, call));
        SQ_TRY(sq_file_write(&backup->copy, backup->chunk, length, backup->offset, call));
        backup->offset += length;
    }
    return SQ_OK;
}

static sq_status copy_some(sq_backup *backup, sq_call *call)
{
    const part *next = &backup->parts[backup->next];
    sq_file source;
    if (!sq_file_is_open(&backup->copy))
        SQ_TRY(sq_file_open(&backup->copy, backup->target, next->name.text, SQ_CREATE, call));
    SQ_TRY(sq_file_open(&source, backup->store->disk, next->name.text, SQ_DAMAGE, call));
    sq_status status = copy_chunks(backup, &source, next->size, call);
    sq_file_close(&source);
    if (status != SQ_OK || backup->offset < next->size)
        return status;
    SQ_TRY(sq_file_sync(&backup->copy, call));
    sq_file_close(&backup->copy);
    backup->offset = 0;
    backup->next++;
    return SQ_OK;
}

static sq_status complete(sq_backup *backup, sq_call *call)
{
    sq_root_file roots;
    SQ_TRY(sq_disk_sync(backup->target, call));
    sq_status status = sq_root_create(&roots, backup->target, &backup->root, call);
    sq_file_close(&roots.file);
    backup->complete = status == SQ_OK;
    return status;
}

sq_status sq_backup_step(sq_backup *backup, bool *done, sq_call *call)
{
    sq_store *store = backup->store;
    SQ_TRY(
        sq_enter(&store->lock, call)); /* which keeps a close from releasing the disk meanwhile */
    sq_drop_lock(&store->lock);
    sq_status status =
        backup->next < backup->count ? copy_some(backup, call) : complete(backup, call);
    sq_take_lock(&store->lock, call);
    *done = backup->complete;
    /* A failed sync of the copy is no failure of the store. */
    return sq_leave(&store->lock, status == SQ_FAILED ? SQ_IO : status, call);
}

static void remove_copies(const sq_backup *backup, sq_call *call)
{
    (void)sq_disk_unlink(backup->target, SQ_ROOT_FILE, call);
    (void)sq_disk_unlink(backup->target, SQ_NEW_ROOT_FILE, call);
    for (size_t i = backup->count; i-- > 0;)
        (void)sq_disk_unlink(backup->target, backup->parts[i].name.text, call);
}

void sq_backup_end(sq_backup *backup, sq_call *call)
{
    sq_store *store = backup->store;
    sq_call aside = sq_aside(call);
    if (backup->pinned && sq_is_inherited(&store->lock))
        return;
    if (backup->pinned && sq_enter(&store->lock, &aside) == SQ_OK) {
        sq_pages_unpin(&store->state.tree.nodes.pages);
        store->checkpoints.pinned_before = 0;
        (void)sq_leave(&store->lock, SQ_OK, &aside);
    }
    sq_file_close(&backup->copy);
    if (backup->pinned && !backup->complete)
        remove_copies(backup, &aside);
    backup->target->release(backup->target);
    free(backup->parts);
    free(backup);
}
