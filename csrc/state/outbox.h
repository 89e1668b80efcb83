/* The dead-letter outbox: for each queue, the order in which its messages died.
 *
 * An entry is only a pointer to a run of dying messages. Nothing removes it along with them:
 * whoever reads the outbox discards the entries that lead nowhere. Entries are numbered across all
 * queues and all opens. */
#ifndef SQ_OUTBOX_H
#define SQ_OUTBOX_H

#include "state/records.h"
#include "state/state.h"

static inline sq_key sq_outbox_key(uint64_t queue, uint64_t number)
{
    return sq_key_of(SQ_KIND_OUTBOX, queue, number);
}

SQ_OUTLINED sq_status sq_outbox_add(sq_state *state, sq_queue_state *queue, sq_run run,
                                    sq_call *call);

/* Counts those that a checkpoint has. Damage is left for whoever reads them to report. */
void sq_outbox_count(sq_state *state, sq_call *call);

/* The queue's first entry, under `outbox_cursor`, or NULL. It sets `outbox_from` to its number. */
sq_status sq_outbox_first(sq_state *state, sq_queue_state *queue, sq_item **item, sq_call *call);

/* The first of an entry's messages that is still dying, under the queue's cursor; or NULL. */
sq_status sq_outbox_follow(sq_state *state, sq_queue_state *queue, sq_outbox_entry_value run,
                           sq_item **entry, sq_call *call);

/* Passes over the first entry, which then waits for the next open. */
static inline void sq_outbox_skip(sq_state *state, sq_queue_state *queue)
{
    state->outbox_entries -= state->outbox_entries > 0;
    queue->outbox_from++;
}

/* Removes the entry with this key, if it is there. */
sq_status sq_outbox_discard(sq_state *state, sq_key key, sq_call *call);

#endif
