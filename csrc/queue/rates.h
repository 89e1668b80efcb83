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
static inline int64_t sq_waited(int64_t enqueued_at, int64_t due, int64_t now)
{
    int64_t since = due > 0 && due <= now ? due : enqueued_at;
    return now > since ? now - since : 0;
}

SQ_OUTLINED uint64_t *sq_longer_wait_bucket(sq_wait_counts *waits, int64_t waited);

/* For a message that has just been delivered, if that is its first time. */
static inline void sq_count_wait(sq_wait_counts *waits, const sq_delivery *delivery, int64_t now)
{
    if (delivery->receipt.deliveries > 1)
        return;
    int64_t waited = sq_waited(delivery->enqueued_at, delivery->due_at, now);
    ++*(waited <= sq_wait_bounds[0] ? &waits->shortest : sq_longer_wait_bucket(waits, waited));
    waits->seconds += (double)waited * 1e-6;
}

sq_waits sq_waits_of(const sq_queue *queue);

/* In seconds, for a message with so many ahead of it. Sample first. */
double sq_expected_wait(const sq_queue *queue, uint64_t ahead, int64_t now);

static inline double sq_per_second(double sum, double seconds)
{
    return seconds > 0 ? sum / seconds : 0;
}

#endif
