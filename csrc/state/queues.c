#include "state/queues.h"

#include <stdlib.h>

static size_t place_for(const sq_queue_table *queues, uint64_t id)
{
    size_t low = 0, high = queues->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (queues->items[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

sq_queue_state *sq_queues_from(const sq_queue_table *queues, uint64_t id)
{
    size_t place = place_for(queues, id);
    return place < queues->count ? queues->items[place] : NULL;
}

void sq_queue_move_to(sq_queue_state *queue, uint64_t generation)
{
    queue->generation = generation;
    queue->counts = (sq_queue_counts){0};
    sq_lanes_clear(&queue->lanes);
    queue->lanes.plain.number = sq_is_wide(generation) ? INT32_MAX : 0;
}

sq_status sq_queue_open_lane(sq_queue_table *queues, sq_queue_state *queue, int32_t number,
                             sq_lane **lane, sq_call *call)
{
    *lane = sq_lane_at(&queue->lanes, number);
    if (sq_queue_has_lane(queue, number))
        return SQ_OK;
    if (number != (uint8_t)number)
        return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0, "a queue cannot have one of its priorities");
    SQ_TRY(sq_lanes_add(&queue->lanes, (uint8_t)number, lane, call));
    queues->lane_count++;
    return SQ_OK;
}

static sq_queue_state **bucket_of(const sq_queue_table *queues, const sq_queue_state *queue)
{
    return &queues->buckets[queue->id & (queues->bucket_count - 1)];
}

static void put_in_bucket(sq_queue_table *queues, sq_queue_state *queue)
{
    queue->same_bucket = *bucket_of(queues, queue);
    *bucket_of(queues, queue) = queue;
}

static bool reserve_one_more(sq_queue_table *queues)
{
    if (!sq_array_reserve((void *)&queues->items, &queues->capacity, queues->count + 1,
                          sizeof(sq_queue_state *)))
        return false;
    if (queues->count < queues->bucket_count)
        return true;
    size_t count = sq_max(16, 2 * queues->bucket_count);
    sq_queue_state **buckets = (sq_queue_state **)calloc(count, sizeof(sq_queue_state *));
    if (!buckets)
        return false;
    free((void *)queues->buckets);
    queues->buckets = buckets;
    queues->bucket_count = count;
    for (size_t i = 0; i < queues->count; i++)
        put_in_bucket(queues, queues->items[i]);
    return true;
}

sq_status sq_queues_add(sq_queue_table *queues, uint64_t id, bool durable, sq_queue_state **queue,
                        sq_call *call)
{
    sq_queue_state *made = reserve_one_more(queues) ? calloc(1, queues->queue_size) : NULL;
    if (!made)
        return SQ_FAIL_MEMORY(call);
    made->id = id;
    made->durable = durable;
    atomic_init(&made->references, 1);
    sq_queue_move_to(made, id);
    put_in_bucket(queues, made);
    *queue = queues->items[queues->count++] = made;
    return SQ_OK;
}

void sq_queue_state_release(sq_queue_state *queue)
{
    if (queue && atomic_fetch_sub(&queue->references, 1) == 1) {
        sq_lanes_free(&queue->lanes);
        free(queue);
    }
}

void sq_queues_remove(sq_queue_table *queues, sq_queue_state *queue)
{
    size_t place = place_for(queues, queue->id);
    queues->count--;
    memmove((void *)(queues->items + place), (void *)(queues->items + place + 1),
            (queues->count - place) * sizeof(sq_queue_state *));
    sq_queue_state **link = bucket_of(queues, queue);
    while (*link != queue)
        link = &(*link)->same_bucket;
    *link = queue->same_bucket;
    queue->deleted = true;
    for (const sq_lane *lane = queue->lanes.plain.higher; lane; lane = lane->higher)
        queues->lane_count--;
    sq_queue_state_release(queue);
}

void sq_queues_saved(sq_queue_table *queues)
{
    sq_queue_state *queue = queues->unsaved;
    queues->unsaved = queue->next_unsaved;
    queues->unsaved_count--;
    queue->unsaved = false;
    sq_queue_state_release(queue);
}

void sq_queues_free(sq_queue_table *queues)
{
    while (queues->unsaved)
        sq_queues_saved(queues);
    for (size_t i = 0; i < queues->count; i++)
        sq_queue_state_release(queues->items[i]);
    free((void *)queues->items);
    free((void *)queues->buckets);
    *queues = (sq_queue_table){0};
}
