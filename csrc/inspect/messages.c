#include "inspect/messages.h"

#include <stdlib.h>

#include "base/crc32c.h"
#include "inspect/rows.h"

/* Histories have one of their own, since a dead letter's lies far from its body. */
typedef struct reader {
    sq_survey *survey;
    sq_scanner segment;
    sq_buffer bytes;
} reader;

typedef struct reading {
    sq_survey *survey;
    reader bodies, histories;
    sq_item first; /* of the items with the id at hand */
    sq_placement *placements;
    size_t count, capacity;
} reading;

static const char MISSING[] = "the file is missing", CUT[] = "the file is cut short",
                  MISMATCH[] = "the body fails its checksum",
                  UNLOCATED[] = "neither the index nor the log says where the body is";

/* Sets `*flaw` to what is wrong with it, or NULL. */
static sq_status read_from(reader *r, sq_scanner *scanner, sq_extent payload, const char **flaw)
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

static sq_status read_payload(reader *r, sq_extent payload, sq_bytes *bytes, bool *from_ring,
                              const char **flaw)
{
    sq_survey *survey = r->survey;
    uint64_t start = sq_segment_range_at(&survey->log.ranges, payload.position)->start;
    const char *ring_flaw;
    if (r->segment.start != start || !r->segment.file.name.text[0]) {
        sq_scanner_close(&r->segment);
        SQ_TRY(sq_scanner_open(&r->segment, survey->source.disk, start, survey->log.salt,
                               SQ_ANY_EPOCH, SQ_SKIP, survey->call));
    }
    SQ_TRY(read_from(r, &r->segment, payload, flaw));
    if (*flaw) {
        SQ_TRY(read_from(r, &survey->log.ring_copy, payload, &ring_flaw));
        *from_ring |= !ring_flaw;
        *flaw = ring_flaw ? *flaw : NULL;
    }
    *bytes = (sq_bytes){r->bytes.data, payload.size};
    return *flaw ? sq_note_put(&survey->salvage, SQ_TABLE_LIVE, payload.position, &(sq_note){0})
                 : SQ_OK;
}

static void close_reader(reader *r)
{
    sq_scanner_close(&r->segment);
    sq_buffer_free(&r->bytes);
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
    if (loss->why == UNLOCATED) {
        finding.file = SQ_INDEX_FILE;
        finding.offset = finding.size = 0;
    }
    sq_key_text key;
    SQ_TRY(sq_find_key_text(&survey->salvage, loss->first_id, &key, &finding.key));
    loss->count = 0;
    return sq_report(&survey->source, finding, "%s", loss->why);
}

/* With no `why` the message is whole, and so ends the queue's run of losses. A row is
 * reported alone, with its key. */
static sq_status account(reading *r, sq_known_queue *queue, sq_extent payload, const char *why)
{
    sq_loss *loss = &queue->loss;
    uint64_t id = sq_message_id(r->first.key), segment = r->bodies.segment.start;
    if (loss->why != why || loss->segment != segment || queue->has_rows)
        SQ_TRY(report_loss(r->survey, queue->id, loss));
    if (!why)
        return SQ_OK;
    if (loss->count == 0)
        *loss = (sq_loss){.first_id = id, .segment = segment, .from = payload.position, .why = why};
    loss->count++;
    loss->last_id = id;
    loss->from = sq_min(loss->from, payload.position);
    loss->to = sq_max(loss->to, payload.position + payload.size);
    return SQ_OK;
}

/* ---- Messages ---- */

static sq_status read_body(reading *r, sq_extent *payload, sq_message_facts *facts,
                           const char **flaw)
{
    const sq_entry_value *entry = &r->first.entry;
    *payload = (sq_extent){entry->address, entry->size, entry->checksum};
    if (r->first.flags & SQ_FLAG_SHARED) {
        sq_note note;
        bool found;
        SQ_TRY(sq_note_get(&r->survey->salvage, SQ_TABLE_SHARED, entry->address, &note, &found));
        *flaw = UNLOCATED;
        if (!note.shared.located)
            return SQ_OK;
        payload->position = note.shared.payload.position;
    }
    return read_payload(&r->bodies, *payload, &facts->payload, &facts->from_ring, flaw);
}

/* A fetch would refuse the letter without it, but salvage saves the rest. */
static sq_status read_history(reading *r, sq_message_facts *facts)
{
    sq_survey *survey = r->survey;
    sq_finding finding = {SQ_HARM_STRUCTURE, SQ_INDEX_FILE, .first_id = facts->id,
                          .last_id = facts->id};
    const char *flaw = UNLOCATED;
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_HISTORIES, facts->id, &note, &found));
    SQ_TRY(sq_note_get(&survey->salvage, SQ_TABLE_SHARED, note.address, &note, &found));
    sq_extent history = note.shared.payload;
    if (note.shared.located && history.size <= SQ_MAX_ENVELOPE) {
        SQ_TRY(read_payload(&r->histories, history, &facts->history, &facts->from_ring, &flaw));
        finding.file = r->histories.segment.file.name.text;
        finding.offset = history.position - r->histories.segment.start;
        finding.size = history.size;
    }
    if (!flaw)
        return SQ_OK;
    facts->history = (sq_bytes){0};
    facts->history_lost = true;
    for (size_t i = 0; i < r->count; i++) {
        finding.queue = r->placements[i].queue;
        SQ_TRY(sq_report(&survey->source, finding, "a dead letter's history %s",
                         flaw == MISMATCH ? "fails its checksum" : "is missing"));
    }
    return SQ_OK;
}

