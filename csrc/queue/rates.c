#include "queue/rates.h"

#include <math.h>
#include <stdlib.h>

#define HALF_LIFE 5.0 /* seconds */
#define LN_2 0.6931471805599453
#define IDLE_SHARE 0.2 /* of the half-life: how much of a quiet spell counts */

const int64_t sq_wait_bounds[SQ_WAIT_BOUNDS] = {
    10 * SQ_MILLISECOND, 50 * SQ_MILLISECOND, 100 * SQ_MILLISECOND, 500 * SQ_MILLISECOND,
    SQ_SECOND,           5 * SQ_SECOND,       10 * SQ_SECOND,       30 * SQ_SECOND,
    60 * SQ_SECOND,      300 * SQ_SECOND,     900 * SQ_SECOND,      3600 * SQ_SECOND,
};

/* Without memory for the longer buckets, it keeps at least the count and the sum right. */
uint64_t *sq_longer_wait_bucket(sq_wait_counts *waits, int64_t waited)
{
    unsigned bucket = 1;
    while (bucket < SQ_WAIT_BOUNDS && waited > sq_wait_bounds[bucket])
        bucket++;
    if (!waits->longer)
        waits->longer = calloc(SQ_WAIT_BOUNDS, sizeof *waits->longer);
    return waits->longer ? &waits->longer[bucket - 1] : &waits->shortest;
}

sq_waits sq_waits_of(const sq_queue *queue)
{
    sq_waits all = {{queue->waits.shortest}, queue->waits.seconds};
    if (queue->waits.longer)
        memcpy(all.counts + 1, queue->waits.longer, SQ_WAIT_BOUNDS * sizeof *all.counts);
    return all;
}

/* What a sum keeps over an interval, and what counts of events that are spread evenly over it. */
typedef struct decay {
    double kept, share;
} decay;

static decay decay_over(double seconds, double half_life)
{
    double exponent = -LN_2 * seconds / half_life, lost = -expm1(exponent);
    return (decay){1 - lost, seconds > 0 ? lost / -exponent : 1};
}

static void add(double *sum, decay over, double amount)
{
    *sum = *sum * over.kept + amount * over.share;
}

static void sample_service(sq_queue *queue, double seconds, double completed, int64_t now)
{
    sq_rate_estimator *rates = &queue->rates;
    double half_life = fmax(HALF_LIFE, (double)queue->policy.max_wait / SQ_SECOND);
    bool empty = queue->state.counts.ready + queue->state.counts.unacked == 0;
    if (empty && completed == 0) {
        seconds = fmin(seconds, fmax(0, IDLE_SHARE * half_life - rates->idle));
        rates->idle += seconds;
    } else {
        rates->idle = 0;
    }
    if (empty)
        rates->busy_since = now;
    decay over = decay_over(seconds, half_life);
    add(&rates->served, over, completed);
    add(&rates->serving, over, seconds);
}

void sq_sample_rates(sq_queue *queue, int64_t now)
{
    sq_rate_estimator *rates = &queue->rates;
    uint32_t enqueued = (uint32_t)queue->enqueued;
    uint32_t completed =
        (uint32_t)(queue->removed[SQ_REMOVED_BY_ACK] + queue->removed[SQ_REMOVED_BY_REJECT]);
    if (!queue->has_rates)
        rates->sampled_at = rates->busy_since = now;
    double seconds = fmax(0, (double)(now - rates->sampled_at) / SQ_SECOND);
    decay over = decay_over(seconds, HALF_LIFE);
    add(&rates->arrivals, over, (double)(enqueued - rates->enqueued));
    add(&rates->completions, over, (double)(completed - rates->completed));
    add(&rates->seconds, over, seconds);
    sample_service(queue, seconds, (double)(completed - rates->completed), now);
    queue->has_rates = true;
    rates->sampled_at = now > rates->sampled_at ? now : rates->sampled_at;
    rates->enqueued = enqueued;
    rates->completed = completed;
}

/* Until something has been completed, all that is known is how long that has not happened. */
double sq_expected_wait(const sq_queue *queue, uint64_t ahead, int64_t now)
{
    const sq_rate_estimator *rates = &queue->rates;
    if (ahead == 0)
        return 0;
    return rates->served > 0 ? (double)ahead * rates->serving / rates->served
                             : (double)(now - rates->busy_since) / SQ_SECOND;
}
