/* An enqueue request: messages on their way to some queues, from an enqueue, a transaction or a
 * dead letter's move.
 *
 * The steps are: check, hold, judge, put a record with its targets, write the change, note the
 * placing, trim. */
#ifndef SQ_REQUEST_H
#define SQ_REQUEST_H

#include "queue/limits.h"
#include "queue/notifications.h"
#include "queue/pending.h"
#include "queue/rates.h"

typedef struct sq_request {
    sq_queue *const *queues;
    size_t queue_count;
    const sq_messages *messages;
    uint8_t *verdicts;
    bool is_letter;      /* a dead one, which no queue refuses for the sake of its own */
    sq_pending *pending; /* in a transaction */
} sq_request;

static inline bool sq_is_accepted(uint8_t verdict)
{
    return verdict <= SQ_COALESCED;
}

static inline bool sq_lacks_room(uint8_t verdict)
{
    return verdict == SQ_TOO_MANY || verdict == SQ_TOO_MANY_BYTES;
}

/* A refused message is stored too, if it is to be dead-lettered. */
static inline bool sq_request_stores_on(const sq_request *request, size_t i)
{
    const sq_policy *policy = &request->queues[i]->policy;
    return sq_is_accepted(request->verdicts[i]) ||
           (sq_lacks_room(request->verdicts[i]) && policy->overflow == SQ_REFUSE_AND_DEAD_LETTER &&
            policy->dead_letters);
}

/* For a queue that has been judged, and not skipped. */
static inline sq_lane *sq_request_lane(const sq_request *request, size_t i)
{
    sq_queue *queue = request->queues[i];
    return sq_lane_at(&queue->state.lanes, sq_lane_for(queue, request->messages->priority));
}

static inline sq_key sq_request_key(const sq_request *request, size_t i, uint64_t id)
{
    const sq_queue *queue = request->queues[i];
    return sq_entry_key(queue->state.generation, sq_lane_for(queue, request->messages->priority),
                        id);
}

static inline sq_target sq_request_target(const sq_request *request, size_t i, int64_t now)
{
    const sq_queue *queue = request->queues[i];
    const sq_messages *messages = request->messages;
    int64_t queue_ttl = queue->policy.message_ttl;
    int64_t ttl = messages->ttl < queue_ttl ? messages->ttl : queue_ttl;
    return (sq_target){
        .queue = queue->state.id,
        .lane = sq_lane_for(queue, messages->priority),
        .deadline = ttl > SQ_MAX_TIME ? SQ_NEVER : now + ttl,
        .transient = !queue->state.durable || !messages->persistent,
        .persistent = !queue->state.durable && messages->persistent,
        .dying = !sq_is_accepted(request->verdicts[i]),
    };
}

/* Call for each queue in a loop over them. One queue is no work to speak of, and the commonest
 * request by far. */
static inline void sq_count_target(const sq_request *request, sq_call *call)
{
    if (request->queue_count > 1)
        sq_count_work(call, 1);
}

/* It may pause. */
static inline sq_publish sq_request_publish(const sq_request *request, uint64_t first_id,
                                            int64_t now, sq_call *call)
{
    sq_publish publish = {
        .first_id = first_id,
        .count = request->messages->count,
        .enqueued_at = now,
        .delay = request->messages->delay,
        .envelope_size = (uint32_t)request->messages->envelope.size,
        .priority = request->messages->priority,
    };
    if (publish.delay > 0 && request->messages->due_at - now > publish.delay)
        publish.delay = request->messages->due_at - now;
    for (size_t i = 0; i < request->queue_count; i++, sq_count_target(request, call))
        publish.target_count += sq_request_stores_on(request, i);
    return publish;
}

/* Needs no lock. */
sq_status sq_request_check(const sq_request *request, sq_call *call);

/* Holds them all, before anything is changed. */
sq_status sq_request_hold(sq_engine *engine, const sq_request *request, sq_call *call);

/* Sets the verdicts. It may make changes of its own, to expire what is due on a full queue. */
sq_status sq_request_judge(sq_engine *engine, const sq_request *request, sq_call *call);

/* Puts a PUBLISH or a MOVE with its targets, and adds to the change what they need, and the
 * messages that the commit is to confirm. It may pause. */
sq_status sq_request_put(sq_engine *engine, const sq_request *request, const sq_record *record,
                         sq_change *change, sq_call *call);

/* Puts what the key of its message needs, after any PUBLISH. It may pause. */
SQ_OUTLINED sq_status sq_request_put_keys(sq_engine *engine, const sq_request *request,
                                          const sq_publish *publish, sq_change *change,
                                          sq_call *call);

static inline void sq_note_accepted(sq_engine *engine, sq_queue *queue, const sq_publish *publish,
                                    sq_target target)
{
    sq_keep_rates_fresh(queue, publish->enqueued_at);
    queue->enqueued += publish->count;
    if (publish->delay > 0)
        sq_wake_by(engine, queue, publish->enqueued_at + publish->delay);
    else
        sq_became_ready(engine, queue, target.deadline);
}

/* Call once the change has been applied, or if nothing was to be stored. */
void sq_request_placed(sq_engine *engine, const sq_request *request, const sq_publish *publish,
                       sq_call *call);

/* As sq_trim. */
sq_status sq_request_trim(sq_engine *engine, const sq_request *request, sq_call *call);

#endif
