/* Who moves which queue's dead letters, and when.
 *
 * A call *adopts* each queue in which it causes a death, and moves its letters before it ends. If
 * the first letter meets an obstacle, the queue waits in the engine's list, with all of its letters
 * in order behind that one. The call that removes the obstacle adopts it, and so does each tick.
 *
 * A call moves the letters of its queues in the order of their deaths. But a *short* call will
 * leave some unmoved, so its queues take turns, and no backlog holds up the letters of another. */
#ifndef SQ_LETTER_SOURCES_H
#define SQ_LETTER_SOURCES_H

#include "queue/operation.h"

static inline bool sq_is_short(const sq_call *call)
{
    return call->non_blocking || sq_operation_of(call)->is_background;
}

/* Whether another of the call's queues may have a letter from before this outbox entry. */
static inline bool sq_is_overtaking(const sq_call *call, uint64_t number)
{
    const sq_adoptions *heap = &sq_operation_of(call)->sources;
    return heap->count > 0 && !sq_is_short(call) && heap->items[0].rank < number;
}

/* Does nothing in a store that has no routes. */
SQ_OUTLINED void sq_adopt_letters(sq_engine *engine, sq_queue *queue, sq_call *call);

/* The next queue that the call has adopted, with its reference; or NULL. */
sq_queue *sq_next_adopted(sq_call *call);

/* For a queue whose turn has ended while it has more letters. */
void sq_adopt_again(sq_engine *engine, sq_queue *queue, sq_call *call);

void sq_letters_wait(sq_engine *engine, sq_queue *queue, sq_obstacle obstacle);

/* Those that wait for one of these obstacles, which are given as bits. */
void sq_adopt_waiting(sq_engine *engine, unsigned obstacles, sq_call *call);

#define SQ_ANY_OBSTACLE (~0U)

/* Those that wait for room in `target`, as far as that goes. */
SQ_RARE void sq_adopt_blocked(sq_engine *engine, sq_queue *target, sq_call *call);

/* For a store that closes. */
void sq_forget_waiting(sq_engine *engine);

/* Whether it has to refuse messages, since its letters have nowhere to go. */
static inline bool sq_has_too_many_letters(const sq_queue *queue)
{
    return queue->obstacle > SQ_AWAITS_TURN && queue->state.counts.dying >= SQ_MAX_WAITING_LETTERS;
}

#endif
