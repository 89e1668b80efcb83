/* The journal's fast path: one record about one message, in a leaf that is already dirty.
 *
 * Then there is nothing to load and no disk space to secure, so the record is written straight into
 * the ring. It has the same bytes as on the general path, and the same function applies it. Each
 * function is false, having changed nothing, if the general path has to do the work. */
#ifndef SQ_JOURNAL_FAST_PATH_H
#define SQ_JOURNAL_FAST_PATH_H

#include "log/fast_path.h"
#include "state/entries.h"
#include "state/references.h"
#include "wal/journal.h"

static inline sq_status sq_fast_apply(sq_journal *journal, const sq_record *record,
                                      const sq_operand *only, sq_call *call)
{
    sq_status status = sq_apply_record(&(sq_applier){journal->state, NULL, call, only}, record);
    return status == SQ_OK ? SQ_OK : sq_journal_fail(journal, status, call);
}

static inline sq_status sq_fast_log(sq_journal *journal, const sq_fast_frame *frame, bool durable,
                                    sq_call *call)
{
    sq_fast_end(&journal->state->log, frame);
    sq_journal_notify(journal, durable);
    if (journal->state->log.ring.mapped)
        return SQ_OK;
    call->insists = true;
    sq_status status = sq_log_outlive_kill(&journal->state->log, call);
    call->insists = false;
    return status;
}

/* A PUBLISH of one message to one queue. It fills in the operand's payload. */
static inline bool sq_fast_publish(sq_journal *journal, const sq_publish *publish, sq_operand *only,
                                   sq_bytes body, sq_bytes envelope, sq_status *status,
                                   sq_call *call)
{
    sq_key key = sq_entry_key(only->queue->generation, only->target.lane, publish->first_id);
    sq_fast_frame frame;
    sq_record record;
    if (!sq_may_add_in_place(journal->space) ||
        !(sq_cursor_has_room_for(&only->lane->tail, key) ||
          sq_tree_regain_room(&journal->state->tree, &only->lane->tail, key, call)) ||
        !sq_fast_begin(&journal->state->log, body.size + envelope.size, &frame))
        return false;
    only->payload = sq_fast_payload(&frame, body, envelope);
    frame.records =
        sq_write_target(sq_write_publish(frame.records, publish), publish, only->target);
    if (!only->target.transient)
        sq_commits_expect(journal->commits, publish->first_id, 1);
    *status = sq_fast_log(journal, &frame, !only->target.transient, call);
    record.type = SQ_RECORD_PUBLISH;
    record.publish = *publish;
    if (*status == SQ_OK)
        *status = sq_fast_apply(journal, &record, only, call);
    return true;
}

/* Whether the entry under the cursor can change, or go, with no page to load or to dirty. */
static inline bool sq_is_at_hand(sq_state *state, const sq_cursor *cursor, const sq_item *entry)
{
    if ((sq_stands_alone(entry) && cursor->leaf->dirty) || sq_is_memory_only(entry))
        return true;
    return (entry->flags & SQ_FLAG_SHARED) && !sq_has_attachment(entry) && cursor->leaf->dirty &&
           sq_references_are_at_hand(state, entry->entry.address);
}

/* A DELIVER or a REMOVE of an entry that is at hand. */
static inline bool sq_fast_change(sq_journal *journal, const sq_record *record,
                                  const sq_operand *only, sq_status *status, sq_call *call)
{
    sq_run run = {only->entry->key.minor, 1, sq_lane_of(only->entry->key)};
    sq_fast_frame frame;
    *status = SQ_OK;
    if (sq_entry_is_durable(only->entry)) {
        if (!sq_fast_begin(&journal->state->log, 0, &frame))
            return false;
        frame.records = sq_write_last_run(sq_write_record(frame.records, record), run);
        *status = sq_fast_log(journal, &frame, true, call);
    } else if (journal->state->is_shared) {
        return false;
    }
    if (*status == SQ_OK)
        *status = sq_fast_apply(journal, record, only, call);
    return true;
}

#endif
