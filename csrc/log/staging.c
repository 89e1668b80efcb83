#include "log/staging.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PAYLOADS_AT = SQ_HEAD_FRAME_SIZE + sizeof(sq_frame_header)
};

/* In the contents. */
static size_t opening_at(const sq_staged *staged, const sq_draft *draft)
{
    return staged->contents.size - draft->records.size - draft->opening.size;
}

static sq_status write_frame(sq_staged *staged, const sq_draft *draft, sq_call *call)
{
    sq_buffer buffer = {0}, *contents = &staged->contents;
    SQ_TRY(sq_draft_lay_out(draft, contents, call));
    sq_status status = sq_draft_write_payloads(draft, &buffer, &staged->file, PAYLOADS_AT,
                                               sq_draft_rows_in(draft, contents), call);
    sq_buffer_free(&buffer);
    SQ_TRY(status);
    staged->before_opening = sq_crc32c(0, contents->data, opening_at(staged, draft));
    staged->after_opening = sq_crc32c(0, draft->records.data, draft->records.size);
    return sq_file_write(&staged->file, contents->data, contents->size,
                         PAYLOADS_AT + draft->payloads_size, call);
}

sq_status sq_stage(sq_spares *spares, uint64_t number, const sq_draft *draft, uint64_t capacity,
                   sq_staged **staged, sq_call *call)
{
    sq_name name;
    sq_staged *made = calloc(1, sizeof *made);
    if (!made)
        return SQ_FAIL_MEMORY(call);
    made->capacity = capacity;
    made->opening_size = draft->opening.size;
    (void)snprintf(name.text, sizeof name.text, SQ_STAGED_PREFIX "%" PRIx64, number);
    sq_status status = sq_spares_take(spares, name.text, capacity, false, &made->file, call);
    if (status == SQ_OK)
        status = write_frame(made, draft, call);
    if (status == SQ_OK)
        *staged = made;
    else
        sq_staged_free(made, call);
    return status;
}

sq_status sq_staged_amend(sq_staged *staged, const sq_draft *draft, sq_call *call)
{
    sq_bytes opening = draft->opening;
    if (opening.size != staged->opening_size)
        return SQ_FAIL(call, SQ_INVALID, "a frame changed its size after it was staged");
    size_t at = opening_at(staged, draft);
    if (opening.size == 0 || memcmp(staged->contents.data + at, opening.data, opening.size) == 0)
        return SQ_OK;
    memcpy(staged->contents.data + at, opening.data, opening.size);
    return sq_file_write(&staged->file, opening.data, opening.size,
                         PAYLOADS_AT + draft->payloads_size + at, call);
}

uint32_t sq_staged_trailer(const sq_staged *staged, const sq_draft *draft, uint32_t check)
{
    size_t at = opening_at(staged, draft);
    uint32_t crc = sq_crc32c_combine(check, staged->before_opening, at);
    crc = sq_crc32c(crc, staged->contents.data + at, draft->opening.size);
    return sq_crc32c_combine(crc, staged->after_opening, draft->records.size);
}

void sq_staged_free(sq_staged *staged, sq_call *call)
{
    if (!staged)
        return;
    if (sq_file_is_open(&staged->file)) {
        sq_call aside = sq_aside(call);
        (void)sq_disk_unlink(staged->file.disk, staged->file.name.text, &aside);
        sq_file_close(&staged->file);
    }
    sq_buffer_free(&staged->contents);
    free(staged);
}

static void note_staged(void *found, const char *name)
{
    if (strncmp(name, SQ_STAGED_PREFIX, strlen(SQ_STAGED_PREFIX)) == 0 &&
        strlen(name) < sizeof(sq_name))
        memcpy(found, name, strlen(name) + 1);
}

sq_status sq_staged_remove_all(sq_disk *disk, sq_call *call)
{
    for (;;) {
        sq_name found = {0};
        SQ_TRY(sq_disk_list(disk, note_staged, found.text, call));
        if (!found.text[0])
            return SQ_OK;
        SQ_TRY(sq_disk_unlink(disk, found.text, call));
    }
}
