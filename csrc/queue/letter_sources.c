#include "queue/letter_sources.h"

#include <stdlib.h>

#include "queue/letter_route.h"

/* ---- A call's heap ---- */

static bool push(sq_adoptions *heap, sq_adopted adopted)
{
    if (!sq_array_reserve((void *)&heap->items, &heap->capacity, heap->count + 1, sizeof adopted))
        return false;
    size_t hole = heap->count++;
    for (; hole > 0 && adopted.rank < heap->items[(hole - 1) / 2].rank; hole = (hole - 1) / 2)
        heap->items[hole] = heap->items[(hole - 1) / 2];
    heap->items[hole] = adopted;
    return true;
}

static sq_queue *pop(sq_adoptions *heap)
{
    sq_queue *first = heap->items[0].queue;
    sq_adopted last = heap->items[--heap->count];
    size_t hole = 0;
    for (size_t child; (child = 2 * hole + 1) < heap->count; hole = child) {
        child += child + 1 < heap->count && heap->items[child + 1].rank < heap->items[child].rank;
        if (last.rank <= heap->items[child].rank)
            break;
        heap->items[hole] = heap->items[child];
    }
    heap->items[hole] = last;
    return first;
}

/* No letter of the queue has an outbox entry below `outbox_from`, so that is the earliest rank. */
void sq_adopt_again(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    sq_adoptions *heap = &sq_operation_of(call)->sources;
    if (heap->count == 0)
        *heap = (sq_adoptions){0};
    else if (heap->items[heap->count - 1].queue == queue)
        return;
    if (push(heap,
             (sq_adopted){queue, sq_is_short(call) ? heap->turns++ : queue->state.outbox_from}))
        sq_queue_retain(queue);
    else
        sq_letters_wait(engine, queue, SQ_AWAITS_TURN);
}

void sq_adopt_letters(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    sq_operation_of(call)->letters_before = engine->state->next_outbox_entry;
    if (engine->routes)
        sq_adopt_again(engine, queue, call);
}

sq_queue *sq_next_adopted(sq_call *call)
{
    sq_adoptions *heap = &sq_operation_of(call)->sources;
    if (heap->count == 0)
        return NULL;
    sq_queue *queue = pop(heap);
    if (heap->count == 0)
        free(heap->items);
    return queue;
}

/* ---- The engine's list. A queue whose obstacle has gone is dropped when it is next met. ---- */

void sq_letters_wait(sq_engine *engine, sq_queue *queue, sq_obstacle obstacle)
{
    queue->obstacle = (uint8_t)obstacle;
    if (obstacle == SQ_AWAITS_TURN) {
        engine->has_letters_to_move = true;
        sq_wake(engine->lock, &engine->journal->timer);
    }
    if (queue->is_waiting)
        return;
    queue->is_waiting = true;
    queue->next_waiting = NULL;
    *(engine->last_waiting ? &engine->last_waiting->next_waiting : &engine->first_waiting) = queue;
    engine->last_waiting = sq_queue_retain(queue);
}

typedef struct choice {
    unsigned obstacles;
    uint64_t blocked_by; /* or 0 for any */
    uint64_t most;
} choice;

static bool is_chosen(const sq_queue *queue, const choice *wanted)
{
    return (wanted->obstacles >> queue->obstacle & 1) &&
           (wanted->blocked_by == 0 || !queue->route ||
            queue->route->blocked_by == wanted->blocked_by);
}

/* Returns whether it has looked at them all. One that cannot be adopted goes back at the end. */
static bool adopt_some(sq_engine *engine, choice wanted, sq_call *call)
{
    const sq_queue *last = engine->last_waiting;
    sq_queue *previous = NULL, **link = &engine->first_waiting;
    for (bool done = !last; !done;) {
        sq_queue *queue = *link;
        SQ_ASSERT(queue); /* since `last` is still ahead */
        bool waits = queue->obstacle != SQ_NO_OBSTACLE && !queue->state.deleted;
        if (wanted.most == 0)
            return false;
        done = queue == last;
        if (waits && !is_chosen(queue, &wanted)) {
            previous = queue;
            link = &queue->next_waiting;
            continue;
        }
        *link = queue->next_waiting;
        engine->last_waiting = *link ? engine->last_waiting : previous;
        queue->is_waiting = false;
        /* A call that makes room does not wait for a long call on the source. */
        if (waits && wanted.blocked_by != 0 && sq_is_held(engine->lock, &queue->state))
            sq_letters_wait(engine, queue, SQ_AWAITS_TURN);
        else if (waits)
            sq_adopt_letters(engine, queue, call);
        wanted.most -= waits;
        sq_queue_release(queue);
    }
    return true;
}

void sq_adopt_waiting(sq_engine *engine, unsigned obstacles, sq_call *call)
{
    engine->has_letters_to_move &= !(obstacles >> SQ_AWAITS_TURN & 1);
    adopt_some(engine, (choice){obstacles, .most = UINT64_MAX}, call);
}

void sq_adopt_blocked(sq_engine *engine, sq_queue *target, sq_call *call)
{
    uint64_t most = target->policy.max_length, ready = target->state.counts.ready;
    bool blocks = target->policy.overflow == SQ_BLOCK && !target->state.deleted;
    choice wanted = {1U << SQ_AWAITS_ROOM, target->state.id,
                     blocks ? sq_max(1, most - sq_min(most, ready)) : UINT64_MAX};
    target->blocks_letters = !adopt_some(engine, wanted, call);
}

void sq_forget_waiting(sq_engine *engine)
{
    for (sq_queue *queue = engine->first_waiting, *next; queue; queue = next) {
        next = queue->next_waiting;
        sq_queue_release(queue);
    }
    engine->first_waiting = engine->last_waiting = NULL;
}
