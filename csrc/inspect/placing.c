#include "inspect/placing.h"

/* Whether the index would have had this entry in one of its holes. If the queue's own record is
 * lost too, it may have moved to a generation that no surviving record names. */
static bool is_hidden(const sq_replay_cursor *r, const sq_known_queue *queue, int32_t lane,
                      uint64_t id)
{
    if (!queue->indexed && !queue->has_entries)
        return sq_kind_has_holes(&r->survey->holes, SQ_KIND_ENTRY);
    return sq_in_hole(&r->survey->holes, sq_entry_key(queue->generation, lane, id));
}

static bool shared_is_hidden(const sq_replay_cursor *r, uint64_t address)
{
    return sq_in_hole(&r->survey->holes, sq_key_of(SQ_KIND_SHARED, 0, address));
}

static sq_item new_message(const sq_replay_cursor *r, sq_extent payload, unsigned flags)
{
    bool rebuilt = r->early || !r->survey->has_root;
    sq_item message = {
        .deadline = SQ_NEVER,
        .flags = (uint8_t)(flags | (rebuilt ? SQ_NOTE_REBUILT : 0)),
        .entry = {.address = payload.position,
                  .size = payload.size,
                  .checksum = payload.checksum,
                  .body_size = payload.size},
    };
    *sq_standing_of(&message) = (sq_standing){.mark = SQ_MARK_READY};
    *sq_placed_at(&message) = r->frame->position;
    *sq_counted_from(&message) = flags & SQ_NOTE_BARE ? 0 : (int64_t)r->frame->position;
    return message;
}

/* ---- Shared payloads ---- */

/* What a record says of a shared payload. */
typedef struct sighting {
    uint64_t address;
    sq_extent payload;
    bool is_first, is_history;
} sighting;

/* Before the checkpoint, a shared payload that the index does not count is known to be dead. */
static sq_status note_shared(sq_replay_cursor *r, sighting seen, bool *live)
{
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(r->salvage, SQ_TABLE_SHARED, seen.address, &note, &found));
    *live = found || !r->early || shared_is_hidden(r, seen.address);
    if (!*live || note.shared.published)
        return SQ_OK;
    if (!note.shared.indexed)
        note.shared.payload = seen.payload;
    note.shared.located = true;
    note.shared.published = seen.is_first;
    note.shared.is_history |= seen.is_history;
    return sq_note_put(r->salvage, SQ_TABLE_SHARED, seen.address, &note);
}

/* Dead letters in the index may have taken over this message's payload, by a lost MOVE. */
static sq_status locate_heirs(sq_replay_cursor *r, uint64_t id, sq_extent payload)
{
    uint64_t address = SQ_ADDRESSES_BY_ID + id;
    sq_note note;
    bool found = false;
    if (r->early && shared_is_hidden(r, address))
        SQ_TRY(sq_note_get(r->salvage, SQ_TABLE_SHARED, address, &note, &found));
    return found ? note_shared(r, (sighting){address, .payload = payload}, &found) : SQ_OK;
}

/* ---- PUBLISH, MOVE and HISTORY ---- */

/* `address` is 0 unless the payload is shared. */
static sq_status place(sq_replay_cursor *r, const sq_publish *publish, sq_target target,
                       uint64_t id, sighting seen)
{
    sq_known_queue *queue = NULL;
    sq_key key = sq_message_key(id, target.queue);
    if (!target.transient)
        SQ_TRY(sq_survey_queue(r->survey, target.queue, &queue));
    if (seen.payload.size < publish->envelope_size ||
        (queue && (queue->gone || (r->early && !is_hidden(r, queue, target.lane, id)))))
        return SQ_OK;
    sq_item message = new_message(r, seen.payload,
                                  (seen.address ? SQ_FLAG_SHARED : 0) |
                                      (target.transient ? SQ_NOTE_TRANSIENT : 0));
    message.entry.address = seen.address ? seen.address : seen.payload.position;
    message.deadline = target.deadline;
    message.priority = (uint8_t)sq_clamp(publish->priority, 0, UINT8_MAX);
    SQ_TRY(sq_set_lane(r->salvage, key, &message, target.lane));
    message.entry.body_size -= publish->envelope_size;
    message.entry.enqueued_at = publish->enqueued_at;
    if (target.dying) {
        sq_standing_of(&message)->mark = SQ_MARK_DYING;
        sq_standing_of(&message)->reason = SQ_REMOVED_BY_OVERFLOW;
    } else if (publish->delay > 0) {
        sq_standing_of(&message)->mark = SQ_MARK_DELAYED;
        SQ_TRY(sq_put_due(r->salvage, key, publish->enqueued_at + publish->delay));
    }
    return sq_salvage_index_put(r->salvage, key, &message);
}

static sq_status place_all(sq_replay_cursor *r, const sq_publish *publish, sq_target target,
                           sq_frame payloads)
{
    for (uint64_t id = publish->first_id; id < publish->first_id + publish->count; id++) {
        uint64_t address = publish->target_count > 1 ? sq_frame_next_address(&payloads) : 0;
        sighting seen = {address, sq_frame_take_payload(&payloads), .is_first = true};
        bool live = true;
        SQ_TRY(address ? note_shared(r, seen, &live) : locate_heirs(r, id, seen.payload));
        if (live)
            SQ_TRY(place(r, publish, target, id, seen));
    }
    return SQ_OK;
}

static bool next_target(sq_replay_cursor *r, const sq_publish *publish, uint64_t *taken,
                        sq_target *target)
{
    if ((*taken)++ == publish->target_count)
        return false;
    *target = sq_get_target(&r->frame->records, publish);
    return !r->frame->records.failed;
}

