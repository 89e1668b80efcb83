#include "queue/pending.h"

#include <stdlib.h>

#include "state/coalescing.h"

sq_status sq_pending_reserve(sq_pending *pending, size_t most, sq_call *call)
{
    if (most == 0)
        return SQ_OK;
    pending->slot_count = 2 * most;
    pending->keys = malloc(most * sizeof *pending->keys);
    pending->removals = malloc(most * sizeof *pending->removals);
    pending->key_slots = calloc(pending->slot_count, sizeof(uint32_t));
    pending->removal_slots = calloc(pending->slot_count, sizeof(uint32_t));
    return pending->keys && pending->removals && pending->key_slots && pending->removal_slots
               ? SQ_OK
               : SQ_FAIL_MEMORY(call);
}

void sq_pending_free(sq_pending *pending)
{
    free(pending->keys);
    free(pending->removals);
    free(pending->key_slots);
    free(pending->removal_slots);
}

void sq_pending_clear(sq_pending *pending, sq_call *call)
{
    if (pending->key_count + pending->removal_count == 0)
        return;
    for (size_t i = 0; i < pending->slot_count; i++, sq_count_work(call, i % 64 == 0))
        pending->key_slots[i] = pending->removal_slots[i] = 0;
    pending->key_count = pending->removal_count = 0;
}

static size_t first_slot(const sq_pending *pending, uint64_t number)
{
    return ((number * UINT64_C(0x9e3779b97f4a7c15)) >> 32) % pending->slot_count;
}

/* Each of these two gives the slot that has it, or else the empty one that is to. */
static uint32_t *key_slot(const sq_pending *pending, const sq_queue *queue, const sq_digest *digest)
{
    for (size_t i = first_slot(pending, sq_key_slot(queue->state.id, digest));; i++) {
        uint32_t *slot = &pending->key_slots[i % pending->slot_count];
        if (*slot == 0)
            return slot;
        const sq_pending_key *key = &pending->keys[*slot - 1];
        if (key->queue == queue && memcmp(key->digest, digest, sizeof *digest) == 0)
            return slot;
    }
}

static uint32_t *removal_slot(const sq_pending *pending, const sq_queue *queue, uint64_t id)
{
    for (size_t i = first_slot(pending, id + (queue->state.id << 24));; i++) {
        uint32_t *slot = &pending->removal_slots[i % pending->slot_count];
        if (*slot == 0)
            return slot;
        const sq_pending_removal *removal = &pending->removals[*slot - 1];
        if (removal->queue == queue && removal->receipt.id == id)
            return slot;
    }
}

sq_pending_key *sq_pending_find_key(const sq_pending *pending, const sq_queue *queue,
                                    const sq_digest *digest)
{
    uint32_t place = *key_slot(pending, queue, digest);
    return place > 0 ? &pending->keys[place - 1] : NULL;
}

sq_pending_key *sq_pending_add_key(sq_pending *pending, const sq_queue *queue,
                                   const sq_digest *digest)
{
    uint32_t *slot = key_slot(pending, queue, digest);
    if (*slot == 0) {
        pending->keys[pending->key_count++] = (sq_pending_key){queue, .digest = digest};
        *slot = (uint32_t)pending->key_count;
    }
    return &pending->keys[*slot - 1];
}

bool sq_pending_removes(const sq_pending *pending, const sq_queue *queue, uint64_t id)
{
    return *removal_slot(pending, queue, id) != 0;
}

void sq_pending_remove(sq_pending *pending, sq_queue *queue, const sq_waiting *message,
                       sq_removal reason)
{
    pending->removals[pending->removal_count++] =
        (sq_pending_removal){queue, message->receipt, reason, message->freed};
    if (message->verdict)
        *message->verdict = SQ_SUPERSEDED;
    else
        *removal_slot(pending, queue, message->receipt.id) = (uint32_t)pending->removal_count;
    queue->pending = pending;
    queue->requested_removals += message->is_ready && !message->verdict;
    queue->requested -= message->is_ready;
    queue->requested_bytes -= message->is_ready ? message->body_size : 0;
}
