/* The ways out of a queue that make dead letters, where it has somewhere to send them. */
#ifndef SQ_EXITS_H
#define SQ_EXITS_H

#include "engine/journal.h"

enum {
    SQ_STEP = 2048 /* the most messages in one frame of a long job */
};

static inline sq_selection sq_select_exit(sq_store *store, sq_queue *queue, sq_removal reason)
{
    sq_record record = sq_removal_record(reason);
    if (queue->runtime.policy.dead_letters && reason != SQ_REMOVED_BY_ACK)
        record.type = SQ_RECORD_DEAD_LETTER;
    return sq_select_begin(store, queue, record);
}

SQ_OUTLINED sq_status sq_make_room_for_outbox(sq_store *store, uint64_t count, sq_call *call);

/* Writes the selection, and counts it under its reason. */
static inline sq_status sq_write_exit(sq_store *store, sq_selection *selection, sq_call *call)
{
    if (selection->record.type == SQ_RECORD_DEAD_LETTER && selection->count > 0)
        SQ_TRY(sq_make_room_for_outbox(store, selection->count, call));
    SQ_TRY(sq_select_write(store, selection, call));
    selection->queue->runtime.removed[selection->record.reason] += selection->count;
    return SQ_OK;
}

/* Whether so many dead letters wait that a full disk has room for no more. */
bool sq_routing_is_behind(const sq_store *store);

/* Whether a step that has taken so many may take one more. On a full disk this cuts it down to what
 * fits. */
bool sq_step_has_room(sq_store *store, const sq_selection *step, uint64_t taken, sq_call *call);

/* Whether it has had all the deliveries that its queue allows. */
static inline bool sq_is_exhausted(const sq_queue *queue, uint32_t deliveries)
{
    return deliveries > queue->runtime.policy.max_deliveries - 1;
}

/* Whether a ready message may never be delivered. */
static inline bool sq_is_unfit(const sq_store *store, const sq_queue *queue, const sq_item *entry,
                               int64_t *now)
{
    return sq_has_passed(store, entry->deadline, now) ||
           sq_is_exhausted(queue, entry->entry.deliveries);
}

/* One frame's worth of ready messages that leave for one reason. */
typedef struct sq_exodus sq_exodus;
struct sq_exodus {
    sq_queue *queue;
    sq_removal reason;
    sq_query query;
    uint64_t most;
    /* It ends at the first match for which this is false. */
    bool (*takes)(const sq_exodus *exodus, const sq_item *entry);
    int64_t now;
    uint64_t count, bytes; /* taken so far */
    bool more;             /* it ended for its size */
};

SQ_OUTLINED sq_status sq_exodus_run(sq_store *store, sq_exodus *exodus, sq_call *call);

#endif
