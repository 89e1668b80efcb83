/* Purging, at a cost that follows the ready messages or the others, whichever are fewer. */
#include "queue/notifications.h"
#include "queue/perform.h"
#include "wal/selection.h"

enum {
    FITS_IN_RESERVE = 256,
};

/* The rest of the wide generations are kept for new queues. */
#define LAST_TO_PURGE (SQ_FIRST_WIDE + INT32_MAX / 2)

typedef struct purge {
    sq_queue *queue;
    uint64_t *removed;
    uint8_t marks;   /* of those that go */
    uint64_t end_id; /* later messages stay */
    bool more;
} purge;

static uint64_t count_kept(const sq_queue *queue)
{
    return queue->state.counts.unacked + queue->state.counts.delayed + queue->state.counts.dying;
}

static void count_removed(const purge *p, uint64_t count)
{
    *p->removed += count;
    p->queue->purged += count;
}

/* The entries that stay move to a new generation, and the old one is dropped with all the rest. */
static sq_status change_generation(sq_engine *engine, const purge *p, sq_call *call)
{
    sq_state *state = engine->state;
    sq_queue *queue = p->queue;
    uint64_t ready = queue->state.counts.ready;
    sq_change change = {.need.places = 2, .durable = queue->state.durable};
    sq_record record = {.type = SQ_RECORD_PURGE,
                        .generation =
                            sq_change_gives_generation(engine->journal, &queue->state, &change)};
    sq_selection kept = sq_select_begin(engine->journal, &queue->state, record);
    sq_query query = sq_query_generation(queue->state.generation,
                                         SQ_MARK_UNACKED | SQ_MARK_DELAYED | SQ_MARK_DYING);
    while (kept.count < count_kept(queue)) {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, queue, &query, &entry, call));
        if (!entry)
            break;
        sq_select(&kept, entry);
        sq_entry_claim(state, &queue->state.cursor, entry);
    }
    sq_end_runs(&kept.runs);
    change.need.new_items = kept.count + 1;
    change.has_notes = sq_note_answer(state, ready, call);
    SQ_TRY(sq_journal_write(engine->journal, &change, call));
    count_removed(p, ready);
    return SQ_OK;
}

/* Removes the others where they are: all at once, or else as many as there is room for. */
static sq_status remove_in_place(sq_engine *engine, purge *p, bool all, sq_call *call)
{
    sq_queue *queue = p->queue;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    const sq_queue_counts *counts = &queue->state.counts;
    uint64_t before = counts->ready + counts->delayed;
    sq_selection others =
        sq_select_begin(engine->journal, &queue->state, sq_removal_record(SQ_REMOVED_BY_CANCEL));
    sq_query query = sq_query_generation(queue->state.generation, p->marks);
    do {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, queue, &query, &entry, call));
        p->more = entry != NULL;
        if (entry && entry->key.minor < p->end_id)
            SQ_TRY(
                sq_select_to_remove(engine->journal, &others, &queue->state.cursor, entry, call));
    } while (p->more && (all || others.count == 0 ||
                         (others.count < FITS_IN_RESERVE &&
                          sq_has_room_to_claim(engine->journal->space, call))));
    uint64_t damaged = p->marks & SQ_MARK_DAMAGED ? counts->damaged : 0;
    others.has_notes = all && sq_note_answer(engine->state, others.count - damaged, call);
    SQ_TRY(sq_select_write(engine->journal, &others, call));
    count_removed(p, before - counts->ready - counts->delayed);
    return SQ_OK;
}

static sq_status remove_some(sq_engine *engine, void *arguments, sq_call *call)
{
    return remove_in_place(engine, arguments, false, call);
}

/* The last resort on a full disk, where a crash may leave the purge half done. */
static sq_status remove_in_steps(sq_engine *engine, purge *p, sq_call *call)
{
    do {
        SQ_TRY(sq_attempt(engine, remove_some, p, call));
        SQ_TRY(sq_between_steps(engine, NULL, call));
    } while (p->more);
    return SQ_OK;
}

static sq_status purge_action(sq_engine *engine, void *arguments, sq_call *call)
{
    purge *p = arguments;
    SQ_TRY(sq_hold_queue(engine, p->queue, call));
    const sq_queue_counts *counts = &p->queue->state.counts;
    bool of_delayed = p->marks == SQ_MARK_DELAYED;
    uint64_t unwanted = of_delayed ? counts->delayed : counts->ready + counts->damaged;
    if (unwanted == 0)
        return SQ_OK;
    bool in_place = of_delayed || unwanted < count_kept(p->queue) ||
                    *sq_counter_for(engine->state, p->queue->state.generation) >= LAST_TO_PURGE;
    uint64_t work = in_place ? unwanted : count_kept(p->queue);
    p->end_id = engine->state->next_id;
    sq_status status =
        in_place ? remove_in_place(engine, p, true, call) : change_generation(engine, p, call);
    if (status == SQ_DISK_FULL && sq_task_of(call)->reclaimed && work > FITS_IN_RESERVE)
        status = remove_in_steps(engine, p, call);
    sq_room_made(engine, p->queue, call);
    return status;
}

static sq_status purge_marked(sq_queue *queue, uint8_t marks, uint64_t *removed, sq_call *call)
{
    *removed = 0;
    return sq_perform(queue->engine, purge_action, &(purge){queue, removed, .marks = marks}, call);
}

sq_status sq_queue_purge(sq_queue *queue, uint64_t *removed, sq_call *call)
{
    return purge_marked(queue, SQ_MARK_READY | SQ_MARK_DAMAGED, removed, call);
}

sq_status sq_queue_purge_delayed(sq_queue *queue, uint64_t *removed, sq_call *call)
{
    return purge_marked(queue, SQ_MARK_DELAYED, removed, call);
}
