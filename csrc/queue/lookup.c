#include "queue/lookup.h"

#include "state/coalescing.h"

/* Each search finds the message, or else the next priority to try. */
static sq_status search_priorities(sq_engine *engine, sq_queue *queue, sq_query rest, uint64_t id,
                                   sq_item **entry, sq_call *call)
{
    for (rest.from.minor = id; sq_key_less(rest.from, rest.to);) {
        SQ_TRY(sq_next_entry(engine, queue, &rest, entry, call));
        if (!*entry || (*entry)->key.minor == id)
            return SQ_OK;
        rest.from = (sq_key){(*entry)->key.major + ((*entry)->key.minor > id), id};
    }
    *entry = NULL;
    return SQ_OK;
}

/* Messages are mostly settled in the order of their delivery, so the search begins at the priority
 * where the last one ended, and wraps round. */
sq_status sq_look_up_id(sq_engine *engine, sq_queue *queue, uint64_t id, uint8_t marks,
                        sq_item **entry, sq_call *call)
{
    sq_query lower = sq_query_generation(queue->state.generation, marks), higher = lower;
    if (sq_is_wide(queue->state.generation))
        lower.from = sq_entry_key(queue->state.generation, queue->last_priority_found, 0);
    higher.to = lower.from;
    SQ_TRY(search_priorities(engine, queue, lower, id, entry, call));
    if (!*entry)
        SQ_TRY(search_priorities(engine, queue, higher, id, entry, call));
    if (*entry)
        queue->last_priority_found = sq_lane_of((*entry)->key);
    return SQ_OK;
}

sq_status sq_look_up(sq_engine *engine, sq_queue *queue, sq_selector which, sq_item **entry,
                     sq_call *call)
{
    if (!which.key)
        return sq_look_up_id(engine, queue, which.id, SQ_MARKS_WAITING, entry, call);
    SQ_TRY_IO(call, sq_keyed_entry(engine->state, &queue->state, which.key, entry, call));
    return SQ_OK;
}
