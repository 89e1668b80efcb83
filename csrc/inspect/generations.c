#include "inspect/generations.h"

static sq_status put_moved(sq_salvage_index *salvage, sq_item *message, uint64_t to)
{
    sq_key key = {message->key.major, to};
    sq_extras extras;
    SQ_TRY(sq_get_extras(salvage, message->key, &extras));
    if (sq_has_extras(message))
        SQ_TRY(sq_put_extras(salvage, key, extras));
    return sq_salvage_index_put(salvage, key, message);
}

/* Gives one queue's messages below `end_id` to another, or drops them if `to` is 0. */
static sq_status move_messages(sq_salvage_index *salvage, uint64_t from, uint64_t to,
                               uint64_t end_id)
{
    sq_query query = sq_query_messages();
    query.to = sq_message_key(end_id, 0);
    for (;;) {
        sq_item *found;
        SQ_TRY(sq_salvage_index_next(salvage, &query, &found));
        if (!found)
            return SQ_OK;
        if (found->key.minor != from)
            continue;
        sq_item message = *found;
        sq_salvage_index_remove(salvage);
        if (to != 0)
            SQ_TRY(put_moved(salvage, &message, to));
    }
}

/* Generations are met oldest first, so what the owner has so far was purged. */
static sq_status hand_over(sq_survey *survey, sq_known_queue **queue, sq_known_queue *owner,
                           uint64_t end_id)
{
    sq_known_queue *stand_in = *queue;
    bool current = !owner->gone && owner->generation < stand_in->generation;
    if (current && owner->has_entries)
        SQ_TRY(move_messages(&survey->salvage, owner->id, 0, SQ_MAX_ID));
    if (current && stand_in->has_entries)
        SQ_TRY(move_messages(&survey->salvage, stand_in->id, owner->id, end_id));
    if (current)
        owner->generation = stand_in->generation;
    owner->has_rows |= stand_in->has_rows;
    stand_in->gone = true;
    *queue = current ? owner : NULL;
    return sq_note_generation(&survey->salvage, stand_in->generation, current ? owner->id : 0);
}

static sq_status look_for_owner(sq_survey *survey, uint64_t id, sq_known_queue **queue)
{
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_OWNERS, id, &note, &found));
    sq_known_queue *owner = found ? sq_salvage_index_queue(&survey->salvage, note.queue) : NULL;
    return owner && owner != *queue ? hand_over(survey, queue, owner, id) : SQ_OK;
}

static sq_status add_stand_in(sq_survey *survey, uint64_t generation, sq_known_queue **queue)
{
    SQ_TRY(sq_survey_queue(survey, generation, queue));
    if ((*queue)->generation != generation) { /* it is a real queue, and has been purged since */
        *queue = NULL;
        return SQ_OK;
    }
    (*queue)->gone = false;
    return sq_note_generation(&survey->salvage, generation, generation);
}

sq_status sq_queue_of_entry(sq_survey *survey, const sq_item *entry, sq_known_queue **queue)
{
    uint64_t generation = sq_generation_of(entry->key);
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_GENERATIONS, generation, &note, &found));
    *queue = note.queue ? sq_salvage_index_queue(&survey->salvage, note.queue) : NULL;
    if (!found && entry->reopened_mark != SQ_MARK_GHOST)
        SQ_TRY(add_stand_in(survey, generation, queue));
    bool in_doubt = *queue && !(*queue)->indexed && (*queue)->id == generation;
    return in_doubt ? look_for_owner(survey, entry->key.minor, queue) : SQ_OK;
}
