/* Turning an entry into a delivery. The entry may point into a page. */
#ifndef SQ_READING_H
#define SQ_READING_H

#include "state/entries.h"
#include "state/references.h"
#include "state/residents.h"

static inline bool sq_was_persistent(const sq_item *entry)
{
    return sq_entry_is_durable(entry) || (entry->flags & SQ_FLAG_PERSISTENT);
}

/* All but its payloads. */
static inline void sq_describe_entry(const sq_item *entry, sq_delivery *delivery)
{
    delivery->receipt = sq_receipt_of(entry);
    delivery->payload = delivery->history = NULL;
    delivery->body = NULL;
    delivery->enqueued_at = entry->entry.enqueued_at;
    delivery->expires_at = entry->deadline;
    delivery->due_at = entry->entry.due;
    delivery->body_size = entry->entry.body_size;
    delivery->priority = sq_priority_of(entry);
    delivery->is_delayed = entry->mark == SQ_MARK_DELAYED;
    delivery->persistent = sq_was_persistent(entry);
}

static inline sq_status sq_read_payload(sq_state *state, sq_queue_state *queue,
                                        const sq_item *entry, sq_payload **payload, sq_call *call)
{
    const sq_residents *residents = sq_lane_of_entry(queue, entry)->residents;
    sq_extent extent;
    *payload = residents || sq_is_memory_only(entry) ? sq_body_in_ram(residents, entry) : NULL;
    if (*payload)
        return SQ_OK;
    SQ_TRY(sq_references_locate(state, entry, &extent, call));
    return sq_reader_load(&state->reader, &queue->stream, extent, payload, call);
}

/* The same for an entry that stands alone, in a lane with no residents. False if it would take a
 * read, or if anything is wrong. */
static inline bool sq_copy_payload_at_hand(sq_state *state, sq_queue_state *queue,
                                           const sq_item *entry, sq_payload *copy)
{
    sq_extent extent = {entry->entry.address, entry->entry.size, entry->entry.checksum};
    return sq_reader_copy_at_hand(&state->reader, &queue->stream, extent, copy->bytes);
}

SQ_OUTLINED sq_status sq_read_history(sq_state *state, uint64_t address, sq_payload **history,
                                      sq_call *call);

static inline void sq_delivery_release(const sq_delivery *delivery)
{
    sq_payload_release(delivery->payload);
    if (delivery->history)
        sq_payload_release(delivery->history);
    if (delivery->body)
        sq_body_reader_release(delivery->body);
}

/* For an entry whose payload is in the log. */
SQ_OUTLINED sq_status sq_open_body(sq_state *state, const sq_item *entry, sq_delivery *delivery,
                                   sq_call *call);

/* If its body or its history is damaged, the error carries its id. */
static inline sq_status sq_read_message(sq_state *state, sq_queue_state *queue,
                                        const sq_item *entry, bool streamed, sq_delivery *delivery,
                                        sq_call *call)
{
    uint64_t history = sq_history_of(entry);
    sq_describe_entry(entry, delivery);
    sq_status status = streamed ? sq_open_body(state, entry, delivery, call)
                                : sq_read_payload(state, queue, entry, &delivery->payload, call);
    if (status == SQ_OK && history)
        status = sq_read_history(state, history, &delivery->history, call);
    if (status == SQ_OK)
        return SQ_OK;
    sq_delivery_release(delivery);
    delivery->payload = delivery->history = NULL;
    delivery->body = NULL;
    if (status == SQ_CORRUPT)
        call->message_id = delivery->receipt.id;
    return status;
}

#endif
