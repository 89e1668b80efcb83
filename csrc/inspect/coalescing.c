#include "inspect/coalescing.h"

#include <inttypes.h>

#include "state/coalescing.h"

/* In place of a key's lane. The id of a message that was never stored may be given to the next. */
#define NO_HOLDER INT64_MAX

static uint64_t slot_of(const sq_key_value *key)
{
    return sq_key_slot(key->queue, &key->digest);
}

typedef struct noted_key {
    uint64_t rank; /* of the note, or else the first that is free */
    sq_note note;
    bool found;
} noted_key;

typedef bool key_test(const sq_key_value *noted, const sq_key_value *sought);

static bool is_same_key(const sq_key_value *noted, const sq_key_value *sought)
{
    return sq_is_key(noted, sought->queue, &sought->digest);
}

static bool has_same_id(const sq_key_value *noted, const sq_key_value *sought)
{
    return noted->id == sought->id;
}

static bool has_same_queue(const sq_key_value *noted, const sq_key_value *sought)
{
    return noted->queue == sought->queue;
}

static sq_status look_up(sq_key_survey *keys, uint64_t slot, key_test *matches,
                         const sq_key_value *sought, noted_key *key)
{
    for (key->rank = 0;; key->rank++) {
        SQ_TRY(
            sq_note_get(keys->salvage, SQ_TABLES_KEYS + key->rank, slot, &key->note, &key->found));
        if (key->found ? matches(&key->note.key, sought) : key->rank > 0)
            return SQ_OK;
    }
}

static bool is_hidden(const sq_key_survey *keys, uint64_t slot, const noted_key *key)
{
    sq_query overflow = sq_query_overflow(slot);
    return key->rank > 0 && (sq_in_hole(keys->holes, sq_key_of(SQ_KIND_KEY, 0, slot)) ||
                             sq_holes_touch(keys->holes, overflow.from, overflow.to));
}

/* ---- From the index ---- */

sq_status sq_take_key(sq_key_survey *keys, const sq_item *item)
{
    uint64_t slot = slot_of(&item->keyed);
    noted_key key = {0};
    if (sq_owner_of(item->key) > 0)
        SQ_TRY(look_up(keys, slot, is_same_key, &item->keyed, &key));
    if (item->keyed.id >= SQ_MAX_ID || slot != sq_slot_at(item->key) || key.found) {
        keys->some_wrong = true;
        return sq_report_nonsense(keys->source, "a coalescing key");
    }
    keys->unclaimed++;
    return sq_note_put(keys->salvage, SQ_TABLES_KEYS + key.rank, slot,
                       &(sq_note){.key = item->keyed});
}

sq_status sq_count_key(sq_key_survey *keys, const sq_item *entry)
{
    noted_key key;
    SQ_TRY(look_up(keys, entry->entry.key_slot, has_same_id,
                   &(sq_key_value){.id = entry->key.minor}, &key));
    keys->unclaimed -= key.found && key.note.key.lane == sq_lane_of(entry->key);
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
    noted_key older;
    SQ_TRY(look_up(keys, slot, is_same_key, &key, &older));
    if (early && !is_hidden(keys, slot, &older))
        return SQ_OK;
    return sq_note_put(keys->salvage, SQ_TABLES_KEYS + older.rank, slot, &(sq_note){.key = key});
}

sq_status sq_rejoin_keys(sq_key_survey *keys)
{
    sq_salvage_index *salvage = keys->salvage;
    sq_query rest =
        sq_query_between((sq_key){SQ_TABLES_KEYS, 0}, (sq_key){SQ_TABLES_KEY_TEXT, 0}, SQ_MARK_ANY);
    for (;;) {
        sq_item *note, *message;
        SQ_TRY(sq_salvage_index_next(salvage, &rest, &note));
        if (!note)
            return SQ_OK;
        const sq_key_value key = note->keyed;
        SQ_TRY(sq_salvage_index_get(salvage, sq_message_key(key.id, key.queue), &message));
        if (message && (message->flags & SQ_NOTE_BARE) && key.lane != NO_HOLDER)
            SQ_TRY(give_slot(salvage, message, slot_of(&key), 0));
    }
}

/* ---- What a message is left with ---- */

sq_status sq_find_key(sq_key_survey *keys, const sq_item *message, const sq_extras *extras,
                      uint64_t missing_until, sq_placement *placement)
{
    const sq_key_value sought = {.queue = message->key.minor, .id = sq_message_id(message->key)};
    noted_key key;
    if (message->flags & SQ_NOTE_LETTER)
        return SQ_OK;
    if (!(message->flags & SQ_FLAG_KEYED)) {
        placement->key_unsure =
            (message->flags & SQ_NOTE_BARE) &&
            (keys->lacks_late_log || sq_kind_has_holes(keys->holes, SQ_KIND_KEY));
        return SQ_OK;
    }
    SQ_TRY(look_up(keys, extras->slot, has_same_id, &sought, &key));
    placement->keyed = key.found;
    if (!key.found)
        SQ_TRY(look_up(keys, extras->slot, has_same_queue, &sought, &key));
    placement->key = key.note.key.digest;
    /* A later message may have taken the key in a part of the log that is gone. */
    bool hidden = is_hidden(keys, extras->slot, &key) && extras->keyed_at < missing_until;
    placement->key_unsure =
        (keys->some_wrong && !placement->keyed) || (hidden && key.note.key.id <= sought.id);
    return SQ_OK;
}
