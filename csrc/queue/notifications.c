#include "queue/notifications.h"

#include "base/watch_list.h"
#include "queue/limits.h"

/* Limits that have been lowered may never allow it. */
static bool room_is_settled(const sq_watch *watch)
{
    const sq_queue *queue = watch->queue;
    if (sq_has_too_many_letters(queue))
        return false;
    return !sq_refuses_overflow(queue) || sq_can_never_fit(queue, watch->count, watch->bytes) ||
           !sq_exceeds_limits(queue, watch->count, watch->bytes);
}

static bool has_come(const void *part, const sq_watch *watch)
{
    const sq_queue *queue = part;
    return queue->state.deleted ||
           (watch->event == SQ_HAS_ROOM ? room_is_settled(watch) : sq_fetchable(queue) > 0);
}

void sq_queue_watch(sq_watch *watch)
{
    sq_queue *queue = watch->queue;
    if (has_come(queue, watch)) {
        watch->notify(watch);
    } else if (watch->event == SQ_HAS_TURN && queue->engine->state->is_shared) {
        watch->count = ++queue->engine->turns;
        sq_watch_link(&queue->fetches, watch);
    } else {
        sq_watch_link(&queue->watches, watch);
    }
}

void sq_check_watches(sq_queue *queue)
{
    sq_watches_notify(&queue->watches, has_come, queue);
}

static bool has_watch_in_line(const sq_watch *line)
{
    while (line && line->event != SQ_HAS_TURN)
        line = line->next;
    return line != NULL;
}

/* The latest turn is first in the list. */
void sq_wake_fetches(sq_queue *queue)
{
    uint64_t waiting = 0, wanted = sq_max(1, sq_fetchable(queue));
    sq_watch **rest = &queue->fetches;
    for (const sq_watch *fetch = *rest; fetch; fetch = fetch->next)
        if (++waiting > wanted)
            rest = &(*rest)->next;
    if (waiting > wanted && has_watch_in_line(*rest))
        sq_sweep_by(queue->engine, queue, sq_now(queue->engine) + SQ_TURN_LASTS);
    sq_watches_notify(rest, NULL, NULL);
}

void sq_end_turns(sq_queue *queue)
{
    if (sq_has_turns_to_end(queue))
        sq_watches_notify(&queue->fetches, NULL, NULL);
}

void sq_queue_wake_all(sq_queue *queue)
{
    sq_watches_notify(&queue->fetches, NULL, NULL);
    sq_watches_notify(&queue->watches, NULL, NULL);
}

static void wake_fetch(sq_watch *watch)
{
    sq_signal(watch->queue->engine->lock, watch->context);
}

void sq_wait_for_message(sq_engine *engine, sq_queue *queue, uint64_t turn, int64_t deadline,
                         sq_call *call)
{
    pthread_cond_t woken;
    sq_watch watch = {wake_fetch, &woken, .queue = queue, .count = turn};
    sq_watch **place = &queue->fetches;
    while (*place && (*place)->count > turn)
        place = &(*place)->next;
    sq_condition_init(&woken);
    sq_watch_link(place, &watch);
    sq_let_go(engine->lock, call);
    sq_wait(engine->lock, &woken, deadline, call);
    sq_watch_unlink(&watch);
    pthread_cond_destroy(&woken);
}
