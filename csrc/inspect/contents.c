#include "inspect/contents.h"

#include "inspect/tries.h"
#include "state/catalog.h"
#include "state/coalescing.h"
#include "state/entries.h"
#include "state/garbage.h"
#include "state/opening.h"
#include "state/reading.h"

#define MEMORY_BUDGET (UINT64_C(16) << 20)

typedef struct contents {
    sq_source *source;
    sq_state state;
    bool has_state;
    uint64_t done, total; /* messages */
} contents;

static sq_status open_contents(contents *c)
{
    sq_source *source = c->source;
    sq_root root;
    sq_config config = sq_config_default();
    config.memory_budget = MEMORY_BUDGET;
    config.ring_size = SQ_RING_HEADER_SIZE;
    config.map_ring = config.threads = false;
    SQ_TRY(sq_source_read_root(source, &root));
    c->has_state = true;
    SQ_TRY(sq_state_open(&c->state, source->disk, &root, &config, NULL, sizeof(sq_queue_state),
                         source->call));
    sq_source_note_root(source, &root);
    source->facts.next_id = c->state.next_id;
    return SQ_OK;
}

static void close_contents(contents *c)
{
    if (c->has_state)
        sq_state_close(&c->state);
}

static sq_status report_damage(contents *c, sq_status status, sq_finding finding)
{
    return status == SQ_CORRUPT ? sq_report_call(c->source, finding) : status;
}

static sq_status find_oldest(contents *c, sq_queue_state *queue, int64_t *oldest)
{
    for (sq_query rest = sq_query_generation(queue->generation, SQ_MARK_READY);
         sq_key_less(rest.from, rest.to);) {
        sq_item *first;
        SQ_TRY(sq_tree_find(&c->state.tree, &queue->cursor, &rest, &first, c->source->call));
        if (!first)
            break;
        if (*oldest < 0 || first->entry.enqueued_at < *oldest)
            *oldest = first->entry.enqueued_at;
        rest.from = sq_next_lane(first->key);
    }
    return SQ_OK;
}

static sq_status tell_queue(contents *c, sq_queue_state *queue)
{
    sq_call *call = c->source->call;
    sq_payload *definition;
    sq_queue_facts facts = {
        .id = queue->id,
        .messages = queue->counts.ready,
        .body_bytes = queue->counts.ready_bytes,
        .delayed = queue->counts.delayed,
        .dying = queue->counts.dying,
        .oldest = -1,
    };
    sq_status status = find_oldest(c, queue, &facts.oldest);
    SQ_TRY(report_damage(c, status, (sq_finding){.harm = SQ_HARM_STRUCTURE, .queue = queue->id}));
    SQ_TRY(sq_catalog_read(&c->state, SQ_KIND_DEFINITION, queue->id, &definition, call));
    facts.definition = sq_payload_bytes(definition);
    status = SQ_TELL(c->source, queue, &facts);
    sq_payload_release(definition);
    return status;
}

static sq_status tell_declarations(contents *c)
{
    sq_call *call = c->source->call;
    for (sq_query query = sq_query_kind(SQ_KIND_DECLARATION);;) {
        sq_item *chunk;
        sq_payload *text;
        SQ_TRY(sq_tree_find(&c->state.tree, &c->state.catalog_cursor, &query, &chunk, call));
        if (!chunk)
            return SQ_OK;
        sq_declaration_facts facts = {.number = sq_owner_of(chunk->key)};
        query.from = (sq_key){chunk->key.major + 1, 0};
        SQ_TRY(sq_catalog_read(&c->state, SQ_KIND_DECLARATION, facts.number, &text, call));
        facts.text = sq_payload_bytes(text);
        sq_status status = SQ_TELL(c->source, declaration, &facts);
        sq_payload_release(text);
        SQ_TRY(status);
    }
}

static sq_status tell_segment(contents *c, const sq_segment *segment)
{
    sq_name name = sq_segment_name(segment->start);
    sq_segment_facts facts = {name.text, segment->size, segment->capacity, segment->live_payloads,
                              segment->live_bytes};
    uint64_t file_size;
    SQ_TRY(sq_source_file_size(c->source, name.text, &file_size));
    if (file_size == 0 && segment->live_bytes > 0)
        SQ_TRY(sq_report(c->source, (sq_finding){.harm = SQ_HARM_STRUCTURE, .file = name.text},
                         "the file is missing or empty, and live bodies were in it"));
    return SQ_TELL(c->source, segment, &facts);
}

static sq_status find_key(contents *c, const sq_item *entry, sq_placement *placement)
{
    sq_item *item;
    sq_status status = sq_key_naming(&c->state, entry, &item, c->source->call);
    if (status == SQ_OK && item) {
        placement->keyed = true;
        placement->key = item->keyed.digest;
    }
    return report_damage(c, status,
                         (sq_finding){.harm = SQ_HARM_STRUCTURE, .queue = placement->queue});
}

