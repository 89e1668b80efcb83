/* The ways out of a queue that make dead letters, where it has somewhere to send them. */
#ifndef SQ_REMOVAL_H
#define SQ_REMOVAL_H

#include "queue/notifications.h"
#include "wal/selection.h"

enum {
    SQ_STEP = 2048 /* the most messages in one frame of a long job */
};

static inline sq_selection sq_select_removal(sq_engine *engine, sq_queue *queue, sq_removal reason)
{
    sq_record record = sq_removal_record(reason);
    if (queue->policy.dead_letters && reason != SQ_REMOVED_BY_ACK)
        record.type = SQ_RECORD_DEAD_LETTER;
    return sq_select_begin(engine->journal, &queue->state, record);
}

/* Writes the selection, and counts it under its reason. */
sq_status sq_write_removal(sq_engine *engine, sq_queue *queue, sq_selection *selection,
                           sq_call *call);

/* Whether so many dead letters wait that a full disk has room for no more. */
bool sq_outbox_is_crowded(const sq_engine *engine);

/* Whether a step that has taken so many may take one more. On a full disk this cuts it down to what
 * fits. */
bool sq_step_has_room(sq_engine *engine, const sq_selection *step, uint64_t taken, sq_call *call);

/* One frame's worth of ready messages that leave for one reason. */
typedef struct sq_removal_step sq_removal_step;
struct sq_removal_step {
    sq_queue *queue;
    sq_removal reason;
    sq_query query;
    uint64_t most;
    /* It ends at the first match for which this is false. */
    bool (*takes)(const sq_removal_step *step, const sq_item *entry);
    int64_t now;
    uint64_t count, bytes; /* taken so far */
    bool more;             /* it ended for its size */
};

SQ_OUTLINED sq_status sq_remove_ready(sq_engine *engine, sq_removal_step *step, sq_call *call);

#endif
