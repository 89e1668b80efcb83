/* What the steps of a transaction that have been judged will do to keys and to waiting messages.
 * None of it is in the index until the whole is applied, so each later step looks here first. */
#ifndef SQ_PENDING_H
#define SQ_PENDING_H

#include "queue/queue.h"

/* A waiting message, as a step that replaces or cancels it needs to know it. */
typedef struct sq_waiting {
    bool exists, is_ready, has_expired;
    uint32_t body_size;
    uint32_t freed;     /* bytes of the disk, by its removal */
    sq_receipt receipt; /* its id is 0 if an earlier step makes it */
    uint8_t *verdict;   /* of that step */
} sq_waiting;

typedef struct sq_pending_key {
    const sq_queue *queue;
    const sq_digest *digest;
    sq_waiting latest;
    bool is_seen, is_seen_durably; /* a step opens its window; and one that outlives a reopen */
} sq_pending_key;

typedef struct sq_pending_removal {
    sq_queue *queue;
    sq_receipt receipt;
    sq_removal reason;
    uint32_t freed;
} sq_pending_removal;

/* Each kind has a table by open addressing, whose slots hold a place in its list, plus 1. */
typedef struct sq_pending {
    sq_pending_key *keys;
    sq_pending_removal *removals;
    uint32_t *key_slots, *removal_slots;
    size_t key_count, removal_count, slot_count;
    /* Judging a step may expire, wake or reserve messages, on which earlier verdicts rest. All are
     * then judged once more, and that time nothing is changed. */
    bool is_outdated, is_final;
} sq_pending;

/* For up to `most` of each kind. It needs no lock. Start with all zeros, and free it in any case.
 */
sq_status sq_pending_reserve(sq_pending *pending, size_t most, sq_call *call);
void sq_pending_free(sq_pending *pending);

/* For another attempt. It may pause. */
void sq_pending_clear(sq_pending *pending, sq_call *call);

/* The first is NULL if no step has used the key. The second then adds it. */
sq_pending_key *sq_pending_find_key(const sq_pending *pending, const sq_queue *queue,
                                    const sq_digest *digest);
sq_pending_key *sq_pending_add_key(sq_pending *pending, const sq_queue *queue,
                                   const sq_digest *digest);

bool sq_pending_removes(const sq_pending *pending, const sq_queue *queue, uint64_t id);

/* One that an earlier step makes is then never stored. */
void sq_pending_remove(sq_pending *pending, sq_queue *queue, const sq_waiting *message,
                       sq_removal reason);

#endif