static sq_status tell_message(contents *c, sq_queue_state *queue, const sq_item *entry)
{
    uint64_t id = entry->key.minor;
    sq_delivery read;
    sq_status status = sq_read_message(&c->state, queue, entry, false, &read, c->source->call);
    if (status != SQ_OK)
        return report_damage(c, status,
                             (sq_finding){.harm = SQ_HARM_MESSAGES,
                                          .size = sq_history_of(entry) ? 0 : entry->entry.size,
                                          .queue = queue->id,
                                          .count = 1,
                                          .first_id = id,
                                          .last_id = id});
    sq_placement placement = {.queue = queue->id,
                              .deadline = entry->deadline,
                              .deliveries = entry->entry.deliveries,
                              .lane = sq_lane_of(entry->key)};
    sq_set_standing(&placement, entry->mark, entry->seq, entry->entry.due);
    sq_message_facts facts = {
        .id = id,
        .payload = sq_payload_bytes(read.payload),
        .history = read.history ? sq_payload_bytes(read.history) : (sq_bytes){0},
        .body_size = entry->entry.body_size,
        .priority = sq_priority_of(entry),
        .enqueued_at = entry->entry.enqueued_at,
        .placements = &placement,
        .placement_count = 1,
    };
    if ((entry->flags & SQ_FLAG_KEYED) && entry->mark != SQ_MARK_DYING)
        status = find_key(c, entry, &placement);
    if (status == SQ_OK)
        status = SQ_TELL(c->source, message, &facts);
    sq_delivery_release(&read);
    return status;
}

/* A damaged page ends this queue, but not the others. */
static sq_status tell_messages(contents *c, sq_queue_state *queue)
{
    const uint8_t marks = SQ_MARK_READY | SQ_MARK_DELAYED | SQ_MARK_DYING;
    for (sq_query query = sq_query_generation(queue->generation, marks);;) {
        sq_item *found;
        sq_status status =
            sq_next_item(&c->state.tree, &queue->cursor, &query, &found, c->source->call);
        if (status != SQ_OK || !found)
            return report_damage(c, status,
                                 (sq_finding){.harm = SQ_HARM_STRUCTURE, .queue = queue->id});
        sq_item entry = *found;
        SQ_TRY(tell_message(c, queue, &entry));
        SQ_TRY(sq_source_progress(c->source, "messages", c->done++, c->total));
    }
}

static sq_status tell_windows(contents *c, const sq_queue_state *queue)
{
    for (sq_query rest = sq_query_owner(SQ_KIND_SEEN, queue->id);;) {
        sq_item *item;
        sq_status status =
            sq_next_item(&c->state.tree, &c->state.seen_cursor, &rest, &item, c->source->call);
        if (status != SQ_OK || !item)
            return report_damage(c, status,
                                 (sq_finding){.harm = SQ_HARM_STRUCTURE, .queue = queue->id});
        sq_window_facts facts = {queue->id, item->seen.digest, item->seen.until};
        if (item->seen.epoch == 0)
            SQ_TRY(SQ_TELL(c->source, window, &facts));
        SQ_TRY(sq_source_progress(c->source, "windows", 0, 0));
    }
}

/* Purged and transient messages count as live until they are reaped. Damage only stops that. */
static sq_status reap(contents *c)
{
    sq_status status = SQ_OK;
    while (status == SQ_OK && c->state.has_garbage) {
        SQ_TRY(SQ_TELL(c->source, progress, "garbage", 0, 0));
        status = sq_reap(&c->state, UINT16_MAX, c->source->call);
    }
    return report_damage(c, status, (sq_finding){.harm = SQ_HARM_STRUCTURE});
}

static sq_status tell_contents(contents *c, uint64_t only)
{
    const sq_queue_table *queues = &c->state.queues;
    const sq_segments *segments = &c->state.log.segments;
    SQ_TRY(SQ_TELL(c->source, store, &c->source->facts));
    for (size_t i = 0; i < queues->count; i++) {
        SQ_TRY(tell_queue(c, queues->items[i]));
        if (only == 0 || queues->items[i]->id == only)
            c->total += sq_count_entries(&queues->items[i]->counts);
    }
    SQ_TRY(tell_declarations(c));
    if (c->source->inspector->segment) {
        SQ_TRY(reap(c));
        for (size_t i = 0; i < segments->count; i++)
            SQ_TRY(tell_segment(c, &segments->items[i]));
    }
    for (size_t i = 0; c->source->inspector->window && i < queues->count; i++)
        if (only == 0 || queues->items[i]->id == only)
            SQ_TRY(tell_windows(c, queues->items[i]));
    for (size_t i = 0; c->source->inspector->message && i < queues->count; i++)
        if (only == 0 || queues->items[i]->id == only)
            SQ_TRY(tell_messages(c, queues->items[i]));
    return SQ_OK;
}

/* The rows of a purged table keep their trie until they are reaped. */
static sq_status check_tables(contents *c, const sq_salvage_index *salvage)
{
    const sq_query edges = sq_query_tries();
    sq_item *any;
    SQ_TRY(sq_tree_find(&c->state.tree, &c->state.edge_cursor, &edges, &any, c->source->call));
    if (any)
        SQ_TRY(reap(c));
    return c->source->unfit ? SQ_OK : sq_check_tries(&c->state, salvage, c->source);
}

sq_status sq_contents_check(sq_source *source, const sq_salvage_index *salvage)
{
    contents c = {.source = source};
    sq_status status = open_contents(&c);
    if (status == SQ_OK)
        status = check_tables(&c, salvage);
    close_contents(&c);
    return status;
}

sq_status sq_inspect_contents(const sq_inspector *inspector, uint64_t only, sq_call *call)
{
    sq_source source;
    contents c = {.source = &source};
    sq_status status = sq_source_open(&source, inspector, call);
    if (status == SQ_OK)
        status = open_contents(&c);
    if (status == SQ_OK)
        status = tell_contents(&c, only);
    close_contents(&c);
    sq_source_close(&source);
    return status;
}