static sq_status find_twins(reading *r, sq_message_facts *facts)
{
    sq_salvage_index *salvage = &r->survey->salvage;
    uint64_t address = r->first.entry.address;
    sq_note note;
    bool found;
    SQ_TRY(sq_note_get(salvage, SQ_TABLE_TWINS, address, &note, &found));
    facts->twin = note.twins.previous;
    facts->has_later_twin = note.twins.last > facts->id;
    note.twins.previous = facts->id;
    return facts->has_later_twin ? sq_note_put(salvage, SQ_TABLE_TWINS, address, &note) : SQ_OK;
}

/* An entry's own field has only a byte of it, but on a wide queue it is the lane. */
static int32_t priority_of(const reading *r)
{
    for (size_t i = 0; i < r->count; i++)
        if (r->placements[i].lane != (uint8_t)r->placements[i].lane)
            return r->placements[i].lane;
    return r->first.priority;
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
        .priority = priority_of(r),
        .enqueued_at = first->entry.enqueued_at,
        .placements = r->placements,
        .placement_count = r->count,
        .details = first->flags & SQ_NOTE_BARE        ? SQ_DETAILS_LOST
                   : first->flags & SQ_NOTE_UNCHECKED ? SQ_DETAILS_UNCHECKED
                                                      : SQ_DETAILS_EXACT,
    };
    SQ_TRY(read_body(r, &payload, &facts, &flaw));
    if (first->flags & SQ_NOTE_LETTER)
        SQ_TRY(read_history(r, &facts));
    if (!flaw && (first->flags & SQ_FLAG_SHARED) && r->survey->has_twins)
        SQ_TRY(find_twins(r, &facts));
    for (size_t i = 0; i < r->count; i++)
        SQ_TRY(account(r, sq_salvage_index_queue(&r->survey->salvage, r->placements[i].queue),
                       payload, flaw));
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
    const sq_standing *standing = sq_standing_of(message);
    sq_extras extras = {0};
    if (sq_has_extras(message))
        SQ_TRY(sq_get_extras(&r->survey->salvage, message->key, &extras));
    sq_placement *placement = &r->placements[r->count++];
    *placement = (sq_placement){
        .queue = message->key.minor,
        .deadline = message->deadline,
        .deliveries = message->entry.deliveries,
        .lane = standing->is_wide ? extras.lane : standing->lane,
        .rebuilt = message->flags & SQ_NOTE_REBUILT,
        .doubtful = adrift || *sq_placed_at(message) < missing_until,
        .undercounted = adrift || (uint64_t)*sq_counted_from(message) < missing_until,
    };
    sq_set_standing(placement, standing->mark, standing->reason, extras.due);
    return standing->mark == SQ_MARK_DYING
               ? sq_find_death(&r->survey->outbox, sq_message_id(message->key), placement)
               : sq_find_key(&r->survey->keys, message, &extras, missing_until, placement);
}

static sq_status read_messages(reading *r)
{
    sq_salvage_index *salvage = &r->survey->salvage;
    sq_query query = sq_query_messages();
    for (uint64_t done = 0;; done++) {
        sq_item *found;
        SQ_TRY(sq_source_progress(&r->survey->source, "messages", done, salvage->message_count));
        SQ_TRY(sq_salvage_index_next(salvage, &query, &found));
        if (!found)
            break;
        sq_item message = *found;
        if (sq_salvage_index_home(salvage, &message))
            SQ_TRY(add_placement(r, &message));
    }
    SQ_TRY(finish_message(r));
    for (size_t i = 0; i < salvage->queue_count; i++)
        SQ_TRY(report_loss(r->survey, salvage->queues[i].id, &salvage->queues[i].loss));
    return SQ_OK;
}

/* ---- Shared payloads with entries that neither the index nor the log names ---- */

static bool is_orphan(const sq_survey *survey, uint64_t address, const sq_shared_note *note)
{
    bool entries_lost = survey->lacks_early_log && sq_kind_has_holes(&survey->holes, SQ_KIND_ENTRY);
    if (note->is_history)
        return false;
    if (note->indexed)
        return entries_lost && note->counted < note->stated;
    return note->compacted && !note->published &&
           (entries_lost || (address >= survey->root.position && address < SQ_ADDRESSES_BY_ID));
}

static sq_status read_orphans(reading *r)
{
    sq_survey *survey = r->survey;
    for (uint64_t address = 0;; address++) {
        sq_message_facts facts = {.details = SQ_DETAILS_LOST};
        sq_note note;
        const char *flaw;
        bool found;
        SQ_TRY(sq_note_next(&survey->salvage, SQ_TABLE_SHARED, &address, &note, &found));
        if (!found)
            return SQ_OK;
        if (!is_orphan(survey, address, &note.shared))
            continue;
        sq_extent payload = note.shared.payload;
        facts.body_size = payload.size;
        SQ_TRY(read_payload(&r->bodies, payload, &facts.payload, &facts.from_ring, &flaw));
        sq_loss loss = {.count = 1,
                        .segment = r->bodies.segment.start,
                        .from = payload.position,
                        .to = payload.position + payload.size,
                        .why = flaw};
        SQ_TRY(flaw ? report_loss(survey, 0, &loss) : SQ_TELL(&survey->source, message, &facts));
    }
}

sq_status sq_survey_messages(sq_survey *survey)
{
    reading r = {survey, .bodies.survey = survey, .histories.survey = survey};
    sq_status status = read_messages(&r);
    if (status == SQ_OK)
        status = read_orphans(&r);
    close_reader(&r.bodies);
    close_reader(&r.histories);
    free(r.placements);
    return status;
}
