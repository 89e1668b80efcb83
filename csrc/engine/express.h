/* The express path: one message, on one queue, in a leaf that is already dirty.
 *
 * Then there is nothing to load, no disk space to secure and nothing that can fail halfway, so the
 * frame is written in place and applied at once. Each function returns false, having changed
 * nothing, if the journal has to do it. Both ways log the same bytes. */
#ifndef SQ_EXPRESS_H
#define SQ_EXPRESS_H

#include "engine/journal.h"
#include "log/fast_path.h"
#include "state/entries.h"
#include "state/references.h"

/* Takes the lock for a call that will neither wait nor have anything to follow up, if it is free
 * and the store needs nothing of its callers. End with sq_unlock. */
static inline bool sq_enter_express(sq_store *store)
{
    if (sq_is_inherited(store) || store->config.sync_always ||
        pthread_mutex_trylock(&store->lock) != 0)
        return false;
    if (store->phase == SQ_PHASE_OPEN && !store->failed && store->paging.count == 0 &&
        !sq_is_behind(store))
        return true;
    sq_unlock(store);
    return false;
}

static inline bool sq_express_publish(sq_store *store, sq_queue *queue, sq_lane *lane,
                                      const sq_publish *publish, sq_target target, sq_bytes body,
                                      sq_bytes envelope)
{
    sq_state *state = &store->state;
    sq_key key = sq_entry_key(queue->generation, target.lane, publish->first_id);
    sq_fast_frame frame;
    if (sq_has_disk_limits(store) || !sq_spares_are_stocked(&state->log.spares) ||
        !sq_fast_begin(&state->log, body.size + envelope.size, &frame))
        return false;
    sq_item *entry = sq_tree_extend(&lane->tail, key);
    if (!entry)
        return false;
    sq_extent payload = sq_fast_payload(&frame, body, envelope);
    frame.records = sq_write_target(sq_write_publish(frame.records, publish), publish, target);
    sq_fast_end(&state->log, &frame);

    sq_fill_entry(state, queue, lane, entry, publish, target, payload, 0);
    sq_references_pin(&state->log.segments, sq_segments_last(&state->log.segments), payload.size);
    state->next_id++;
    sq_journal_notify(store, !target.transient);
    return true;
}

static inline bool sq_is_plain(const sq_cursor *cursor, const sq_item *entry)
{
    return sq_stands_alone(entry) && cursor->leaf->dirty;
}

static inline bool sq_is_express(sq_store *store, const sq_cursor *cursor, const sq_item *entry)
{
    if (sq_is_plain(cursor, entry) || sq_is_memory_only(entry))
        return true;
    return (entry->flags & SQ_FLAG_SHARED) && !sq_has_attachment(entry) && cursor->leaf->dirty &&
           sq_references_are_at_hand(&store->state, entry->entry.address);
}

/* Logs a DELIVER or REMOVE of an entry that is express, for the caller to apply. */
static inline bool sq_express_log(sq_store *store, const sq_record *record, const sq_item *entry)
{
    sq_run run = {.first = entry->key.minor, .count = 1, .lane = sq_lane_of(entry->key)};
    sq_fast_frame frame;
    if (!sq_entry_is_durable(entry))
        return true;
    if (!sq_fast_begin(&store->state.log, 0, &frame))
        return false;
    frame.records = sq_write_last_run(sq_write_record(frame.records, record), run);
    sq_fast_end(&store->state.log, &frame);
    sq_journal_notify(store, true);
    return true;
}

#endif
