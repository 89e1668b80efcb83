/* Looking at ready messages without taking them. */
#include "engine/exits.h"
#include "engine/reading.h"

enum {
    LONG_SKIP = 8192 /* messages */
};

static sq_status browse(sq_store *store, sq_queue *queue, sq_bookmark *bookmark,
                        sq_delivery *delivery, sq_call *call)
{
    sq_query query = sq_query_ready(queue);
    int64_t now = SQ_CLOCK_UNREAD;
    SQ_TRY(sq_check_queue(queue, call));
    if (bookmark->end_id == 0)
        bookmark->end_id = store->state.next_id;
    else
        query.from = sq_entry_key(queue->generation, bookmark->lane, bookmark->next_id);
    for (size_t skipped = 0;; skipped++) {
        sq_item *entry;
        SQ_TRY(sq_entry_next(&store->state, queue, &queue->cursor, &query, &entry, call));
        if (!entry)
            return SQ_OK;
        if (entry->key.minor >= bookmark->end_id) {
            query.from = (sq_key){entry->key.major + 1, 0};
            continue;
        }
        bookmark->lane = sq_lane_of(entry->key);
        bookmark->next_id = entry->key.minor + 1;
        if (!sq_is_unfit(store, queue, entry, &now))
            return sq_read_message(&store->state, queue, entry, false, delivery, call);
        if (skipped == LONG_SKIP)
            sq_blocking(call);
    }
}

sq_status sq_browse(sq_queue *queue, sq_bookmark *bookmark, sq_delivery *delivery, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    delivery->payload = delivery->history = NULL;
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, browse(store, queue, bookmark, delivery, call), call);
}
