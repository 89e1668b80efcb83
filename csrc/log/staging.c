#include "log/staging.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t address_sum(const sq_draft *draft)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < draft->body_count; i++)
        sum += (uintptr_t)draft->bodies[i].data;
    return sum;
}

static sq_status write_payloads(sq_staged *staged, const sq_draft *draft, sq_call *call)
{
    sq_buffer buffer = {0};
    uint64_t offset = SQ_HEAD_FRAME_SIZE + sizeof(sq_frame_header);
    sq_status status =
        sq_draft_write_payloads(draft, &buffer, &staged->file, offset, staged->rows, call);
    sq_buffer_free(&buffer);
    return status;
}

sq_status sq_stage(sq_spares *spares, uint64_t number, const sq_draft *draft, uint64_t capacity,
                   sq_staged **staged, sq_call *call)
{
    sq_name name;
    sq_staged *made = calloc(1, sizeof *made + draft->body_count * sizeof(sq_payload_row));
    if (!made)
        return SQ_FAIL_MEMORY(call);
    made->capacity = capacity;
    made->payloads_size = sq_draft_payloads_size(draft);
    made->address_sum = address_sum(draft);
    made->count = draft->body_count;
    (void)snprintf(name.text, sizeof name.text, SQ_STAGED_PREFIX "%" PRIx64, number);
    sq_status status = sq_spares_take(spares, name.text, capacity, false, &made->file, call);
    if (status == SQ_OK)
        status = write_payloads(made, draft, call);
    if (status == SQ_OK)
        *staged = made;
    else
        sq_staged_free(made, call);
    return status;
}

bool sq_staged_matches(const sq_staged *staged, const sq_draft *draft)
{
    return staged->count == draft->body_count &&
           staged->payloads_size == sq_draft_payloads_size(draft) &&
           staged->address_sum == address_sum(draft) &&
           SQ_HEAD_FRAME_SIZE + sq_draft_size(draft) <= staged->capacity;
}

void sq_staged_free(sq_staged *staged, sq_call *call)
{
    if (staged && sq_file_is_open(&staged->file)) {
        sq_call aside = sq_aside(call);
        (void)sq_disk_unlink(staged->file.disk, staged->file.name.text, &aside);
        sq_file_close(&staged->file);
    }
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
