/* What a change to a queue means for its timer, and for those who wait on it. */
#ifndef SQ_NOTIFICATIONS_H
#define SQ_NOTIFICATIONS_H

#include "queue/letter_sources.h"

/* A watch only tells a program, which may be busy or stopped. If the message is still there after
 * so long, the watches behind it are woken too. */
#define SQ_TURN_LASTS (5 * SQ_MILLISECOND)

/* How long a fetch that waits in several calls keeps its place between two of them. */
#define SQ_PLACE_LASTS (200 * SQ_MILLISECOND)

/* A fetch in its queue's line. It stays there when it is woken, until it has taken a message. */
typedef struct sq_waiter {
    sq_watch place;          /* first. Its `count` is the turn. */
    pthread_cond_t *sleeper; /* NULL while it is away */
    int64_t left_at;         /* in steady time */
    bool is_woken;
} sq_waiter;

/* Starts a watch for an event of its queue. */
void sq_queue_watch(sq_watch *watch);

/* Notifies the watches whose event has come, or can no longer come. */
SQ_OUTLINED void sq_check_watches(sq_queue *queue);

/* Wakes as many of the line as there are messages, those first with the earliest turns. */
SQ_OUTLINED void sq_wake_fetches(sq_queue *queue);

/* Only a store that may be shared keeps a line beyond single calls, since that needs the timer. */
static inline bool sq_keeps_turns(const sq_engine *engine)
{
    return engine->state->session.id != 0;
}

/* For the timer. Ends the turns that are over, and has the timer come back while there are more. */
void sq_end_turns(sq_queue *queue, int64_t now);

/* For a queue that is deleted, or whose store fails or closes. */
void sq_queue_wake_all(sq_queue *queue);

/* Whether what the queue has is for those ahead of it. */
static inline bool sq_awaits_turn(sq_waiter *waiter, const sq_queue *queue)
{
    waiter->is_woken &= sq_fetchable(queue) > 0;
    return waiter->place.link && !waiter->is_woken;
}

/* Joins the line, and sleeps until one of those wakes it, or the deadline in steady time. It drops
 * the lock. The caller takes it out of the line, with sq_watch_unlink. */
void sq_wait_in_line(sq_queue *queue, sq_waiter *waiter, int64_t deadline, sq_call *call);

static inline void sq_set_sweep(sq_engine *engine, sq_queue *queue, int64_t when)
{
    queue->sweep_at = when;
    sq_schedule_set(&engine->schedule, &queue->timer, when);
}

static inline void sq_sweep_by(sq_engine *engine, sq_queue *queue, int64_t when)
{
    if (when >= queue->sweep_at)
        return;
    if (when < sq_schedule_next(&engine->schedule) && !engine->clock.manual)
        sq_wake(engine->lock, &engine->journal->timer);
    sq_set_sweep(engine, queue, when);
}

/* Call with the end of a new delay or lease. */
static inline void sq_wake_by(sq_engine *engine, sq_queue *queue, int64_t when)
{
    if (when < queue->wake_at)
        queue->wake_at = when;
    sq_sweep_by(engine, queue, when);
}

/* Call when it may have room that it did not have before. */
static inline void sq_room_made(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    if (queue->watches)
        sq_check_watches(queue);
    if (queue->blocks_letters)
        sq_adopt_blocked(engine, queue, call);
}

/* Call when ready messages have left: there may be room, and the new head may be overdue. */
static inline void sq_ready_left(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    if (queue->policy.expire_at_head_only && queue->state.counts.ready > 0)
        sq_sweep_by(engine, queue, 0);
    sq_room_made(engine, queue, call);
}

/* Call when messages have become ready, with the earliest of their deadlines. */
static inline void sq_became_ready(sq_engine *engine, sq_queue *queue, int64_t deadline)
{
    sq_sweep_by(engine, queue, deadline);
    if (queue->fetches)
        sq_wake_fetches(queue);
    if (queue->watches)
        sq_check_watches(queue);
}

#endif
