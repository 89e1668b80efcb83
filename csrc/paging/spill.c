#include "paging/spill.h"

#include "state/entries.h"
#include "state/references.h"
#include "state/residents.h"
#include "wal/pause.h"

typedef struct spill {
    sq_state *state;
    sq_queue_state *queue;
    sq_lane *lane;
    sq_call *call;
    const uint64_t *ids;
    size_t count;
    sq_change change;
    bool was_written[SQ_SPILL_BATCH]; /* by another queue */
    sq_bytes bodies[SQ_SPILL_BATCH];
    const sq_node *leaf, *shared_leaf; /* where the last message goes */
} spill;

static sq_status get_memory_only(const spill *s, uint64_t id, sq_item *copy)
{
    sq_item *entry;
    sq_key key = sq_entry_key(s->queue->generation, s->lane->number, id);
    SQ_TRY(sq_entry_get(s->state, s->queue, &s->queue->cursor, key, &entry, s->call));
    SQ_ASSERT(entry && sq_is_memory_only(entry));
    *copy = *entry;
    return SQ_OK;
}

static void claim(spill *s, const sq_cursor *cursor, const sq_node **last)
{
    sq_tree_claim(&s->state->tree, cursor);
    s->change.need.new_items++;
    s->change.need.places += cursor->leaf != *last;
    *last = cursor->leaf;
}

/* Finds the item of a shared payload that another queue has spilled, if there is one. */
static sq_status get_written(const spill *s, const sq_item *entry, sq_item **written)
{
    *written = NULL;
    return entry->flags & SQ_FLAG_SHARED
               ? sq_references_get_shared(s->state, SQ_ADDRESSES_BY_ID + entry->key.minor, written,
                                          s->call)
               : SQ_OK;
}

static sq_status prepare(spill *s, size_t i, sq_buffer *records)
{
    uint64_t id = s->ids[i];
    sq_item entry, *written;
    SQ_TRY(get_memory_only(s, id, &entry));
    SQ_TRY(sq_tree_seek(&s->state->tree, &s->lane->tail, entry.key, s->call));
    claim(s, &s->lane->tail, &s->leaf);
    SQ_TRY(get_written(s, &entry, &written));
    bool shared = entry.flags & SQ_FLAG_SHARED;
    if (shared)
        claim(s, &s->state->shared_cursor, &s->shared_leaf);
    s->was_written[i] = written != NULL;
    if (!written) {
        sq_put_record(records, &(sq_record){SQ_RECORD_SPILL,
                                            shared ? 0 : s->queue->id,
                                            {.message = {id, 1, sq_lane_of(entry.key)}}});
        s->bodies[s->change.draft.body_count++] = sq_payload_bytes(sq_memory_only_body(&entry));
    }
    return SQ_OK;
}

/* Points the entry at its payload in the log, and counts that reference. */
static sq_status refer(const spill *s, sq_item *entry, sq_frame *frame)
{
    sq_payload *body = sq_memory_only_body(entry);
    uint64_t address = entry->flags & SQ_FLAG_SHARED ? SQ_ADDRESSES_BY_ID + entry->key.minor : 0;
    sq_item *written;
    sq_extent payload;
    SQ_TRY(get_written(s, entry, &written));
    if (written) {
        sq_tree_touch(&s->state->tree, &s->state->shared_cursor);
        written->shared.references++;
        payload = (sq_extent){.checksum = written->shared.checksum};
    } else {
        payload = sq_frame_take_payload(frame);
        SQ_TRY(sq_references_add(s->state, payload, address, 1, s->call));
        if (address || payload.size >= SQ_SHARE_FROM)
            sq_reader_offer(&s->state->reader, payload.position, body);
    }
    entry->flags &= (uint8_t)~SQ_FLAG_MEMORY_ONLY;
    entry->entry.address = address ? address : payload.position;
    entry->entry.checksum = payload.checksum;
    return SQ_OK;
}

