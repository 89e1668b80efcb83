/* Reads the payload of each message in the ledger, and reports the message or its loss. */
#include <stdlib.h>

#include "base/crc32c.h"
#include "inspect/survey.h"

typedef struct reading {
    sq_survey *survey;
    sq_scanner segment;
    sq_buffer bytes;
    sq_item first; /* of the items with the id at hand */
    sq_placement *placements;
    size_t count, capacity;
} reading;

static const char MISSING[] = "the file is missing", CUT[] = "the file is cut short",
                  MISMATCH[] = "the body fails its checksum";

/* Sets `*flaw` to what is wrong with it, or NULL. */
static sq_status read_from(reading *r, sq_scanner *scanner, sq_extent payload, const char **flaw)
{
    uint64_t offset = payload.position - scanner->start;
    *flaw = sq_file_is_open(&scanner->file) ? CUT : MISSING;
    if (*flaw == MISSING || offset > scanner->file_size ||
        payload.size > scanner->file_size - offset)
        return SQ_OK;
    sq_buffer_reset(&r->bytes);
    if (!sq_buffer_reserve(&r->bytes, payload.size + (size_t)1))
        return SQ_FAIL_MEMORY(r->survey->call);
    SQ_TRY(
        sq_scanner_read(scanner, payload.position, r->bytes.data, payload.size, r->survey->call));
    *flaw = sq_crc32c(0, r->bytes.data, payload.size) == payload.checksum ? NULL : MISMATCH;
    return SQ_OK;
}

static sq_status read_payload(reading *r, sq_extent payload, sq_message_facts *facts,
                              const char **flaw)
{
    sq_survey *survey = r->survey;
    uint64_t start = sq_stretch_at(survey, payload.position)->start;
    const char *ring_flaw;
    if (r->segment.start != start || !r->segment.file.name.text[0]) {
        sq_scanner_close(&r->segment);
        SQ_TRY(sq_scanner_open(&r->segment, survey->source.disk, start, survey->salt, SQ_ANY_EPOCH,
                               SQ_SKIP, survey->call));
    }
    SQ_TRY(read_from(r, &r->segment, payload, flaw));
    if (*flaw) {
        SQ_TRY(read_from(r, &survey->ring_copy, payload, &ring_flaw));
        facts->from_ring = !ring_flaw;
        *flaw = ring_flaw ? *flaw : NULL;
    }
    facts->payload = (sq_bytes){r->bytes.data, payload.size};
    return *flaw ? sq_note_put(&survey->ledger, SQ_TABLE_LIVE, payload.position, &(sq_note){0})
                 : SQ_OK;
}

/* ---- Losses ---- */

static sq_status report_loss(sq_survey *survey, uint64_t queue, sq_loss *loss)
{
    if (loss->count == 0)
        return SQ_OK;
    sq_name name = sq_segment_name(loss->segment);
    sq_finding finding = {
        .harm = SQ_HARM_MESSAGES,
        .file = name.text,
        .offset = loss->from - loss->segment,
        .size = loss->to - loss->from,
        .queue = queue,
        .count = loss->count,
        .first_id = loss->first_id,
        .last_id = loss->last_id,
    };
    loss->count = 0;
    return sq_report(&survey->source, finding, "%s", loss->why);
}

/* With no `why` the message is whole, and so ends the queue's run of losses. */
static sq_status account(reading *r, sq_known_queue *queue, sq_extent payload, const char *why)
{
    sq_loss *loss = &queue->loss;
    uint64_t id = sq_message_id(r->first.key);
    if (loss->why != why || loss->segment != r->segment.start)
        SQ_TRY(report_loss(r->survey, queue->id, loss));
    if (!why)
        return SQ_OK;
    if (loss->count == 0)
        *loss = (sq_loss){
            .first_id = id, .segment = r->segment.start, .from = payload.position, .why = why};
    loss->count++;
    loss->last_id = id;
    loss->from = sq_min(loss->from, payload.position);
    loss->to = sq_max(loss->to, payload.position + payload.size);
    return SQ_OK;
}

/* ---- Messages ---- */

static sq_status locate(reading *r, sq_extent *payload)
{
    const sq_entry_value *entry = &r->first.entry;
    sq_note note;
    bool found = false;
    *payload = (sq_extent){entry->address, entry->size, entry->checksum};
    if (r->first.flags & SQ_FLAG_SHARED)
        SQ_TRY(sq_note_get(&r->survey->ledger, SQ_TABLE_SHARED, entry->address, &note, &found));
    if (found)
        payload->position = note.shared.payload.position;
    return SQ_OK;
}

