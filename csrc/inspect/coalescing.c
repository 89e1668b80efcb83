#include "inspect/coalescing.h"

#include <inttypes.h>

#include "state/coalescing.h"

/* In place of a key's lane. The id of a message that was never stored may be given to the next. */
#define NO_HOLDER INT64_MAX

static uint64_t slot_of(const sq_key_value *key)
{
    return sq_key_slot(key->queue, &key->digest);
}

static bool slot_is_hidden(const sq_key_survey *keys, uint64_t slot)
{
    return sq_in_hole(keys->holes, sq_key_of(SQ_KIND_KEY, 0, slot));
}

/* ---- From the index ---- */

sq_status sq_take_key(sq_key_survey *keys, const sq_item *item)
{
    if (item->keyed.id >= SQ_MAX_ID || slot_of(&item->keyed) != item->key.minor) {
        keys->some_wrong = true;
        return sq_report_nonsense(keys->source, "a coalescing key");
    }
    keys->unclaimed++;
    return sq_note_put(keys->salvage, SQ_TABLE_KEYS, item->key.minor,
                       &(sq_note){.key = item->keyed});
}

sq_status sq_count_key(sq_key_survey *keys, const sq_item *entry)
{
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(keys->salvage, SQ_TABLE_KEYS, entry->entry.key_slot, &note, &found));
    keys->unclaimed -=
        found && note.key.id == entry->key.minor && note.key.lane == sq_lane_of(entry->key);
    return SQ_OK;
}

/* The converse is no damage: a later message may take the slot from one that stays. */
sq_status sq_check_keys(sq_key_survey *keys)
{
    if (keys->unclaimed <= 0 || sq_kind_has_holes(keys->holes, SQ_KIND_ENTRY))
        return SQ_OK;
    keys->some_wrong = true;
    return sq_report(keys->source, sq_miscount(0),
                     "some coalescing keys name no message that has them: %" PRId64,
                     keys->unclaimed);
}

/* ---- From the log ---- */

/* `message` is the salvage index's latest. */
static sq_status give_slot(sq_salvage_index *salvage, sq_item *message, uint64_t slot,
                           uint64_t keyed_at)
{
    sq_salvage_index_change(salvage);
    message->flags |= SQ_FLAG_KEYED;
    return sq_put_slot(salvage, message->key, slot, keyed_at);
}

/* A message that is transient, has gone or was never stored still takes the key from an older one.
 */
sq_status sq_replay_key(sq_key_survey *keys, const sq_record *record, uint64_t position, bool early)
{
    sq_key_value key = {record->object, record->message.first, record->message.lane,
                        record->digest};
    uint64_t slot = slot_of(&key);
    sq_item *message;
    SQ_TRY(sq_salvage_index_get(keys->salvage, sq_message_key(key.id, key.queue), &message));
    bool lasts = message && !(message->flags & SQ_NOTE_TRANSIENT);
    if (lasts)
        SQ_TRY(give_slot(keys->salvage, message, slot, position));
    else
        key.lane = NO_HOLDER;
    if (early && !slot_is_hidden(keys, slot))
        return SQ_OK;
    return sq_note_put(keys->salvage, SQ_TABLE_KEYS, slot, &(sq_note){.key = key});
}

sq_status sq_rejoin_keys(sq_key_survey *keys)
{
    sq_salvage_index *salvage = keys->salvage;
    for (uint64_t slot = 0;; slot++) {
        sq_note note;
        sq_item *message;
        bool found;
        SQ_TRY(sq_note_next(salvage, SQ_TABLE_KEYS, &slot, &note, &found));
        if (!found)
            return SQ_OK;
        SQ_TRY(
            sq_salvage_index_get(salvage, sq_message_key(note.key.id, note.key.queue), &message));
        if (message && (message->flags & SQ_NOTE_BARE) && note.key.lane != NO_HOLDER)
            SQ_TRY(give_slot(salvage, message, slot, 0));
    }
}

/* ---- What a message is left with ---- */

sq_status sq_find_key(sq_key_survey *keys, const sq_item *message, const sq_extras *extras,
                      uint64_t missing_until, sq_placement *placement)
{
    uint64_t id = sq_message_id(message->key);
    sq_note note;
    bool found;
    if (message->flags & SQ_NOTE_LETTER)
        return SQ_OK;
    if (!(message->flags & SQ_FLAG_KEYED)) {
        placement->key_unsure =
            (message->flags & SQ_NOTE_BARE) &&
            (keys->lacks_late_log || sq_kind_has_holes(keys->holes, SQ_KIND_KEY));
        return SQ_OK;
    }
    SQ_TRY(sq_note_get(keys->salvage, SQ_TABLE_KEYS, extras->slot, &note, &found));
    placement->keyed = found && note.key.id == id;
    placement->key = note.key.digest;
    /* A later message may have taken the key in a part of the log that is gone. */
    bool hidden = slot_is_hidden(keys, extras->slot) && extras->keyed_at < missing_until;
    placement->key_unsure =
        (keys->some_wrong && !placement->keyed) || (hidden && note.key.id <= id);
    return SQ_OK;
}
