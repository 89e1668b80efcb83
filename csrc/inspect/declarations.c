#include "inspect/declarations.h"

#include <inttypes.h>

static uint64_t chunks_in(uint64_t size)
{
    return (size + SQ_CHUNK_SIZE - 1) / SQ_CHUNK_SIZE;
}

static bool is_sound(const sq_item *chunk)
{
    return chunk->seq <= SQ_MAX_DEFINITION && chunk->key.minor < chunks_in(chunk->seq);
}

static sq_status get_note(sq_survey *survey, uint64_t number, sq_declaration_note *note,
                          bool *found)
{
    sq_note stored;
    SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_DECLARATIONS, number, &stored, found));
    *note = stored.declaration;
    return SQ_OK;
}

static sq_status put_note(sq_survey *survey, uint64_t number, sq_declaration_note note)
{
    return sq_note_put(&survey->salvage, SQ_TABLE_DECLARATIONS, number,
                       &(sq_note){.declaration = note});
}

static sq_status put_chunk(sq_survey *survey, uint64_t number, uint64_t chunk, sq_bytes bytes)
{
    sq_note note = {0};
    memcpy(note.chunk, bytes.data, sq_min(bytes.size, SQ_CHUNK_SIZE));
    return sq_note_put(&survey->salvage, SQ_TABLES_CHUNKS + number, chunk, &note);
}

static sq_status put_item(sq_survey *survey, const sq_item *chunk, sq_declaration_note note)
{
    uint64_t number = sq_owner_of(chunk->key);
    SQ_TRY(put_note(survey, number, note));
    return put_chunk(survey, number, chunk->key.minor, (sq_bytes){chunk->chunk, SQ_CHUNK_SIZE});
}

/* For one of which the index shows no chunk. */
static bool may_be_hidden(const sq_survey *survey, uint64_t number, uint64_t size)
{
    return sq_in_hole(&survey->holes, sq_key_of(SQ_KIND_DECLARATION, number, 0)) &&
           sq_in_hole(&survey->holes, sq_key_of(SQ_KIND_DECLARATION, number, chunks_in(size) - 1));
}

sq_status sq_take_declaration(sq_survey *survey, const sq_item *chunk)
{
    if (!is_sound(chunk) || sq_owner_of(chunk->key) >= survey->root.next_object)
        return sq_report_nonsense(&survey->source, "an exchange or a binding");
    return put_item(survey, chunk,
                    (sq_declaration_note){chunk->seq, survey->root.position, .indexed = true});
}

sq_status sq_replay_declaration(sq_survey *survey, const sq_record *record, uint64_t position)
{
    sq_bytes text = record->definition;
    uint64_t number = record->object;
    bool early = position < survey->root.position, found;
    sq_declaration_note note;
    SQ_TRY(get_note(survey, number, &note, &found));
    if (early && note.indexed && text.size != note.size)
        return SQ_OK;
    if (!early || !note.indexed)
        note = (sq_declaration_note){text.size, position,
                                     .gone = text.size == 0 ||
                                             (early && !may_be_hidden(survey, number, text.size))};
    for (size_t at = 0; !note.gone && at < text.size; at += SQ_CHUNK_SIZE)
        SQ_TRY(put_chunk(survey, number, at / SQ_CHUNK_SIZE,
                         (sq_bytes){(const uint8_t *)text.data + at, text.size - at}));
    return put_note(survey, number, note);
}

sq_status sq_scavenge_declaration(sq_survey *survey, const sq_item *chunk)
{
    uint64_t number = sq_owner_of(chunk->key);
    sq_declaration_note note;
    sq_note present;
    bool found;
    if (!survey->lacks_early_log || !is_sound(chunk) ||
        (survey->has_root && number >= survey->root.next_object))
        return SQ_OK;
    SQ_TRY(get_note(survey, number, &note, &found));
    if (found ? note.gone || note.size != chunk->seq : !may_be_hidden(survey, number, chunk->seq))
        return SQ_OK;
    SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLES_CHUNKS + number, chunk->key.minor, &present,
                       &found));
    note.size = chunk->seq;
    note.unchecked = true;
    return found ? SQ_OK : put_item(survey, chunk, note);
}

/* ---- Reporting ---- */

static const sq_finding LOSS = {.harm = SQ_HARM_DECLARATIONS, .file = SQ_INDEX_FILE};

static sq_status tell_one(sq_survey *survey, uint64_t number, const sq_declaration_note *note,
                          sq_buffer *text)
{
    sq_buffer_reset(text);
    for (uint64_t i = 0; i < chunks_in(note->size); i++) {
        sq_note chunk;
        bool found;
        SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLES_CHUNKS + number, i, &chunk, &found));
        if (!found)
            return sq_report(&survey->source, LOSS,
                             "only a part of exchange or binding number %" PRIu64 " is left",
                             number);
        sq_put_bytes(text, chunk.chunk, SQ_CHUNK_SIZE);
    }
    if (text->failed)
        return SQ_FAIL_MEMORY(survey->call);
    sq_declaration_facts facts = {number,
                                  {text->data, note->size},
                                  note->declared_at < survey->missing_until,
                                  note->unchecked};
    return SQ_TELL(&survey->source, declaration, &facts);
}

static sq_status tell_all(sq_survey *survey, sq_buffer *text)
{
    for (uint64_t number = 0;; number++) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_next(&survey->salvage, SQ_TABLE_DECLARATIONS, &number, &note, &found));
        if (!found)
            return SQ_OK;
        if (!note.declaration.gone)
            SQ_TRY(tell_one(survey, number, &note.declaration, text));
    }
}

static sq_status is_known(sq_survey *survey, uint64_t number, bool *known)
{
    sq_note note;
    *known = sq_salvage_index_queue(&survey->salvage, number) != NULL;
    if (!*known)
        SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_GENERATIONS, number, &note, known));
    if (!*known)
        SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_DECLARATIONS, number, &note, known));
    return SQ_OK;
}

/* Nothing counts queues or declarations, but they take their numbers in turn. So none is lost in
 * the hole if each number whose first chunk would lie there is known to be something. */
static sq_status look_for_unknown(sq_survey *survey, const sq_hole *hole, sq_kind kind, bool *found)
{
    if (sq_kind_of(hole->low) > kind)
        return SQ_OK;
    uint64_t number =
        sq_kind_of(hole->low) < kind ? 1 : sq_owner_of(hole->low) + (hole->low.minor > 0);
    for (bool known; !*found && number < survey->root.next_object &&
                     sq_key_less(sq_key_of(kind, number, 0), hole->high);
         number++) {
        SQ_TRY(is_known(survey, number, &known));
        *found = !known;
    }
    return SQ_OK;
}

static sq_status report_unknown(sq_survey *survey)
{
    bool found = !survey->has_root;
    for (size_t i = 0; i < survey->holes.count; i++) {
        SQ_TRY(look_for_unknown(survey, &survey->holes.items[i], SQ_KIND_DECLARATION, &found));
        if (sq_kind_has_holes(&survey->holes, SQ_KIND_QUEUE))
            SQ_TRY(look_for_unknown(survey, &survey->holes.items[i], SQ_KIND_DEFINITION, &found));
    }
    return found ? sq_report(&survey->source, LOSS,
                             "the damage may hide exchanges, bindings or empty queues that the log "
                             "no longer has")
                 : SQ_OK;
}

sq_status sq_tell_declarations(sq_survey *survey)
{
    sq_buffer text = {0};
    sq_status status = tell_all(survey, &text);
    sq_buffer_free(&text);
    SQ_TRY(status);
    return survey->lacks_early_log ? report_unknown(survey) : SQ_OK;
}
