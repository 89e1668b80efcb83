#include "inspect/coalescing.h"

#include <inttypes.h>

static uint64_t slot_of(const sq_key_value *key)
{
    uint64_t start;
    memcpy(&start, key->digest.bytes, sizeof start);
    return start + key->queue;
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

/* The converse is no damage: a later message takes the slot from one that has been delivered. */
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
static sq_status give_slot(sq_salvage_index *salvage, sq_item *message, uint64_t slot)
{
    sq_salvage_index_change(salvage);
    message->flags |= SQ_FLAG_KEYED;
    return sq_put_slot(salvage, message->key, slot);
}

sq_status sq_replay_key(sq_key_survey *keys, const sq_record *record, bool early)
{
    sq_key_value key = {record->object, record->message.first, record->message.lane,
                        record->digest};
    uint64_t slot = slot_of(&key);
    sq_item *message;
    SQ_TRY(sq_salvage_index_get(keys->salvage, sq_message_key(key.id, key.queue), &message));
    if (!message || (message->flags & SQ_NOTE_TRANSIENT))
        return SQ_OK;
    if (!early || (message->flags & SQ_NOTE_REBUILT))
        SQ_TRY(give_slot(keys->salvage, message, slot));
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
        if (message && (message->flags & SQ_NOTE_BARE))
            SQ_TRY(give_slot(salvage, message, slot));
    }
}

/* ---- What a message is left with ---- */

sq_status sq_find_key(sq_key_survey *keys, const sq_item *message, sq_placement *placement)
{
    uint64_t id = sq_message_id(message->key);
    sq_extras extras;
    sq_note note;
    bool found;
    if (!(message->flags & SQ_FLAG_KEYED) || (message->flags & SQ_NOTE_LETTER) ||
        !sq_is_replaceable(placement))
        return SQ_OK;
    SQ_TRY(sq_get_extras(keys->salvage, message->key, &extras));
    SQ_TRY(sq_note_get(keys->salvage, SQ_TABLE_KEYS, extras.slot, &note, &found));
    placement->keyed = found && note.key.id == id;
    placement->key = note.key.digest;
    placement->key_lost =
        !placement->keyed &&
        (keys->some_wrong || (note.key.id < id && slot_is_hidden(keys, extras.slot)));
    return SQ_OK;
}
