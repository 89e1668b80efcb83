/* A queue as its callers see it, and the engine that all of a store's queues share.
 *
 * The state (state/queues.h) has what the log says of a queue. This adds its rules, its timers and
 * its counters, none of which is stored. All of it is used under the store's lock. */
#ifndef SQ_QUEUE_H
#define SQ_QUEUE_H

#include "paging/paging.h"
#include "queue/schedule.h"
#include "spillq_routing.h"
#include "state/entries.h"

/* See queue/rates.h. Each sum decays. */
typedef struct sq_rate_estimator {
    int64_t sampled_at, busy_since;
    uint32_t enqueued, completed; /* the low bits of the queue's counts at that sample */
    double arrivals, completions, seconds;
    double served, serving, idle; /* the last two are seconds */
} sq_rate_estimator;

/* See queue/rates.h. Most queues need only the first bucket of an sq_waits. */
typedef struct sq_wait_counts {
    uint64_t shortest;
    uint64_t *longer; /* SQ_WAIT_BOUNDS of them, or NULL */
    double seconds;
} sq_wait_counts;

/* See queue/reservations.h. In order, from `first` on. */
typedef struct sq_receipts {
    sq_receipt *items;
    size_t capacity;
    uint32_t first, count;
} sq_receipts;

/* See queue/letter_sources.h. */
typedef enum sq_obstacle {
    SQ_NO_OBSTACLE,
    SQ_AWAITS_TURN,     /* a call that had to end has left them */
    SQ_AWAITS_ROOM,     /* in a target that blocks */
    SQ_AWAITS_EXCHANGE, /* to be declared and bound again */
    SQ_AWAITS_REPAIR,   /* a move has failed, as on a full disk */
} sq_obstacle;

typedef struct sq_subscription sq_subscription;
typedef struct sq_letter_route sq_letter_route;
typedef struct sq_queued_notice sq_queued_notice;
typedef struct sq_engine sq_engine;

struct sq_queue {
    sq_queue_state state; /* first, so that the state's pointer to it leads here */
    sq_engine *engine;
    void *context;
    sq_policy policy;

    /* By the clock. A time may be too early, but is never too late. */
    sq_timer timer;   /* its turn for a sweep, which may be after that of other queues */
    int64_t sweep_at; /* nothing expires or falls due earlier */
    int64_t wake_at;  /* no delay or lease ends earlier */

    /* Those who wait for it. */
    sq_watch *watches, *fetches;
    int64_t turn_ends_at; /* of the watch that was last woken from `fetches` */
    sq_subscription *subscriptions;
    sq_receipts reserved;

    /* Its dead letters. */
    sq_letter_route *route; /* or NULL */
    sq_queue *next_waiting;
    uint8_t obstacle;
    bool is_waiting : 1;       /* it is in the engine's list of those whose letters do */
    bool blocks_letters : 1;   /* those of other queues may be waiting for room in it */
    bool sweep_is_put_off : 1; /* until dead letters have moved */

    bool has_rates;
    atomic_bool has_prefetching_plugin; /* a hint, read without the lock */
    sq_key limit_swept_to;              /* how far the sweep for a new `max_deliveries` has got */
    uint32_t limit_swept; /* the `max_deliveries` that its ready messages have been held to */
    int32_t last_priority_found;         /* by a search for an id */
    uint64_t last_request;               /* the number of the latest that named it */
    uint64_t requested, requested_bytes; /* by the transaction that is being judged */
    uint64_t requested_bytes_in_demand;  /* of those that waiting consumers have room for */
    uint64_t requested_removals;         /* ready messages that it cancels or replaces */
    const struct sq_pending *pending;    /* has those, which must not be reserved; or NULL */

    uint64_t enqueued, delivered, refused, duplicates, dead_lettered, unroutable;
    uint64_t undelivered; /* reservations that no fetch has taken */
    uint64_t removed[SQ_REMOVALS], purged;
    sq_rate_estimator rates;
    sq_wait_counts waits;
};

/* See queue/listing.h. It is of the queue that has the sieve. */
typedef struct sq_listing {
    sq_query rest;
    uint64_t examined; /* entries, whether or not their payloads were listed */
    bool is_growing;
} sq_listing;

struct sq_engine {
    sq_lock *lock;
    sq_state *state;
    sq_journal *journal;
    sq_paging *paging;
    sq_clock clock;
    bool sync_always;
    bool is_leader; /* of a cluster, so it shows no message before that is confirmed */
    bool has_put_off_sweeps, has_unfinished_trims;
    sq_schedule schedule;
    uint64_t requests; /* to enqueue, so far */
    uint64_t turns;    /* given to fetches that wait */
    uint64_t fetched_in_batches;
    uintptr_t latest_queue; /* see queue/cache_hints.h */
    sq_listing listing;
    uint64_t page_ins_of_deleted, page_outs_of_deleted;

