/* The queues in memory, and the table that finds one by its id. */
#ifndef SQ_QUEUES_H
#define SQ_QUEUES_H

#include "log/reader.h"
#include "state/keys.h"

typedef struct sq_queue_counts {
    uint64_t ready, ready_bytes, held, damaged;
    uint64_t lasting, lasting_bytes; /* what will be ready after a reopen */
} sq_queue_counts;

static inline uint64_t sq_count_entries(const sq_queue_counts *counts)
{
    return counts->ready + counts->held + counts->damaged;
}

typedef struct sq_residents sq_residents;

/* What the engine keeps for a queue. None of it is stored. */
typedef struct sq_queue_runtime {
    sq_store *store;
    sq_policy policy;
    sq_stream stream;
    pthread_cond_t became_ready;
    unsigned waiters;
    size_t schedule_place; /* counted from 1; 0 if it is not scheduled */
    int64_t sweep_at;      /* nothing expires earlier */
    uint64_t last_enqueue; /* which call last named it */
    uint64_t enqueued, delivered, acked, expired;
    atomic_bool has_prefetching_plugin; /* a hint, read without the lock */
    uint64_t ram_hits, bodies_loaded, bodies_released;
} sq_queue_runtime;

struct sq_queue {
    uint64_t id, shelf;
    sq_queue_counts counts;
    uint64_t next_seq;
    uint64_t loose;          /* how many of its entries are */
    sq_residents *residents; /* NULL if all are on disk, as under v2 */
    sq_key head;             /* no ready entry lies before this */
    sq_cursor tail_cursor, head_cursor, held_cursor;
    bool durable, deleted;
    bool unsaved; /* the index has older figures */
    sq_queue *next_unsaved;
    atomic_size_t references;
    sq_queue_runtime runtime;
};

/* In order of id. It holds a reference to each queue, as does the list of unsaved ones. */
typedef struct sq_queues {
    sq_queue **items;
    size_t count, capacity;
    sq_queue *recent;
    sq_queue *unsaved;
    size_t unsaved_count;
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

void sq_queue_move_to(sq_queue *queue, uint64_t shelf);

/* Matches the queue's ready entries. */
static inline sq_query sq_query_ready(const sq_queue *queue)
{
    sq_query query = sq_query_shelf(queue->shelf, SQ_MARK_READY);
    query.from = queue->head;
    return query;
}

#endif
