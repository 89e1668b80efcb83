/* The queues in memory, and the table that finds one by its id. */
#ifndef SQ_QUEUES_H
#define SQ_QUEUES_H

#include "log/reader.h"
#include "state/keys.h"
#include "state/lanes.h"

typedef struct sq_queue_counts {
    uint64_t ready, ready_bytes, unacked, damaged, dying, delayed;
    /* What will be ready, dying and delayed after a reopen. */
    uint64_t durable, durable_bytes, durable_dying, durable_delayed;
} sq_queue_counts;

static inline uint64_t sq_count_entries(const sq_queue_counts *counts)
{
    return counts->ready + counts->unacked + counts->damaged + counts->dying + counts->delayed;
}

/* See engine/pace.h. Each sum decays. */
typedef struct sq_pace {
    bool started;
    int64_t sampled_at, busy_since;
    uint64_t enqueued, completed; /* the queue's counts at that sample */
    double arrivals, completions, seconds;
    double served, serving, idle; /* the last two are seconds */
} sq_pace;

/* In order, from `first` on. */
typedef struct sq_receipts {
    sq_receipt *items;
    size_t first, count, capacity;
} sq_receipts;

typedef struct sq_subscription sq_subscription;

/* What the engine keeps for a queue. None of it is stored. */
typedef struct sq_queue_runtime {
    sq_store *store;
    sq_policy policy;
    sq_stream stream;
    pthread_cond_t became_ready;
    unsigned waiters;
    size_t schedule_place; /* counted from 1; 0 if it is not scheduled */
    int64_t sweep_at;      /* nothing expires or falls due earlier */
    int64_t wake_at;       /* no delay or lease ends earlier */
    uint32_t limit_swept;  /* the `max_deliveries` that its ready messages have been held to */
    bool awaits_routing;   /* its sweep is put off until the dead letters have moved */
    sq_watch *watches;
    sq_subscription *subscriptions; /* see engine/demand.h */
    sq_receipts reserved;
    uint64_t undelivered;             /* reservations that no fetch has taken */
    uint64_t last_enqueue;            /* which call last named it */
    uint64_t offered, offered_bytes;  /* by the transaction that is being judged */
    uint64_t offered_bytes_in_demand; /* of those that waiting consumers have room for */
    uint64_t enqueued, delivered, refused, dead_lettered, unroutable;
    uint64_t removed[SQ_REMOVALS], purged;
    sq_pace pace;
    sq_waits waits;
    atomic_bool has_prefetching_plugin; /* a hint, read without the lock */
    uint64_t ram_hits, bodies_loaded, bodies_released;
} sq_queue_runtime;

struct sq_queue {
    uint64_t id, generation;
    sq_queue_counts counts;
    uint64_t memory_only; /* how many of its entries are */
    sq_lanes lanes;
    sq_cursor cursor; /* for searches across lanes */
    bool durable, deleted;
    bool unsaved; /* the index has older figures */
    sq_queue *next_unsaved;
    atomic_size_t references;
    sq_queue_runtime runtime;
};

/* How many messages a fetch can take. */
static inline uint64_t sq_fetchable(const sq_queue *queue)
{
    return queue->runtime.reserved.count + queue->counts.ready;
}

/* In order of id. It holds a reference to each queue, as does the list of unsaved ones. */
typedef struct sq_queues {
    sq_queue **items;
    size_t count, capacity;
    sq_queue *recent;
    sq_queue *unsaved;
    size_t unsaved_count;
    size_t lane_count; /* of all queues, apart from their plain ones */
} sq_queues;

/* `id` must be above all others. */
sq_status sq_queues_add(sq_queues *queues, uint64_t id, bool durable, sq_queue **queue,
                        sq_call *call);
void sq_queues_remove(sq_queues *queues, sq_queue *queue);
void sq_queues_free(sq_queues *queues);

/* The queue with the lowest id that is at least `id`, or NULL. */
sq_queue *sq_queues_from(const sq_queues *queues, uint64_t id);

static inline sq_queue *sq_queues_find(sq_queues *queues, uint64_t id)
{
    if (!queues->recent || queues->recent->id != id)
        queues->recent = sq_queues_from(queues, id);
    return queues->recent && queues->recent->id == id ? queues->recent : NULL;
}

static inline sq_queue *sq_queue_retain(sq_queue *queue)
{
    atomic_fetch_add(&queue->references, 1);
    return queue;
}

static inline void sq_queues_changed(sq_queues *queues, sq_queue *queue)
{
    if (queue->unsaved || !queue->durable)
        return;
    queue->unsaved = true;
    queue->next_unsaved = queues->unsaved;
    queues->unsaved = sq_queue_retain(queue);
    queues->unsaved_count++;
}

/* Takes the first queue off the list of unsaved ones. */
void sq_queues_saved(sq_queues *queues);

void sq_queue_move_to(sq_queue *queue, uint64_t generation);

/* Matches the queue's ready entries. */
static inline sq_query sq_query_ready(const sq_queue *queue)
{
    sq_query query = sq_query_generation(queue->generation, SQ_MARK_READY);
    query.from = sq_entry_key(queue->generation, queue->lanes.top->number, queue->lanes.top->floor);
    return query;
}

static inline sq_query sq_query_ready_in(const sq_queue *queue, const sq_lane *lane)
{
    return sq_query_between(sq_entry_key(queue->generation, lane->number, lane->floor),
                            sq_entry_key(queue->generation, lane->number, SQ_MAX_ID),
                            SQ_MARK_READY);
}

static inline sq_lane *sq_lane_of_entry(sq_queue *queue, const sq_item *entry)
{
    return sq_lane_at(&queue->lanes, sq_lane_of(entry->key));
}

/* Finds the lane, or else adds it. */
sq_status sq_queue_open_lane(sq_queues *queues, sq_queue *queue, uint8_t number, sq_lane **lane,
                             sq_call *call);

#endif
