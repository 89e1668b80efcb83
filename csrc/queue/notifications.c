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
    } else if (watch->event == SQ_HAS_TURN && sq_keeps_turns(queue->engine)) {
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

/* Wakes those from `first` on, which have waited longer: the latest turn is first in the list. */
static void wake_from(sq_watch *first)
{
    for (sq_watch *each = first, *next; each; each = next) {
        next = each->next;
        if (each->event == SQ_HAS_TURN) {
            each->queue->turn_ends_at = sq_now(each->queue->engine) + SQ_TURN_LASTS;
            sq_watch_unlink(each);
        }
        each->notify(each);
    }
}

/* Finds the part of the line that has a waiter for each message, or all of it. */
static sq_watch *find_head_of_line(sq_queue *queue, bool counts_watches)
{
    uint64_t waiting = 0, wanted = sq_max(1, sq_fetchable(queue));
    for (sq_watch *each = queue->fetches, *next; each; each = next) {
        next = each->next;
        if (has_lost_place(each))
            sq_watch_unlink(each);
        else
            waiting += counts_watches || each->event != SQ_HAS_TURN;
    }
    sq_watch *first = queue->fetches;
    for (; first && waiting >= wanted; first = first->next)
        if ((counts_watches || first->event != SQ_HAS_TURN) && waiting-- == wanted)
            break;
    return first;
}

static bool has_turns_to_end(const sq_queue *queue)
{
    return queue->fetches && sq_fetchable(queue) > 0 && sq_keeps_turns(queue->engine);
}

static void expect_end_of_turn(sq_queue *queue, int64_t now)
{
    sq_sweep_by(queue->engine, queue,
                queue->turn_ends_at > now ? queue->turn_ends_at : now + SQ_TURN_LASTS);
}

void sq_wake_fetches(sq_queue *queue)
{
    sq_watch *first = find_head_of_line(queue, true);
    bool is_whole_line = first == queue->fetches;
    wake_from(first);
    if (!is_whole_line && has_turns_to_end(queue))
        expect_end_of_turn(queue, sq_now(queue->engine));
}

void sq_end_turns(sq_queue *queue, int64_t now)
{
    if (has_turns_to_end(queue) && queue->turn_ends_at <= now)
        wake_from(find_head_of_line(queue, false));
    if (has_turns_to_end(queue))
        expect_end_of_turn(queue, now);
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
