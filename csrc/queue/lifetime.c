#include "queue/lifetime.h"

#include <stdlib.h>

#include "queue/notifications.h"

void sq_queue_start(sq_engine *engine, sq_queue *queue)
{
    queue->engine = engine;
    queue->policy.message_ttl = queue->sweep_at = queue->wake_at = SQ_NEVER;
    if (queue->state.counts.unacked > 0) /* after a takeover, so some may have leases */
        queue->wake_at = 0;
}

void sq_queue_stop(sq_queue *queue)
{
    sq_queue_wake_all(queue);
    free(queue->route);
    free(queue->reserved.items);
    free(queue->waits.longer);
    queue->route = NULL;
    queue->waits.longer = NULL;
    queue->reserved = (sq_receipts){0};
}
