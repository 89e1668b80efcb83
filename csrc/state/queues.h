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

/* What has become of its bodies since the open. */
typedef struct sq_body_counts {
    uint64_t kept;                           /* they stayed in RAM as they arrived */
    uint64_t ram_hits, ram_hit_bytes;        /* they were in RAM as their messages became unacked */
    uint64_t loaded_hits;                    /* those of them that had been loaded for it */
    uint64_t loaded, loaded_bytes, released; /* by a strategy */
} sq_body_counts;

/* It starts the queue's block of memory. The layers above keep their own fields after it. */
typedef struct sq_queue_state {
    uint64_t id, generation;
    sq_queue_counts counts;
    uint64_t memory_only; /* how many of its entries are */
    uint64_t user;        /* the serial of the task that last used it */
    sq_lanes lanes;
    sq_cursor cursor; /* for searches across lanes */
    sq_stream stream;
    uint64_t outbox_from; /* its outbox entries with lower numbers have been dealt with */
    sq_body_counts bodies;
    bool durable, deleted;
    bool unsaved; /* the index has older figures */
    atomic_uint references;
    struct sq_queue_state *next_unsaved, *same_bucket;
} sq_queue_state;

/* In order of id. It holds a reference to each queue, as does the list of unsaved ones. */
typedef struct sq_queue_table {
    sq_queue_state **items;
    size_t count, capacity;
    sq_queue_state **buckets; /* by the low bits of the id */
    size_t bucket_count;
    /* The oldest first, so that new queues are saved in order of id, which fills each leaf. */
    sq_queue_state *unsaved, *last_unsaved;
    uint64_t record_room; /* how many records the leaves that have or will have theirs can hold */
    size_t unsaved_count;
    size_t queue_size; /* of each block */
    size_t lane_count; /* of all queues, apart from their plain ones */
} sq_queue_table;

/* `id` must be above all others. */
sq_status sq_queues_add(sq_queue_table *queues, uint64_t id, bool durable, sq_queue_state **queue,
                        sq_call *call);
void sq_queues_remove(sq_queue_table *queues, sq_queue_state *queue);
void sq_queues_free(sq_queue_table *queues);

/* The queue with the lowest id that is at least `id`, or NULL. */
sq_queue_state *sq_queues_from(const sq_queue_table *queues, uint64_t id);

static inline sq_queue_state *sq_queues_find(const sq_queue_table *queues, uint64_t id)
{
    sq_queue_state *queue =
        queues->count > 0 ? queues->buckets[id & (queues->bucket_count - 1)] : NULL;
    while (queue && queue->id != id)
        queue = queue->same_bucket;
    return queue;
}

/* Needs no lock. NULL is allowed. */
void sq_queue_state_release(sq_queue_state *queue);

static inline sq_queue_state *sq_queue_state_retain(sq_queue_state *queue)
{
    atomic_fetch_add(&queue->references, 1);
    return queue;
}

static inline void sq_queues_changed(sq_queue_table *queues, sq_queue_state *queue)
{
    if (queue->unsaved || !queue->durable)
        return;
    queue->unsaved = true;
    queue->next_unsaved = NULL;
    *(queues->unsaved ? &queues->last_unsaved->next_unsaved : &queues->unsaved) = queue;
    queues->last_unsaved = sq_queue_state_retain(queue);
    queues->unsaved_count++;
}

/* Takes the first queue off the list of unsaved ones. */
void sq_queues_saved(sq_queue_table *queues);

void sq_queue_move_to(sq_queue_state *queue, uint64_t generation);

/* Matches the queue's ready entries. */
static inline sq_query sq_query_ready(const sq_queue_state *queue)
{
    sq_query query = sq_query_generation(queue->generation, SQ_MARK_READY);
    query.from = sq_entry_key(queue->generation, queue->lanes.top->number, queue->lanes.top->floor);
    return query;
}

static inline sq_query sq_query_ready_in(const sq_queue_state *queue, const sq_lane *lane)
{
    return sq_query_between(sq_entry_key(queue->generation, lane->number, lane->floor),
                            sq_entry_key(queue->generation, lane->number, SQ_MAX_ID),
                            SQ_MARK_READY);
}

static inline sq_lane *sq_lane_of_entry(sq_queue_state *queue, const sq_item *entry)
{
    sq_lanes *lanes = &queue->lanes;
    return lanes->table ? sq_lane_at(lanes, sq_lane_of(entry->key)) : &lanes->plain;
}

/* Says that no ready entry of the key's lane, nor on a wide queue of any lane, comes before it. */
static inline void sq_queue_set_floor(sq_queue_state *queue, sq_key key)
{
    sq_lane *lane = sq_lane_at(&queue->lanes, sq_lane_of(key));
    if (sq_is_wide(queue->generation))
        lane->number = sq_lane_of(key);
    lane->floor = key.minor;
}

static inline bool sq_queue_has_lane(sq_queue_state *queue, int32_t number)
{
    return sq_lane_find(&queue->lanes, number) || sq_is_wide(queue->generation);
}

/* Finds the lane, or else adds it. */
sq_status sq_queue_open_lane(sq_queue_table *queues, sq_queue_state *queue, int32_t number,
                             sq_lane **lane, sq_call *call);

#endif
