/* Reading a queue's next dead letter, and moving it to other queues in one frame. */
#ifndef SQ_DEAD_LETTERS_H
#define SQ_DEAD_LETTERS_H

#include "queue/queue.h"

/* Finds the outbox entry of the first letter of a queue that the call holds, and discards those
 * before it. `*number` is SQ_NO_LETTER if there is none. */
sq_status sq_find_letter(sq_engine *engine, sq_queue *queue, uint64_t *number, sq_item **entry,
                         sq_call *call);

#define SQ_NO_LETTER UINT64_MAX

/* For the entry that was found. Damage does not stop it: the letter goes on, for the fetch that
 * meets it to report. */
sq_status sq_read_letter(sq_engine *engine, sq_queue *queue, sq_item entry, sq_dead_letter *letter,
                         sq_call *call);

/* As in sq_dead_letter_move. */
typedef struct sq_letter_move {
    sq_dead_letter *letter;
    sq_queue *const *queues;
    size_t queue_count;
    sq_bytes history;
    uint8_t *verdicts;
    sq_queue *blocker; /* set with SQ_REFUSED */
    bool is_stored;    /* set if some queue has it now */
} sq_letter_move;

/* An action, for an sq_letter_move. */
sq_status sq_move_letter(sq_engine *engine, void *arguments, sq_call *call);

#endif
