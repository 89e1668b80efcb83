/* A backup is a copy of one checkpoint. Its pages and segments are pinned, so they can be copied
 * without the lock while the store goes on. The root is written last: a backup that was cut short
 * cannot be mistaken for a whole one. */
#include "store/backup.h"

#include <stdlib.h>

#include "spillq_shared.h"
#include "store/store.h"

enum {
    CHUNK = 1 << 20,
    CHUNKS_PER_STEP = 8,
};

typedef sq_copy_part part;

struct sq_backup {
    sq_store *store; /* or NULL, if another process has it */
    sq_backup_source source;
    sq_disk *target;
    sq_root root;
    part *parts;
    size_t count, next;
    uint64_t offset;        /* in the next part */
    sq_file copy;           /* of the next part */
    uint64_t copied, total; /* bytes */
    bool pinned, complete;
    uint8_t chunk[CHUNK];
};

/* A new volume comes with lost+found. */
static void note_file(void *found, const char *name)
{
    if (name[0] != '.' && strcmp(name, SQ_LOCK_FILE) != 0 &&
        strcmp(name, SQ_SHARED_DIRECTORY) != 0 && strcmp(name, "lost+found") != 0)
        *(bool *)found = true;
}

/* ---- The plan, which is the root and then the parts ---- */

static void plan_segment(sq_buffer *plan, uint64_t start, uint64_t size)
{
    part next = {.size = size};
    memcpy(next.name, sq_segment_name(start).text, sizeof next.name);
    SQ_PUT_VALUE(plan, &next);
}

static sq_status plan_retiring(sq_store *store, sq_buffer *plan, sq_call *call)
{
    const sq_starts *retiring = &store->checkpoints.retiring;
    for (size_t i = 0; store->checkpoints.root_needs_retiring && i < retiring->count; i++) {
        sq_file file;
        uint64_t size;
        SQ_TRY(sq_file_open(&file, store->disk, sq_segment_name(retiring->items[i]).text, SQ_DAMAGE,
                            call));
        sq_status status = sq_file_size(&file, &size, call);
        sq_file_close(&file);
        SQ_TRY(status);
        plan_segment(plan, retiring->items[i], size);
    }
    return SQ_OK;
}

static sq_status pin_latest(sq_store *store, sq_buffer *plan, sq_call *call)
{
    const sq_segments *segments = &store->state.log.segments;
    sq_pages *pages = &store->state.tree.nodes.pages;
    size_t most_parts = segments->count + store->checkpoints.retiring.count + 1;
    if (pages->pinned)
        return SQ_FAIL(call, SQ_INVALID, "another backup of the store is running");
    if (!sq_buffer_reserve(plan, sizeof(sq_root) + most_parts * sizeof(part)))
        return SQ_FAIL_MEMORY(call);
    SQ_TRY(sq_pages_pin(pages, call));
    sq_root root = store->checkpoints.root;
    root.closed = true;
    root.disk_id = 0;
    uint64_t end = store->checkpoints.pinned_before = root.position;
    part index = {SQ_INDEX_FILE, pages->pinned_words * 64 * SQ_PAGE_SIZE};
    SQ_PUT_VALUE(plan, &root);
    SQ_PUT_VALUE(plan, &index);
    for (size_t i = 0; i < segments->count && segments->items[i].start < end; i++) {
        const sq_segment *segment = &segments->items[i];
        plan_segment(plan, segment->start, sq_min(segment->size, end - segment->start));
    }
    return SQ_OK;
}

sq_status sq_store_pin(sq_store *store, sq_buffer *plan, sq_call *call)
{
    SQ_TRY(sq_enter(&store->lock, call));
    sq_status status = sq_checkpoint(&store->checkpoints, SQ_CHECKPOINT_BUSY, call);
    return sq_leave(&store->lock, status == SQ_OK ? pin_latest(store, plan, call) : status, call);
}

sq_status sq_store_pin_latest(sq_store *store, sq_buffer *plan, sq_call *call)
{
    SQ_TRY(sq_enter(&store->lock, call));
    sq_status status = pin_latest(store, plan, call);
    if (status == SQ_OK)
        status = plan_retiring(store, plan, call);
    return sq_leave(&store->lock, status, call);
}

void sq_store_unpin(sq_store *store, sq_call *call)
{
    sq_call aside = sq_aside(call);
    if (sq_enter(&store->lock, &aside) != SQ_OK)
        return;
    sq_pages_unpin(&store->state.tree.nodes.pages);
    store->checkpoints.pinned_before = 0;
    (void)sq_leave(&store->lock, SQ_OK, &aside);
}

static sq_status read_plan(sq_backup *backup, sq_bytes plan, sq_call *call)
{
    sq_parser parser = sq_parse(plan.data, plan.size);
    SQ_GET_VALUE(&parser, &backup->root);
    size_t count = (size_t)(parser.end - parser.at) / sizeof(part);
    backup->parts = calloc(count + 1, sizeof(part));
    if (!backup->parts)
        return SQ_FAIL_MEMORY(call);
    for (; backup->count < count; backup->count++) {
        SQ_GET_VALUE(&parser, &backup->parts[backup->count]);
        backup->total += backup->parts[backup->count].size;
    }
    return SQ_OK;
}

/* ---- Copying ---- */

