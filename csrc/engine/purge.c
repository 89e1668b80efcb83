/* Purging, at a cost that follows the ready messages or the others, whichever are fewer. */
#include "engine/journal.h"
#include "engine/news.h"
#include "engine/space.h"

enum {
    LONG_PURGE = 8192, /* entries to visit */
    FITS_IN_RESERVE = 256,
};

typedef struct purge {
    sq_queue *queue;
    uint64_t *removed;
    uint64_t end_id; /* later messages stay */
    bool more;
} purge;

static uint64_t count_kept(const sq_queue *queue)
{
    return queue->counts.unacked + queue->counts.delayed + queue->counts.dying;
}

static void count_removed(const purge *p, uint64_t count)
{
    *p->removed += count;
    p->queue->runtime.purged += count;
}

/* The entries that stay move to a new generation, and the old one is dropped with all the rest. */
static sq_status change_generation(sq_store *store, const purge *p, sq_call *call)
{
    sq_state *state = &store->state;
    sq_queue *queue = p->queue;
    uint64_t ready = queue->counts.ready;
    sq_selection held = sq_select_begin(
        store, queue, (sq_record){.type = SQ_RECORD_PURGE, .generation = state->next_object});
    sq_query query =
        sq_query_generation(queue->generation, SQ_MARK_UNACKED | SQ_MARK_DELAYED | SQ_MARK_DYING);
    while (held.count < count_kept(queue)) {
        sq_item *entry;
        SQ_TRY(sq_entry_next(state, queue, &queue->cursor, &query, &entry, call));
        if (!entry)
            break;
        sq_select(&held, entry);
        sq_entry_claim(state, &queue->cursor, entry);
    }
    sq_end_runs(&held.runs);
    sq_change change = {.new_items = (uint32_t)sq_min(held.count + 1, UINT32_MAX),
                        .places = 2,
                        .durable = queue->durable};
    SQ_TRY(sq_journal_write(store, &change, call));
    count_removed(p, ready);
    return SQ_OK;
}

/* Removes the others where they are: all at once, or else as many as there is room for. */
static sq_status remove_in_place(sq_store *store, purge *p, bool all, sq_call *call)
{
    sq_queue *queue = p->queue;
    uint64_t ready = queue->counts.ready;
    sq_selection others = sq_select_begin(store, queue, sq_removal_record(SQ_REMOVED_BY_CANCEL));
    sq_query query = sq_query_generation(queue->generation, SQ_MARK_READY | SQ_MARK_DAMAGED);
    SQ_TRY(sq_check_queue(queue, call));
    do {
        sq_item *entry;
        SQ_TRY(sq_entry_next(&store->state, queue, &queue->cursor, &query, &entry, call));
        p->more = entry != NULL;
        if (entry && entry->key.minor < p->end_id)
            SQ_TRY(sq_select_to_remove(store, &others, &queue->cursor, entry, call));
    } while (p->more && (all || others.count == 0 ||
                         (others.count < FITS_IN_RESERVE && sq_has_room_to_claim(store, call))));
    SQ_TRY(sq_select_write(store, &others, call));
    count_removed(p, ready - queue->counts.ready);
    return SQ_OK;
}

static sq_status remove_some(sq_store *store, void *arguments, sq_call *call)
{
    return remove_in_place(store, arguments, false, call);
}

/* The last resort on a full disk, where a crash may leave the purge half done. */
static sq_status remove_in_steps(sq_store *store, purge *p, sq_call *call)
{
    do {
        sq_status status = remove_some(store, p, call);
        SQ_TRY(status == SQ_DISK_FULL ? sq_retry_with_room(store, remove_some, p, call) : status);
        SQ_TRY(sq_pause(store, call));
    } while (p->more);
    return SQ_OK;
}

static sq_status purge_action(sq_store *store, void *arguments, sq_call *call)
{
    purge *p = arguments;
    const sq_queue_counts *counts = &p->queue->counts;
    uint64_t unwanted = counts->ready + counts->damaged,
             work = sq_min(unwanted, count_kept(p->queue));
    SQ_TRY(sq_check_queue(p->queue, call));
    if (unwanted == 0)
        return SQ_OK;
    if (work > LONG_PURGE)
        sq_blocking(call);
    p->end_id = store->state.next_id;
    sq_status status = unwanted < count_kept(p->queue) ? remove_in_place(store, p, true, call)
                                                       : change_generation(store, p, call);
    if (status == SQ_DISK_FULL && store->reclaimed && work > FITS_IN_RESERVE)
        status = remove_in_steps(store, p, call);
    sq_tell_watches(store, &p->queue->runtime.watches);
    return status;
}

sq_status sq_queue_purge(sq_queue *queue, uint64_t *removed, sq_call *call)
{
    *removed = 0;
    return sq_run_action(queue->runtime.store, purge_action,
                         &(purge){.queue = queue, .removed = removed}, call);
}