static sq_status publish(sq_replay_cursor *r, const sq_publish *publish)
{
    sq_target target;
    for (uint64_t taken = 0; next_target(r, publish, &taken, &target);)
        SQ_TRY(place_all(r, publish, target, *r->frame));
    for (uint64_t i = 0; i < publish->count; i++)
        (void)sq_frame_take_payload(r->frame);
    return SQ_OK;
}

/* The record describes the payload, so the letter is placed even if its source is lost. */
static sq_status move(sq_replay_cursor *r, const sq_record *record)
{
    const sq_transfer *transfer = &record->transfer;
    sighting seen = {transfer->address, transfer->payload,
                     .is_first = transfer->address == SQ_ADDRESSES_BY_ID + transfer->source.first};
    sq_target target;
    sq_item *source;
    bool live;
    SQ_TRY(note_shared(r, seen, &live));
    for (uint64_t taken = 0; next_target(r, &record->publish, &taken, &target);)
        if (live)
            SQ_TRY(place(r, &record->publish, target, record->publish.first_id, seen));
    SQ_TRY(sq_salvage_index_get(r->salvage, sq_message_key(transfer->source.first, record->object),
                                &source));
    if (source && sq_may_change(r, source) && !r->frame->records.failed)
        sq_salvage_index_remove(r->salvage);
    return SQ_OK;
}

static sq_status history(sq_replay_cursor *r, const sq_publish *publish)
{
    uint64_t address = sq_frame_next_address(r->frame), id = publish->first_id;
    sq_target target;
    bool live, given = false;
    SQ_TRY(note_shared(r, (sighting){address, sq_frame_take_payload(r->frame), true, true}, &live));
    for (uint64_t taken = 0; next_target(r, publish, &taken, &target);) {
        sq_item *letter;
        SQ_TRY(sq_salvage_index_get(r->salvage, sq_message_key(id, target.queue), &letter));
        if (!letter || !sq_may_change(r, letter))
            continue;
        if (live) {
            sq_salvage_index_change(r->salvage);
            letter->flags |= SQ_NOTE_LETTER;
            given = true;
        } else {
            sq_salvage_index_remove(r->salvage);
        }
    }
    return given ? sq_note_put(r->salvage, SQ_TABLE_HISTORIES, id, &(sq_note){.address = address})
                 : SQ_OK;
}

/* ---- Compaction and spilling ---- */

static sq_status compact_owned(sq_replay_cursor *r, const sq_record *record)
{
    sq_extent copy = sq_frame_take_payload(r->frame);
    uint64_t id = record->message.first;
    sq_key key = sq_message_key(id, record->object);
    sq_known_queue *queue;
    sq_item *message;
    r->survey->highest_id = sq_max(r->survey->highest_id, id);
    SQ_TRY(locate_heirs(r, id, copy));
    SQ_TRY(sq_salvage_index_get(r->salvage, key, &message));
    if (message) {
        if (sq_may_change(r, message) && message->entry.size == copy.size) {
            sq_salvage_index_change(r->salvage);
            message->entry.address = copy.position;
            *sq_placed_at(message) = r->frame->position;
        }
        return SQ_OK;
    }
    /* It was live just now, so unless it is transient its publish record is lost. */
    SQ_TRY(sq_survey_queue(r->survey, record->object, &queue));
    bool after_gap = r->survey->missing_until > r->survey->root.position;
    if (queue->gone || !(after_gap || is_hidden(r, queue, record->message.lane, id)))
        return SQ_OK;
    sq_item bare = new_message(r, copy, SQ_NOTE_BARE | SQ_NOTE_REBUILT);
    SQ_TRY(sq_set_lane(r->salvage, key, &bare, record->message.lane));
    return sq_salvage_index_put(r->salvage, key, &bare);
}

static sq_status compact_shared(sq_replay_cursor *r, const sq_record *record)
{
    sq_extent copy = sq_frame_take_payload(r->frame);
    uint64_t address = record->object;
    bool is_late = address >= r->survey->root.position && address < SQ_ADDRESSES_BY_ID, found;
    sq_note note;
    SQ_TRY(sq_note_get(r->salvage, SQ_TABLE_SHARED, address, &note, &found));
    if (!found && !is_late && !shared_is_hidden(r, address))
        return SQ_OK;
    if (r->early && note.shared.indexed)
        return SQ_OK;
    note.shared.payload = copy;
    note.shared.compacted = note.shared.located = true;
    return sq_note_put(r->salvage, SQ_TABLE_SHARED, address, &note);
}

/* The message is transient. It is noted so that a copy of it does not pass for an orphan. */
static sq_status spill(sq_replay_cursor *r, const sq_record *record)
{
    sighting seen = {SQ_ADDRESSES_BY_ID + record->message.first, sq_frame_take_payload(r->frame),
                     .is_first = true};
    bool live;
    return record->object == 0 ? note_shared(r, seen, &live) : SQ_OK;
}

sq_status sq_replay_placing(sq_replay_cursor *r, const sq_record *record)
{
    switch (record->type) {
    case SQ_RECORD_PUBLISH:
        return publish(r, &record->publish);
    case SQ_RECORD_MOVE:
        return move(r, record);
    case SQ_RECORD_HISTORY:
        return history(r, &record->publish);
    case SQ_RECORD_COMPACT_OWNED:
        return compact_owned(r, record);
    case SQ_RECORD_COMPACT_SHARED:
        return compact_shared(r, record);
    default:
        return spill(r, record);
    }
}
