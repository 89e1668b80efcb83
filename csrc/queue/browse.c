/* Looking at ready messages without taking them. */
#include "queue/limits.h"
#include "queue/perform.h"
#include "state/reading.h"

typedef struct browse {
    sq_queue *queue;
    sq_bookmark *bookmark;
    sq_delivery *delivery;
} browse;

static sq_status browse_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const browse *b = arguments;
    sq_queue *queue = b->queue;
    sq_bookmark *bookmark = b->bookmark;
    int64_t now = SQ_CLOCK_UNREAD;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    sq_query query = sq_query_ready(&queue->state);
    if (bookmark->end_id == 0)
        *bookmark = (sq_bookmark){0, engine->state->next_id, queue->state.lanes.top->number};
    else
        query.from = sq_entry_key(queue->state.generation, bookmark->lane, bookmark->next_id);
    for (;;) {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, queue, &query, &entry, call));
        if (!entry)
            return SQ_OK;
        if (entry->key.minor >= bookmark->end_id) {
            query.from = (sq_key){entry->key.major + 1, 0};
            continue;
        }
        bookmark->lane = sq_lane_of(entry->key);
        bookmark->next_id = entry->key.minor + 1;
        if (sq_is_unfit(engine, queue, entry, &now))
            continue;
        sq_status status =
            sq_read_message(engine->state, &queue->state, entry, false, b->delivery, call);
        bookmark->next_id -= status == SQ_WOULD_BLOCK;
        return status;
    }
}

sq_status sq_browse(sq_queue *queue, sq_bookmark *bookmark, sq_delivery *delivery, sq_call *call)
{
    delivery->payload = delivery->history = NULL;
    return sq_perform_query(queue->engine, browse_action, &(browse){queue, bookmark, delivery},
                            call);
}
