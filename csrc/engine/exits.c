#include "engine/exits.h"

#include "engine/news.h"
#include "engine/space.h"

enum {
    TICKETS_TO_A_PAGE = 16
};

bool sq_step_has_room(sq_store *store, uint64_t taken, sq_call *call)
{
    uint64_t pages = sq_pages_needed(store) + SQ_MAX_LEVEL + taken / TICKETS_TO_A_PAGE;
    return taken == 0 || (taken < SQ_STEP && sq_ensure_pages(store, pages, call) == SQ_OK);
}

sq_status sq_exodus_run(sq_store *store, sq_exodus *exodus, sq_call *call)
{
    sq_queue *queue = exodus->queue;
    sq_selection leaving = sq_select_exit(store, queue, exodus->reason);
    exodus->more = true;
    while (exodus->count < exodus->most && sq_step_has_room(store, exodus->count, call)) {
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
