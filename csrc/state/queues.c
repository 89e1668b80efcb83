#include "state/queues.h"

#include <stdlib.h>

#include "os/process.h"

static size_t place_for(const sq_queues *queues, uint64_t id)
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

sq_queue *sq_queues_from(const sq_queues *queues, uint64_t id)
{
    size_t place = place_for(queues, id);
    return place < queues->count ? queues->items[place] : NULL;
}

void sq_queue_move_to(sq_queue *queue, uint64_t generation)
{
    queue->generation = generation;
    queue->counts = (sq_queue_counts){0};
    sq_lanes_clear(&queue->lanes);
}

sq_status sq_queue_open_lane(sq_queues *queues, sq_queue *queue, uint8_t number, sq_lane **lane,
                             sq_call *call)
{
    *lane = sq_lane_find(&queue->lanes, number);
    if (*lane)
        return SQ_OK;
    SQ_TRY(sq_lanes_add(&queue->lanes, number, lane, call));
    queues->lane_count++;
    return SQ_OK;
}

sq_status sq_queues_add(sq_queues *queues, uint64_t id, bool durable, sq_queue **queue,
                        sq_call *call)
{
    if (!sq_array_reserve((void *)&queues->items, &queues->capacity, queues->count + 1,
                          sizeof(sq_queue *)))
        return SQ_FAIL_MEMORY(call);
    sq_queue *made = calloc(1, sizeof *made);
    if (!made)
        return SQ_FAIL_MEMORY(call);
    made->id = id;
    made->durable = durable;
    made->runtime.policy.message_ttl = SQ_NEVER;
    made->runtime.sweep_at = made->runtime.wake_at = SQ_NEVER;
    atomic_init(&made->references, 1);
    sq_condition_init(&made->runtime.became_ready);
    sq_queue_move_to(made, id);
    *queue = queues->items[queues->count++] = made;
    return SQ_OK;
}

uint64_t sq_queue_id(const sq_queue *queue)
{
    return queue->id;
}

void sq_queue_release(sq_queue *queue)
{
    if (queue && atomic_fetch_sub(&queue->references, 1) == 1) {
        pthread_cond_destroy(&queue->runtime.became_ready);
        sq_lanes_free(&queue->lanes);
        free(queue->runtime.reserved.items);
        free(queue);
    }
}

void sq_queues_remove(sq_queues *queues, sq_queue *queue)
{
    size_t place = place_for(queues, queue->id);
    queues->count--;
    memmove((void *)(queues->items + place), (void *)(queues->items + place + 1),
            (queues->count - place) * sizeof(sq_queue *));
    queues->recent = NULL;
    queue->deleted = true;
    for (const sq_lane *lane = queue->lanes.plain.higher; lane; lane = lane->higher)
        queues->lane_count--;
    sq_queue_release(queue);
}

void sq_queues_saved(sq_queues *queues)
{
    sq_queue *queue = queues->unsaved;
    queues->unsaved = queue->next_unsaved;
    queues->unsaved_count--;
    queue->unsaved = false;
    sq_queue_release(queue);
}

void sq_queues_free(sq_queues *queues)
{
    while (queues->unsaved)
        sq_queues_saved(queues);
    for (size_t i = 0; i < queues->count; i++)
        sq_queue_release(queues->items[i]);
    free((void *)queues->items);
    *queues = (sq_queues){0};
}