static sq_status finish_message(reading *r)
{
    const sq_item *first = &r->first;
    sq_extent payload;
    const char *flaw;
    if (r->count == 0)
        return SQ_OK;
    sq_message_facts facts = {
        .id = sq_message_id(first->key),
        .body_size = first->entry.body_size,
        .priority = first->priority,
        .enqueued_at = first->entry.enqueued_at,
        .placements = r->placements,
        .placement_count = r->count,
        .details = first->flags & SQ_NOTE_BARE        ? SQ_DETAILS_LOST
                   : first->flags & SQ_NOTE_UNCHECKED ? SQ_DETAILS_UNCHECKED
                                                      : SQ_DETAILS_EXACT,
    };
    SQ_TRY(locate(r, &payload));
    SQ_TRY(read_payload(r, payload, &facts, &flaw));
    for (size_t i = 0; i < r->count; i++)
        SQ_TRY(
            account(r, sq_ledger_queue(&r->survey->ledger, r->placements[i].queue), payload, flaw));
    r->count = 0;
    return flaw ? SQ_OK : SQ_TELL(&r->survey->source, message, &facts);
}

static bool times_make_sense(int64_t enqueued_at, int64_t deadline)
{
    return enqueued_at <= SQ_MAX_TIME && deadline >= enqueued_at &&
           (deadline == SQ_NEVER || deadline - enqueued_at <= SQ_MAX_TIME);
}

static sq_status add_placement(reading *r, sq_item *message)
{
    if (r->count > 0 && r->first.key.major != message->key.major)
        SQ_TRY(finish_message(r));
    if (r->count == 0)
        r->first = *message;
    if (!times_make_sense(r->first.entry.enqueued_at, message->deadline))
        r->first.flags |= SQ_NOTE_BARE;
    if (!sq_array_reserve((void *)&r->placements, &r->capacity, r->count + 1, sizeof(sq_placement)))
        return SQ_FAIL_MEMORY(r->survey->call);
    uint64_t missing_until = r->survey->missing_until;
    bool adrift = (message->flags & SQ_NOTE_ADRIFT) && missing_until > 0;
    r->placements[r->count++] = (sq_placement){
        .queue = message->key.minor,
        .deadline = message->deadline,
        .deliveries = message->entry.deliveries,
        .rebuilt = message->flags & SQ_NOTE_REBUILT,
        .doubtful = adrift || *sq_placed_at(message) < missing_until,
        .undercounted = adrift || (uint64_t)*sq_counted_from(message) < missing_until,
    };
    return SQ_OK;
}

static sq_status read_messages(reading *r)
{
    sq_ledger *ledger = &r->survey->ledger;
    sq_query query = sq_query_messages();
    for (uint64_t done = 0;; done++) {
        sq_item *found;
        SQ_TRY(sq_source_progress(&r->survey->source, "messages", done, ledger->message_count));
        SQ_TRY(sq_ledger_next(ledger, &query, &found));
        if (!found)
            break;
        sq_item message = *found;
        if (sq_ledger_home(ledger, &message))
            SQ_TRY(add_placement(r, &message));
    }
    SQ_TRY(finish_message(r));
    for (size_t i = 0; i < ledger->queue_count; i++)
        SQ_TRY(report_loss(r->survey, ledger->queues[i].id, &ledger->queues[i].loss));
    return SQ_OK;
}

/* ---- Shared payloads that have outlived both their publish record and some of their entries ----
 */

static bool is_orphan(const sq_survey *survey, uint64_t address, const sq_shared_note *note)
{
    if (!note->repacked || note->published)
        return false;
    if (note->indexed)
        return note->counted < note->stated;
    return address >= survey->root.position || sq_kind_has_holes(survey, SQ_KIND_ENTRY);
}

static sq_status read_orphans(reading *r)
{
    sq_survey *survey = r->survey;
    for (uint64_t address = 0;; address++) {
        sq_message_facts facts = {.details = SQ_DETAILS_LOST};
        sq_note note;
        const char *flaw;
        bool found;
        SQ_TRY(sq_note_next(&survey->ledger, SQ_TABLE_SHARED, &address, &note, &found));
        if (!found)
            return SQ_OK;
        if (!is_orphan(survey, address, &note.shared))
            continue;
        sq_extent payload = note.shared.payload;
        facts.body_size = payload.size;
        SQ_TRY(read_payload(r, payload, &facts, &flaw));
        sq_loss loss = {.count = 1,
                        .segment = r->segment.start,
                        .from = payload.position,
                        .to = payload.position + payload.size,
                        .why = flaw};
        SQ_TRY(flaw ? report_loss(survey, 0, &loss) : SQ_TELL(&survey->source, message, &facts));
    }
}

sq_status sq_survey_messages(sq_survey *survey)
{
    reading r = {.survey = survey};
    sq_status status = read_messages(&r);
    if (status == SQ_OK)
        status = read_orphans(&r);
    sq_scanner_close(&r.segment);
    sq_buffer_free(&r.bytes);
    free(r.placements);
    return status;
}
