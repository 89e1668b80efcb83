#include "inspect/rows.h"

/* `rest` is the key from this chunk on, and `size` that of the whole. */
static sq_status put_chunk(sq_salvage_index *salvage, uint64_t row, uint64_t chunk, sq_bytes rest,
                           size_t size)
{
    sq_note note = {0};
    if (chunk == 0)
        SQ_TRY(sq_note_put(salvage, SQ_TABLE_KEY_SIZES, row, &(sq_note){.size = size}));
    if (rest.size > 0)
        memcpy(note.chunk, rest.data, sq_min(rest.size, SQ_CHUNK_SIZE));
    return sq_note_put(salvage, SQ_TABLES_KEY_TEXT + chunk, row, &note);
}

sq_status sq_take_key_text(sq_survey *survey, const sq_item *chunk)
{
    uint64_t number = sq_owner_of(chunk->key);
    if (chunk->seq > SQ_MAX_TABLE_KEY || number > chunk->seq / SQ_CHUNK_SIZE)
        return sq_report_nonsense(&survey->source, "a table's key");
    return put_chunk(&survey->salvage, chunk->key.minor, number,
                     (sq_bytes){chunk->chunk, SQ_CHUNK_SIZE}, chunk->seq);
}

sq_status sq_replay_listing(sq_survey *survey, const sq_record *record)
{
    sq_known_queue *table = sq_salvage_index_queue(&survey->salvage, record->object);
    sq_bytes text = record->key_text;
    uint64_t row = record->message.first;
    sq_item *message;
    if (table)
        table->has_rows = true;
    SQ_TRY(sq_salvage_index_get(&survey->salvage, sq_message_key(row, record->object), &message));
    for (size_t at = 0; message && (at == 0 || at < text.size); at += SQ_CHUNK_SIZE)
        SQ_TRY(put_chunk(&survey->salvage, row, at / SQ_CHUNK_SIZE,
                         (sq_bytes){(const uint8_t *)text.data + at, text.size - at}, text.size));
    return SQ_OK;
}

sq_status sq_find_key_text(sq_salvage_index *salvage, uint64_t id, sq_key_text *text,
                           sq_bytes *found)
{
    sq_note note;
    bool known;
    SQ_TRY(sq_note_get(salvage, SQ_TABLE_KEY_SIZES, id, &note, &known));
    text->size = note.size;
    for (size_t at = 0; known && at < text->size; at += SQ_CHUNK_SIZE) {
        SQ_TRY(sq_note_get(salvage, SQ_TABLES_KEY_TEXT + at / SQ_CHUNK_SIZE, id, &note, &known));
        memcpy(text->bytes + at, note.chunk, sq_min(SQ_CHUNK_SIZE, text->size - at));
    }
    *found = known ? (sq_bytes){text->bytes, text->size} : (sq_bytes){0};
    return SQ_OK;
}
