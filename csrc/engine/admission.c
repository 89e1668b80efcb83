#include "engine/admission.h"

#include <math.h>

#include "engine/demand.h"
#include "engine/expiry.h"
#include "engine/offer.h"
#include "state/coalescing.h"

#define SOONEST_RETRY 0.001 /* seconds */
#define LATEST_RETRY 60.0
#define BLIND_RETRY 1.0

/* What the queue would gain. Either may wrap round, for a loss. */
typedef struct growth {
    uint64_t count, bytes;
} growth;

static double within_reason(double seconds)
{
    return fmin(LATEST_RETRY, fmax(SOONEST_RETRY, seconds));
}

static uint8_t verdict_on_room(const sq_queue *queue, growth more)
{
    return queue->runtime.policy.overflow == SQ_UNBOUNDED
               ? SQ_ACCEPTED
               : sq_limits_verdict(queue, more.count, more.bytes);
}

static double time_to_make_room(const sq_queue *queue, growth more)
{
    const sq_queue_counts *counts = &queue->counts;
    const sq_queue_runtime *runtime = &queue->runtime;
    double by_length = (double)(counts->ready + more.count) - (double)runtime->policy.max_length;
    double excess = (double)(counts->ready_bytes + more.bytes) - (double)runtime->policy.max_bytes;
    double by_bytes = excess * (double)counts->ready / fmax(1, (double)counts->ready_bytes);
    double rate = sq_per_second(runtime->pace.served, runtime->pace.serving);
    return rate > 0 ? within_reason(ceil(fmax(by_length, by_bytes)) / rate) : BLIND_RETRY;
}

/* Of the last of the messages, which waits only for its own priority and higher ones. */
static double time_over_budget(sq_queue *queue, uint8_t priority, growth more, int64_t now)
{
    uint64_t ahead = sq_max(more.count, 1) - 1;
    for (const sq_lane *lane = sq_lane_at(&queue->lanes, sq_lane_for(queue, priority)); lane;
         lane = lane->higher)
        ahead += lane->ready;
    return sq_expected_wait(queue, ahead, now) - (double)queue->runtime.policy.max_wait / SQ_SECOND;
}

static uint8_t verdict_on(sq_store *store, sq_queue *queue, const sq_messages *messages,
                          growth more, sq_call *call)
{
    uint8_t verdict = sq_refuses_overflow(queue) ? verdict_on_room(queue, more) : SQ_ACCEPTED;
    bool timed = queue->runtime.policy.max_wait > 0 && messages->delay == 0 && more.count > 0;
    if (verdict == SQ_ACCEPTED && !timed)
        return verdict;
    int64_t now = sq_now(store);
    sq_pace_sample(queue, now);
    double late = timed ? time_over_budget(queue, messages->priority, more, now) : 0;
    if (late > 0)
        call->retry_after = within_reason(late);
    else if (verdict != SQ_ACCEPTED)
        call->retry_after = time_to_make_room(queue, more);
    return late > 0 ? SQ_TOO_SLOW : verdict;
}

/* Those that a waiting consumer is about to take need no room. */
static sq_status allow_for_demand(sq_store *store, sq_queue *queue, const sq_messages *messages,
                                  growth *more, sq_call *call)
{
    const sq_queue_runtime *runtime = &queue->runtime;
    SQ_TRY(sq_reserve_some(store, queue, more->count, more->bytes, call));
    uint64_t unmet = queue->counts.ready == 0 ? sq_unmet_demand(queue) : 0;
    if (unmet == 0)
        return SQ_OK;
    more->count -= sq_min(more->count, unmet);
    more->bytes -= runtime->offered_bytes_in_demand;
    for (size_t i = 0; i < messages->count && runtime->offered + i < unmet; i++)
        more->bytes -= messages->bodies[i].size;
    return SQ_OK;
}

sq_status sq_judge(sq_store *store, sq_queue *queue, const sq_messages *messages, uint8_t *verdict,
                   sq_call *call)
{
    const sq_queue_runtime *runtime = &queue->runtime;
    growth more = {runtime->offered + messages->count, runtime->offered_bytes};
    sq_item *replaced = NULL;
    if (messages->count == 0)
        return SQ_OK;
    for (size_t i = 0; i < messages->count; i++)
        more.bytes += messages->bodies[i].size;
    /* A message that has expired must not cost a live one its place. */
    if (queue->runtime.policy.max_wait > 0 || verdict_on_room(queue, more) != SQ_ACCEPTED)
        SQ_TRY(sq_sweep_once(store, queue, call));
    if (runtime->subscriptions && sq_refuses_overflow(queue) && messages->delay == 0 &&
        verdict_on_room(queue, more) != SQ_ACCEPTED)
        SQ_TRY(allow_for_demand(store, queue, messages, &more, call));
    if (messages->key)
        SQ_TRY(sq_keyed_entry(&store->state, queue, messages->key, &replaced, call));
    if (replaced && replaced->mark == SQ_MARK_READY) {
        more.count--;
        more.bytes -= replaced->entry.body_size;
    }
    *verdict = verdict_on(store, queue, messages, more, call);
    if (*verdict == SQ_ACCEPTED && replaced)
        *verdict = SQ_COALESCED;
    return SQ_OK;
}
