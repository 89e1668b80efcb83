/* Messages offered to some queues, by an enqueue, a transaction or a dead letter's move.
 *
 * The steps are: judge, put the targets in a record, write the change, note the placing, trim. */
#ifndef SQ_OFFER_H
#define SQ_OFFER_H

#include "engine/journal.h"
#include "engine/limits.h"
#include "engine/news.h"
#include "engine/pace.h"

typedef struct sq_offer {
    sq_queue *const *queues;
    size_t queue_count;
    const sq_messages *messages;
    uint8_t *verdicts;
} sq_offer;

static inline bool sq_is_accepted(uint8_t verdict)
{
    return verdict <= SQ_COALESCED;
}

static inline bool sq_lacks_room(uint8_t verdict)
{
    return verdict == SQ_TOO_MANY || verdict == SQ_TOO_MANY_BYTES;
}

/* A refused message is stored too, if it is to be dead-lettered. */
static inline bool sq_offer_stores_on(const sq_offer *offer, size_t i)
{
    const sq_policy *policy = &offer->queues[i]->runtime.policy;
    return sq_is_accepted(offer->verdicts[i]) ||
           (sq_lacks_room(offer->verdicts[i]) && policy->overflow == SQ_REFUSE_AND_DEAD_LETTER &&
            policy->dead_letters);
}

static inline uint8_t sq_lane_for(const sq_queue *queue, uint8_t priority)
{
    return priority < queue->runtime.policy.max_priority ? priority
                                                         : queue->runtime.policy.max_priority;
}

/* For a queue that has been judged, and not skipped. */
static inline sq_lane *sq_offer_lane(const sq_offer *offer, size_t i)
{
    sq_queue *queue = offer->queues[i];
    return sq_lane_at(&queue->lanes, sq_lane_for(queue, offer->messages->priority));
}

static inline sq_target sq_offer_target(const sq_offer *offer, size_t i, int64_t now)
{
    const sq_queue *queue = offer->queues[i];
    const sq_messages *messages = offer->messages;
    int64_t queue_ttl = queue->runtime.policy.message_ttl;
    int64_t ttl = messages->ttl < queue_ttl ? messages->ttl : queue_ttl;
    return (sq_target){
        .queue = queue->id,
        .lane = sq_lane_for(queue, messages->priority),
        .deadline = ttl > SQ_MAX_TIME ? SQ_NEVER : now + ttl,
        .transient = !queue->durable || !messages->persistent,
        .persistent = !queue->durable && messages->persistent,
        .dying = !sq_is_accepted(offer->verdicts[i]),
    };
}

static inline sq_publish sq_offer_publish(const sq_offer *offer, uint64_t first_id, int64_t now)
{
    sq_publish publish = {
        .first_id = first_id,
        .count = offer->messages->count,
        .enqueued_at = now,
        .delay = offer->messages->delay,
        .envelope_size = (uint32_t)offer->messages->envelope.size,
        .priority = offer->messages->priority,
    };
    for (size_t i = 0; i < offer->queue_count; i++)
        publish.target_count += sq_offer_stores_on(offer, i);
    return publish;
}

/* Needs no lock. */
sq_status sq_offer_check(const sq_offer *offer, sq_call *call);

/* Checks the queues and sets the verdicts. It may make changes of its own, to expire what is due on
 * a full queue, but it keeps the lock. */
sq_status sq_offer_judge(sq_store *store, const sq_offer *offer, sq_call *call);

/* Adds the targets to the record that has just been put, and the claims for them to the change. */
sq_status sq_offer_put_targets(sq_store *store, const sq_offer *offer, const sq_publish *publish,
                               sq_change *change, sq_call *call);

static inline void sq_note_placed(sq_store *store, sq_queue *queue, const sq_publish *publish,
                                  sq_target target)
{
    sq_pace_keep_up(queue, publish->enqueued_at);
    queue->runtime.enqueued += publish->count;
    if (publish->delay > 0)
        sq_wake_by(store, queue, publish->enqueued_at + publish->delay);
    else
        sq_became_ready(store, queue, target.deadline);
}

static inline void sq_note_unconfirmed(sq_store *store, const sq_publish *publish, sq_target target)
{
    sq_commits *commits = &store->commits;
    if (target.transient || publish->first_id < commits->counted_before)
        return;
    if (commits->first_id_waiting == 0)
        commits->first_id_waiting = publish->first_id;
    commits->messages_waiting += publish->count;
    commits->counted_before = publish->first_id + publish->count;
}

/* Call once the change has been applied, or if nothing was to be stored. */
void sq_offer_placed(sq_store *store, const sq_offer *offer, const sq_publish *publish,
                     sq_call *call);

/* As sq_trim. */
sq_status sq_offer_trim(sq_store *store, const sq_offer *offer, sq_call *call);

#endif