static sq_status check_target(sq_disk *target, sq_call *call)
{
    bool occupied = false;
    SQ_TRY(sq_disk_list(target, note_file, &occupied, call));
    return occupied ? SQ_FAIL(call, SQ_INVALID, "a backup needs a new or empty directory") : SQ_OK;
}

static sq_status begin(sq_backup_source source, sq_store *store, sq_bytes plan, sq_disk *target,
                       sq_backup **begun, sq_call *call)
{
    sq_backup *backup = calloc(1, sizeof *backup);
    if (!backup)
        return SQ_FAIL_MEMORY(call);
    sq_status status = read_plan(backup, plan, call);
    if (status != SQ_OK) {
        free(backup);
        return status;
    }
    backup->store = store;
    backup->source = source;
    backup->target = target;
    backup->pinned = true;
    *begun = backup;
    return SQ_OK;
}

sq_status sq_backup_begin(sq_store *store, sq_disk *target, sq_backup **begun, sq_call *call)
{
    sq_buffer plan = {0};
    sq_status status = check_target(target, call);
    if (status == SQ_OK)
        status = sq_store_pin(store, &plan, call);
    if (status == SQ_OK)
        status = begin((sq_backup_source){.disk = store->disk}, store,
                       (sq_bytes){plan.data, plan.size}, target, begun, call);
    if (status != SQ_OK && plan.size > 0)
        sq_store_unpin(store, call);
    if (status != SQ_OK)
        target->release(target);
    sq_buffer_free(&plan);
    return status;
}

sq_status sq_backup_begin_from(sq_backup_source source, sq_bytes plan, sq_disk *target,
                               sq_backup **begun, sq_call *call)
{
    sq_status status = check_target(target, call);
    if (status == SQ_OK)
        status = begin(source, NULL, plan, target, begun, call);
    if (status != SQ_OK) {
        sq_call aside = sq_aside(call);
        (void)source.unpin(source.context, &aside);
        source.disk->release(source.disk);
        target->release(target);
    }
    return status;
}

static sq_status copy_chunks(sq_backup *backup, const sq_file *source, uint64_t size, sq_call *call)
{
    for (unsigned i = 0; i < CHUNKS_PER_STEP && backup->offset < size; i++) {
        size_t length = sq_min(CHUNK, size - backup->offset);
        SQ_TRY(sq_file_read(source, backup->chunk, length, backup->offset, call));
        SQ_TRY(sq_file_write(&backup->copy, backup->chunk, length, backup->offset, call));
        backup->offset += length;
        backup->copied += length;
    }
    return SQ_OK;
}

static sq_status copy_some(sq_backup *backup, sq_call *call)
{
    const part *next = &backup->parts[backup->next];
    sq_file source;
    if (!sq_file_is_open(&backup->copy))
        SQ_TRY(sq_file_open(&backup->copy, backup->target, next->name, SQ_CREATE, call));
    SQ_TRY(sq_file_open(&source, backup->source.disk, next->name, SQ_DAMAGE, call));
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

/* If the owner has changed meanwhile, that is the cause of any error. */
static sq_status step_without_store(sq_backup *backup, sq_call *call)
{
    bool has_all = backup->next == backup->count;
    sq_status status = has_all ? SQ_OK : copy_some(backup, call);
    if (has_all || status != SQ_OK) {
        sq_call aside = sq_aside(call);
        backup->pinned = false;
        sq_status unpinned = backup->source.unpin(backup->source.context, &aside);
        if (unpinned != SQ_OK)
            return SQ_FAIL(call, unpinned, "%s", aside.message);
    }
    return has_all && !backup->complete ? complete(backup, call) : status;
}

const char *sq_backup_leave_out(sq_backup *backup)
{
    return backup->next + 1 < backup->count ? backup->parts[backup->next++].name : NULL;
}

sq_status sq_backup_complete_pinned(sq_backup *backup, sq_call *call)
{
    if (backup->store)
        return SQ_FAIL(call, SQ_INVALID, "only another process than the owner can have a view");
    sq_blocking(call);
    while (backup->next < backup->count)
        SQ_TRY(copy_some(backup, call));
    return complete(backup, call);
}

void sq_backup_progress(const sq_backup *backup, uint64_t *copied, uint64_t *total)
{
    *copied = backup->copied;
    *total = backup->total;
}

sq_status sq_backup_step(sq_backup *backup, bool *done, sq_call *call)
{
    sq_store *store = backup->store;
    if (!store) {
        sq_status status = step_without_store(backup, call);
        *done = backup->complete;
        return status == SQ_FAILED ? SQ_IO : status;
    }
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
        (void)sq_disk_unlink(backup->target, backup->parts[i].name, call);
}

void sq_backup_end(sq_backup *backup, sq_call *call)
{
    sq_store *store = backup->store;
    sq_call aside = sq_aside(call);
    if (store && sq_is_inherited(&store->lock))
        return;
    if (store)
        sq_store_unpin(store, &aside);
    else if (backup->pinned)
        (void)backup->source.unpin(backup->source.context, &aside);
    sq_file_close(&backup->copy);
    if (!backup->complete)
        remove_copies(backup, &aside);
    if (!store)
        backup->source.disk->release(backup->source.disk);
    backup->target->release(backup->target);
    free(backup->parts);
    free(backup);
}
