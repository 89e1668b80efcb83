/* Looking at waiting messages without taking them. */
#include "queue/limits.h"
#include "queue/lookup.h"
#include "queue/perform.h"
#include "state/reading.h"

typedef struct browse {
    sq_queue *queue;
    sq_bookmark *bookmark;
    sq_delivery *delivery;
} browse;

/* In the order of a query, `next_id` is its `below`, or else where it starts. */
static void move_bookmark(sq_bookmark *bookmark, const sq_query *rest)
{
    bookmark->lane = sq_lane_of(rest->from);
    bookmark->next_id = rest->below != 0 ? rest->below : rest->from.minor;
}

static sq_query query_from(const sq_engine *engine, const sq_queue *queue, sq_bookmark *bookmark)
{
    uint64_t generation = queue->state.generation;
    sq_query rest = bookmark->of_delayed ? sq_query_generation(generation, SQ_MARK_DELAYED)
                                         : sq_query_next(queue);
    if (bookmark->end_id == 0) {
        bookmark->end_id = engine->state->next_id;
        move_bookmark(bookmark, &rest);
    }
    rest.from = sq_entry_key(generation, bookmark->lane, rest.below != 0 ? 0 : bookmark->next_id);
    rest.below = rest.below != 0 ? bookmark->next_id : 0;
    return rest;
}

/* A delayed message is not judged until it is due. */
static bool is_shown(const sq_engine *engine, const sq_queue *queue, const sq_item *entry,
                     int64_t *now)
{
    return entry->mark == SQ_MARK_DELAYED || !sq_is_unfit(engine, queue, entry, now);
}

static sq_status browse_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const browse *b = arguments;
    sq_queue *queue = b->queue;
    int64_t now = SQ_CLOCK_UNREAD;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    for (sq_query rest = query_from(engine, queue, b->bookmark);;) {
        sq_item *entry;
        SQ_TRY(sq_next_entry(engine, queue, &rest, &entry, call));
        if (!entry)
            return SQ_OK;
        if (entry->key.minor >= b->bookmark->end_id) {
            if (rest.below != 0)
                rest.below = b->bookmark->end_id;
            else
                rest.from = sq_next_lane(entry->key);
            continue;
        }
        bool is_fit = is_shown(engine, queue, entry, &now);
        SQ_TRY(sq_note_shown(engine, entry, call));
        sq_status status =
            is_fit ? sq_read_message(engine->state, &queue->state, entry, false, b->delivery, call)
                   : SQ_OK;
        if (status != SQ_WOULD_BLOCK)
            move_bookmark(b->bookmark, &rest);
        if (is_fit)
            return status;
    }
}

static sq_status show(sq_queue *queue, sq_action action, void *arguments, sq_delivery *delivery,
                      sq_call *call)
{
    delivery->payload = delivery->history = NULL;
    sq_status status = sq_perform_query(queue->engine, action, arguments, call);
    if (status != SQ_OK && delivery->payload) {
        sq_delivery_release(delivery);
        delivery->payload = delivery->history = NULL;
    }
    return status;
}

sq_status sq_browse(sq_queue *queue, sq_bookmark *bookmark, sq_delivery *delivery, sq_call *call)
{
    return show(queue, browse_action, &(browse){queue, bookmark, delivery}, delivery, call);
}

typedef struct peek {
    sq_queue *queue;
    sq_selector which;
    sq_delivery *delivery;
} peek;

static sq_status peek_action(sq_engine *engine, void *arguments, sq_call *call)
{
    const peek *p = arguments;
    sq_item *entry;
    SQ_TRY(sq_hold_queue(engine, p->queue, call));
    SQ_TRY(sq_look_up(engine, p->queue, p->which, &entry, call));
    if (!entry || !is_shown(engine, p->queue, entry, &(int64_t){SQ_CLOCK_UNREAD}))
        return SQ_OK;
    SQ_TRY(sq_note_shown(engine, entry, call));
    return sq_read_message(engine->state, &p->queue->state, entry, false, p->delivery, call);
}

sq_status sq_peek(sq_queue *queue, sq_selector which, sq_delivery *delivery, sq_call *call)
{
    return show(queue, peek_action, &(peek){queue, which, delivery}, delivery, call);
}