    sq_routes *routes; /* or NULL, and then the caller moves dead letters */
    sq_queue *first_waiting, *last_waiting;
    bool has_letters_to_move; /* some of those wait only for their turn */
    sq_queued_notice *notices;
    size_t notice_count;
    sq_watch *notice_watches;
};

/* A store starts with its engine. */
static inline sq_engine *sq_engine_of(sq_store *store)
{
    return (sq_engine *)store;
}

/* NULL gives NULL. */
static inline sq_queue *sq_queue_of(sq_queue_state *state)
{
    return (sq_queue *)state;
}

static inline sq_queue *sq_queue_retain(sq_queue *queue)
{
    return sq_queue_of(sq_queue_state_retain(&queue->state));
}

/* How many messages a fetch can take. */
static inline uint64_t sq_fetchable(const sq_queue *queue)
{
    return queue->reserved.count + queue->state.counts.ready;
}

/* Bodies that were read from the log, by a strategy or a fetch. */
static inline uint64_t sq_page_ins(const sq_queue *queue)
{
    return queue->delivered + queue->undelivered - queue->state.bodies.ram_hits +
           queue->state.bodies.loaded;
}

static inline sq_status sq_check_queue(const sq_queue *queue, sq_call *call)
{
    return queue->state.deleted ? SQ_FAIL(call, SQ_NOT_FOUND, "the queue has been deleted") : SQ_OK;
}

static inline sq_status sq_check_owner(const sq_engine *engine, const sq_queue *queue,
                                       sq_call *call)
{
    return queue->engine == engine ? SQ_OK
                                   : SQ_FAIL(call, SQ_INVALID, "a queue belongs to another store");
}

/* What a call on one queue starts with. See wal/pause.h. */
static inline sq_status sq_hold_queue(const sq_engine *engine, sq_queue *queue, sq_call *call)
{
    SQ_TRY(sq_hold(engine->lock, &queue->state, call));
    return sq_check_queue(queue, call);
}

/* ---- The time ---- */

static inline int64_t sq_now(const sq_engine *engine)
{
    return sq_clock_read(&engine->clock, sq_boot_time);
}

/* For statistics. */
static inline int64_t sq_roughly_now(const sq_engine *engine)
{
    return sq_clock_read(&engine->clock, sq_rough_boot_time);
}

#define SQ_CLOCK_UNREAD (-1)

/* For work that seldom needs the time. */
static inline bool sq_has_passed(const sq_engine *engine, int64_t instant, int64_t *now)
{
    if (instant == SQ_NEVER)
        return false;
    if (*now == SQ_CLOCK_UNREAD)
        *now = sq_now(engine);
    return instant <= *now;
}

/* ---- Its entries. Each of these may pause, and so suits a loop of any length. ---- */

/* Matches the ready ones, in the order of their delivery. */
static inline sq_query sq_query_next(const sq_queue *queue)
{
    sq_query query = sq_query_ready(&queue->state);
    query.below = queue->policy.newest_first ? SQ_MAX_ID : 0;
    return query;
}

/* Finds the next match, under the queue's cursor, and moves the query past it. */
static inline sq_status sq_next_entry(const sq_engine *engine, sq_queue *queue, sq_query *query,
                                      sq_item **entry, sq_call *call)
{
    sq_count_work(call, 1);
    SQ_TRY_IO(call, sq_entry_next(engine->state, &queue->state, &queue->state.cursor, query, entry,
                                  call));
    return SQ_OK;
}

static inline sq_cursor *sq_unacked_cursor(sq_queue *queue, const sq_receipt *receipt)
{
    return &sq_lane_at(&queue->state.lanes, receipt->lane)->unacked;
}

/* Whatever its mark, under sq_unacked_cursor; or NULL. */
static inline sq_status sq_get_entry(const sq_engine *engine, sq_queue *queue,
                                     const sq_receipt *receipt, sq_item **entry, sq_call *call)
{
    sq_key key = sq_entry_key(queue->state.generation, receipt->lane, receipt->id);
    sq_count_work(call, 1);
    SQ_TRY_IO(call, sq_entry_get(engine->state, &queue->state, sq_unacked_cursor(queue, receipt),
                                 key, entry, call));
    return SQ_OK;
}

#endif
