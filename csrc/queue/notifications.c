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

static bool has_lost_place(const sq_watch *place)
{
    const sq_waiter *waiter = (const sq_waiter *)place;
    return place->event != SQ_HAS_TURN && !waiter->sleeper &&
           sq_steady_time() - waiter->left_at >= SQ_PLACE_LASTS;
}

/* The latest turn is first in the list. */
void sq_wake_fetches(sq_queue *queue)
{
    uint64_t waiting = 0, wanted = sq_max(1, sq_fetchable(queue));
    sq_watch *woken = queue->fetches, *next;
    for (sq_watch *each = woken; each; each = next) {
        next = each->next;
        if (has_lost_place(each)) {
            woken = woken == each ? next : woken;
            sq_watch_unlink(each);
        } else if (++waiting > wanted) {
            woken = woken->next;
        }
    }
    if (waiting > wanted && sq_has_turns_to_end(queue))
        sq_sweep_by(queue->engine, queue, sq_now(queue->engine) + SQ_TURN_LASTS);
    for (; woken; woken = next) {
        next = woken->next;
        if (woken->event == SQ_HAS_TURN)
            sq_watch_unlink(woken);
        woken->notify(woken);
    }
}

void sq_queue_wake_all(sq_queue *queue)
{
    sq_watches_notify(&queue->fetches, NULL, NULL);
    sq_watches_notify(&queue->watches, NULL, NULL);
}

static void wake_fetch(sq_watch *place)
{
    sq_waiter *waiter = (sq_waiter *)place;
    if (waiter->sleeper && !waiter->is_woken)
        sq_signal(place->queue->engine->lock, waiter->sleeper);
    waiter->is_woken = true;
}

static void join_line(sq_queue *queue, sq_watch *place)
{
    sq_watch **link = &queue->fetches;
    while (*link && (*link)->count > place->count)
        link = &(*link)->next;
    place->notify = wake_fetch;
    place->queue = queue;
    sq_watch_link(link, place);
}

void sq_wait_in_line(sq_queue *queue, sq_waiter *waiter, int64_t deadline, sq_call *call)
{
    pthread_cond_t woken;
    sq_condition_init(&woken);
    if (!waiter->place.link)
        join_line(queue, &waiter->place);
    waiter->sleeper = &woken;
    waiter->is_woken = false;
    sq_let_go(queue->engine->lock, call);
    sq_wait(queue->engine->lock, &woken, deadline, call);
    waiter->sleeper = NULL;
    waiter->left_at = sq_steady_time();
    pthread_cond_destroy(&woken);
}