static sq_status apply(const spill *s, uint64_t id, sq_frame *frame)
{
    sq_item entry, *stored;
    sq_place place;
    unsigned stage;
    SQ_TRY(get_memory_only(s, id, &entry));
    SQ_TRY(refer(s, &entry, frame));
    SQ_TRY(sq_entry_open(s->state, s->lane, entry.key, &stored, s->call));
    *stored = entry;
    s->state->changes++;
    sq_memory_only_remove(s->state, s->queue, entry.key, s->call);
    sq_resident *resident =
        s->lane->residents ? sq_residents_find(s->lane->residents, id, &stage, &place) : NULL;
    if (resident)
        resident->memory_only = false;
    return SQ_OK;
}

static void make_rising(uint64_t *ids, size_t count)
{
    if (ids[0] < ids[count - 1])
        return;
    for (size_t low = 0, high = count - 1; low < high; low++, high--) {
        uint64_t id = ids[low];
        ids[low] = ids[high];
        ids[high] = id;
    }
}

/* During a pause another queue may have spilled a shared payload, or let go of one. */
static bool shares_the_same(void *context, sq_call *call)
{
    const spill *s = context;
    (void)call;
    for (size_t i = 0; i < s->count; i++) {
        sq_item entry, *written;
        if (get_memory_only(s, s->ids[i], &entry) != SQ_OK ||
            get_written(s, &entry, &written) != SQ_OK || s->was_written[i] != (written != NULL))
            return false;
    }
    return true;
}

static sq_status write_spill(spill *s, sq_journal *journal)
{
    sq_buffer *records = sq_journal_begin(journal);
    sq_frame frame;
    s->change = (sq_change){.draft.bodies = s->bodies,
                            .need.adds = true,
                            .outlasts_pauses = true,
                            .still_holds = shares_the_same,
                            .context = s};
    s->leaf = s->shared_leaf = NULL;
    for (size_t i = 0; i < s->count; i++)
        SQ_TRY(prepare(s, i, records));
    SQ_TRY(sq_journal_log(journal, &s->change, &frame, s->call));
    sq_status status = SQ_OK;
    for (size_t i = 0; status == SQ_OK && i < s->count; i++)
        status = apply(s, s->ids[i], &frame);
    return sq_journal_applied(journal, status, s->call);
}

sq_status sq_spill(sq_journal *journal, sq_queue_state *queue, sq_lane *lane, uint64_t *ids,
                   size_t count, sq_call *call)
{
    spill s = {journal->state, queue, lane, call, ids, .count = count};
    make_rising(ids, count);
    SQ_TRY_IO(call, write_spill(&s, journal));
    return SQ_OK;
}

/* Takes the ids of the first that match, as long as they are in one lane and fit in a small frame.
 */
static size_t gather(sq_state *state, sq_query query, uint64_t *ids, uint8_t *lane, sq_call *call)
{
    sq_memory_only *memory_only = &state->memory_only;
    size_t count = 0;
    for (uint64_t bytes = 0; count < SQ_SPILL_BATCH && bytes < SQ_SPILL_BYTES;) {
        sq_item *entry = NULL;
        (void)sq_tree_find(&memory_only->tree, &memory_only->cursor, &query, &entry, call);
        if (!entry || (count > 0 && sq_lane_of(entry->key) != *lane))
            break;
        *lane = sq_lane_of(entry->key);
        ids[count++] = entry->key.minor;
        bytes += entry->entry.size;
        query.from = sq_key_after(entry->key);
    }
    return count;
}

sq_status sq_spill_marked(sq_journal *journal, sq_queue_state *queue, uint8_t marks, sq_call *call)
{
    sq_query query = sq_query_generation(queue->generation, marks);
    while (queue->memory_only > 0) {
        uint64_t ids[SQ_SPILL_BATCH];
        uint8_t lane = 0;
        size_t count = gather(journal->state, query, ids, &lane, call);
        if (count == 0)
            break;
        SQ_TRY(sq_spill(journal, queue, sq_lane_at(&queue->lanes, lane), ids, count, call));
        sq_count_work(call, 8 * (uint32_t)count);
    }
    return SQ_OK;
}
