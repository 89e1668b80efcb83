/* How fast a queue's messages come and are completed, and how long they wait.
 *
 * Rates come from the queue's counters, which calls sample about once a second. For `max_wait`
 * there is a second measure of completions. It is sampled by every call, remembers for at least as
 * long as the budget, and leaves out most of a quiet spell, which says nothing of the consumers. */
#ifndef SQ_RATES_H
#define SQ_RATES_H

#include "queue/queue.h"

SQ_OUTLINED void sq_sample_rates(sq_queue *queue, int64_t now);

static inline void sq_keep_rates_fresh(sq_queue *queue, int64_t now)
{
    if (now - queue->rates.sampled_at >= SQ_SECOND)
        sq_sample_rates(queue, now);
}

/* Call after an ack or a reject. */
static inline void sq_note_completion(const sq_engine *engine, sq_queue *queue)
{
    if (queue->policy.max_wait > 0)
        sq_sample_rates(queue, sq_now(engine));
}

/* A delay is no part of a wait. */
static inline int64_t sq_waited(const sq_item *entry, int64_t now)
{
    int64_t due = entry->entry.due, since = due > 0 && due <= now ? due : entry->entry.enqueued_at;
    return now > since ? now - since : 0;
}

static inline unsigned sq_wait_bucket(int64_t waited)
{
    unsigned bucket = 0;
    while (bucket < SQ_WAIT_BOUNDS && waited > sq_wait_bounds[bucket])
        bucket++;
    return bucket;
}

static inline void sq_count_wait(sq_waits *waits, int64_t waited)
{
    waits->counts[sq_wait_bucket(waited)]++;
    waits->seconds += (double)waited * 1e-6;
}

void sq_add_waits(sq_queue *queue, const sq_waits *more);
SQ_OUTLINED void sq_add_longer_wait(sq_queue *queue, int64_t waited);

static inline void sq_add_wait(sq_queue *queue, int64_t waited)
{
    if (waited > sq_wait_bounds[0]) {
        sq_add_longer_wait(queue, waited);
        return;
    }
    queue->waits.shortest++;
    queue->waits.seconds += (double)waited * 1e-6;
}

sq_waits sq_waits_of(const sq_queue *queue);

/* In seconds, for a message with so many ahead of it. Sample first. */
double sq_expected_wait(const sq_queue *queue, uint64_t ahead, int64_t now);

static inline double sq_per_second(double sum, double seconds)
{
    return seconds > 0 ? sum / seconds : 0;
}

#endif
