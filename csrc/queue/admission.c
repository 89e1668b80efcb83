#include "queue/admission.h"

#include <math.h>

#include "queue/expiry.h"
#include "queue/keys.h"
#include "queue/rates.h"
#include "queue/reservations.h"

#define SOONEST_RETRY 0.001 /* seconds */
#define LATEST_RETRY 60.0

/* What the queue would gain. Either may wrap round, for a loss. */
typedef struct growth {
    uint64_t count, bytes;
} growth;

static double within_reason(double seconds)
{
    return fmin(LATEST_RETRY, fmax(SOONEST_RETRY, seconds));
}

static double time_to_make_room(const sq_queue *queue, growth more)
{
    const sq_queue_counts *counts = &queue->state.counts;
    double by_length = (double)(counts->ready + more.count) - (double)queue->policy.max_length;
    double excess = (double)(counts->ready_bytes + more.bytes) - (double)queue->policy.max_bytes;
    double by_bytes = excess * (double)counts->ready / fmax(1, (double)counts->ready_bytes);
    double rate = sq_per_second(queue->rates.served, queue->rates.serving);
    return rate > 0 ? within_reason(ceil(fmax(by_length, by_bytes)) / rate) : SQ_BLIND_RETRY;
}

/* Of the last of the messages, which waits only for its own priority and higher ones. */
static double time_over_budget(sq_queue *queue, int32_t priority, growth more, int64_t now)
{
    uint64_t ahead = more.count - 1;
    for (const sq_lane *lane = sq_lane_at(&queue->state.lanes, sq_lane_for(queue, priority)); lane;
         lane = lane->higher)
        ahead += lane->ready;
    return sq_expected_wait(queue, ahead, now) - (double)queue->policy.max_wait / SQ_SECOND;
}

static uint8_t verdict_on(sq_engine *engine, sq_queue *queue, const sq_messages *messages,
                          growth more, sq_call *call)
{
    uint8_t verdict =
        sq_refuses_overflow(queue) ? sq_limits_verdict(queue, more.count, more.bytes) : SQ_ACCEPTED;
    bool timed = queue->policy.max_wait > 0 && messages->delay == 0 && (int64_t)more.count > 0;
    if (verdict == SQ_ACCEPTED && !timed)
        return verdict;
    int64_t now = sq_now(engine);
    sq_sample_rates(queue, now);
    double late = timed ? time_over_budget(queue, messages->priority, more, now) : 0;
    if (late > 0)
        call->retry_after = within_reason(late);
    else if (verdict != SQ_ACCEPTED)
        call->retry_after = time_to_make_room(queue, more);
    return late > 0 ? SQ_TOO_SLOW : verdict;
}

/* Those that a waiting consumer is about to take need no room. */
static void allow_for_demand(const sq_queue *queue, const sq_messages *messages, growth *more)
{
    uint64_t removals = queue->requested_removals, earlier = queue->requested + removals;
    uint64_t unmet = queue->state.counts.ready == removals ? sq_unmet_demand(queue) : 0;
    if (unmet == 0)
        return;
    more->count -= sq_min(more->count + removals, unmet);
    more->bytes -= queue->requested_bytes_in_demand;
    for (size_t i = 0; i < messages->count && earlier + i < unmet; i++)
        more->bytes -= messages->bodies[i].size;
}

static bool may_count_on_demand(const sq_queue *queue, const sq_messages *messages, growth more)
{
    return queue->subscriptions && sq_refuses_overflow(queue) && messages->delay == 0 &&
           sq_exceeds_limits(queue, more.count, more.bytes);
}

/* A message that has expired, or that a consumer waits for, must not cost another its place. */
static sq_status make_room(sq_engine *engine, sq_pending *pending, sq_queue *queue,
                           const sq_messages *messages, growth more, sq_call *call)
{
    const sq_queue_counts before = queue->state.counts;
    if (queue->policy.max_wait > 0 || sq_exceeds_limits(queue, more.count, more.bytes))
        SQ_TRY(sq_sweep_once(engine, queue, call));
    if (may_count_on_demand(queue, messages, more))
        SQ_TRY(sq_reserve_some(engine, queue, more.count, more.bytes, call));
    if (pending)
        pending->is_outdated |= memcmp(&before, &queue->state.counts, sizeof before) != 0;
    return SQ_OK;
}

sq_status sq_judge(sq_engine *engine, sq_pending *pending, sq_queue *queue,
                   const sq_messages *messages, uint8_t *verdict, sq_call *call)
{
    growth more = {queue->requested + messages->count, queue->requested_bytes};
    sq_waiting replaced = {0};
    if (messages->count == 0)
        return SQ_OK;
    for (size_t i = 0; i < messages->count; i++)
        more.bytes += messages->bodies[i].size;
    sq_count_work(call, (uint32_t)(messages->count / 64));
    if (!pending || !pending->is_final)
        SQ_TRY(make_room(engine, pending, queue, messages, more, call));
    if (may_count_on_demand(queue, messages, more))
        allow_for_demand(queue, messages, &more);
    if (messages->key) {
        SQ_TRY(sq_judge_key(engine, pending, queue, messages, verdict, &replaced, call));
        if (*verdict != SQ_ACCEPTED)
            return SQ_OK;
    }
    more.count -= replaced.is_ready;
    more.bytes -= replaced.is_ready ? replaced.body_size : 0;
    *verdict = verdict_on(engine, queue, messages, more, call);
    if (*verdict == SQ_ACCEPTED && messages->key && pending)
        sq_note_pending_key(pending, queue, messages, verdict, &replaced);
    else if (*verdict == SQ_ACCEPTED && replaced.exists)
        *verdict = SQ_COALESCED;
    return SQ_OK;
}
