/* What a message's key does: it names the message, and may replace another, give way to another, or
 * mark the message as a duplicate. `pending` is NULL outside a transaction. All may pause. */
#ifndef SQ_QUEUE_KEYS_H
#define SQ_QUEUE_KEYS_H

#include "queue/pending.h"
#include "wal/journal.h"

/* The bytes of the disk that removing the message is sure to free, in time. */
static inline uint32_t sq_bytes_freed_by(const sq_item *entry)
{
    if (!sq_entry_is_durable(entry))
        return 0;
    return (uint32_t)sizeof *entry + (entry->flags & SQ_FLAG_SHARED ? 0 : entry->entry.size);
}

sq_status sq_find_waiting(sq_engine *engine, const sq_pending *pending, sq_queue *queue,
                          sq_selector which, sq_waiting *found, sq_call *call);

/* Gives SQ_ACCEPTED, SQ_DUPLICATE or SQ_KEY_TAKEN, and finds the message that it would replace. */
sq_status sq_judge_key(sq_engine *engine, const sq_pending *pending, sq_queue *queue,
                       const sq_messages *messages, uint8_t *verdict, sq_waiting *replaced,
                       sq_call *call);

/* For a step of a transaction that has been accepted. */
void sq_note_pending_key(sq_pending *pending, sq_queue *queue, const sq_messages *messages,
                         uint8_t *verdict, const sq_waiting *replaced);

/* The rest add records to the change that is being made. */

/* Does nothing if there is no such message any more. */
sq_status sq_put_removal(sq_engine *engine, sq_queue *queue, sq_receipt message, sq_removal reason,
                         sq_change *change, sq_call *call);

/* Removes the message that waits with the key, if it has never been delivered. */
sq_status sq_put_replacement(sq_engine *engine, sq_queue *queue, const sq_digest *key,
                             sq_change *change, sq_call *call);

/* Gives the key to a message that the change makes. On a table, `envelope` has the key's text. */
sq_status sq_put_key(sq_engine *engine, sq_queue *queue, sq_run message, const sq_digest *key,
                     sq_bytes envelope, sq_change *change, sq_call *call);

/* The part of that which a superseded message still does: it takes the key from any other. */
sq_status sq_put_takeover(sq_engine *engine, sq_queue *queue, sq_run message, const sq_digest *key,
                          sq_change *change, sq_call *call);

sq_status sq_put_window(sq_engine *engine, sq_queue *queue, const sq_digest *key, int64_t until,
                        bool is_transient, sq_change *change, sq_call *call);

#endif
