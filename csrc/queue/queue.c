#include "queue/queue.h"

void sq_queue_release(sq_queue *queue)
{
    if (queue)
        sq_queue_state_release(&queue->state);
}

uint64_t sq_queue_id(const sq_queue *queue)
{
    return queue->state.id;
}

void sq_queue_set_context(sq_queue *queue, void *context)
{
    queue->context = context;
}

void *sq_queue_context(const sq_queue *queue)
{
    return queue->context;
}
