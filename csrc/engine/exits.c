#include "engine/exits.h"

#include "engine/news.h"
#include "engine/space.h"
#include "state/outbox.h"

enum {
    OUTBOX_TO_A_PAGE = 16,
    /* The reserve lends room for so many that wait, and for a step of so many more. The rest of it
     * is for moving and draining them. */
    FEW_OUTBOX = 128,
};

bool sq_routing_is_behind(const sq_store *store)
{
    return sq_outbox_waiting(&store->state) >= FEW_OUTBOX;
}

static uint64_t pages_for_outbox(const sq_store *store, uint64_t count, bool may_borrow)
{
    return count / OUTBOX_TO_A_PAGE + (may_borrow ? 0 : sq_pages_in_reserve(store));
}

sq_status sq_make_room_for_outbox(sq_store *store, uint64_t count, sq_call *call)
{
    if (!sq_routing_is_behind(store))
        return SQ_OK;
    return sq_ensure_pages(store, sq_pages_needed(store) + pages_for_outbox(store, count, false),
                           call);
}

bool sq_step_has_room(sq_store *store, const sq_selection *step, uint64_t taken, sq_call *call)
{
    uint64_t pages = sq_pages_needed(store) + SQ_MAX_LEVEL;
    if (step->record.type == SQ_RECORD_DEAD_LETTER)
        pages += pages_for_outbox(store, step->count,
                                  step->count < FEW_OUTBOX && !sq_routing_is_behind(store));
    return taken == 0 || (taken < SQ_STEP && sq_ensure_pages(store, pages, call) == SQ_OK);
}

sq_status sq_exodus_run(sq_store *store, sq_exodus *exodus, sq_call *call)
{
    sq_queue *queue = exodus->queue;
    sq_selection leaving = sq_select_exit(store, queue, exodus->reason);
    exodus->more = true;
    while (exodus->count < exodus->most && sq_step_has_room(store, &leaving, exodus->count, call)) {
        sq_item *entry;
        SQ_TRY(sq_entry_next(&store->state, queue, &queue->cursor, &exodus->query, &entry, call));
        exodus->more = entry && exodus->takes(exodus, entry);
        if (!exodus->more)
            break;
        if (exodus->count++ == 0 && exodus->query.due == SQ_NEVER)
            sq_lane_of_entry(queue, entry)->floor = entry->key.minor;
        exodus->bytes += entry->entry.body_size;
        SQ_TRY(sq_select_to_remove(store, &leaving, &queue->cursor, entry, call));
    }
    SQ_TRY(sq_write_exit(store, &leaving, call));
    if (leaving.count > 0)
        sq_ready_left(store, queue);
    return SQ_OK;
}
