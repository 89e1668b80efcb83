#include "inspect/contents.h"

#include "index/root.h"
#include "state/catalog.h"
#include "state/entries.h"
#include "state/references.h"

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
    sq_root_file roots;
    sq_root root;
    sq_config config = sq_config_default();
    config.memory_budget = MEMORY_BUDGET;
    config.ring_size = SQ_RING_HEADER_SIZE;
    config.map_ring = config.threads = false;
    sq_status status = sq_root_open(&roots, source->disk, &root, source->call);
    bool missing = !sq_file_is_open(&roots.file);
    sq_file_close(&roots.file);
    SQ_TRY(status);
    if (missing)
        return SQ_FAIL_DAMAGE(source->call, SQ_ROOT_FILE, 0, "the file is missing");
    c->has_state = true;
    SQ_TRY(sq_state_open(&c->state, source->disk, &root, &config, source->call));
    source->facts.closed = root.closed;
    source->facts.next_id = c->state.next_id;
    return SQ_OK;
}

static void close_contents(contents *c)
{
    if (c->has_state)
        sq_state_close(&c->state);
}

sq_status sq_contents_try_open(sq_source *source)
{
    contents c = {.source = source};
    sq_status status = open_contents(&c);
    close_contents(&c);
    return status;
}

static sq_status report_damage(contents *c, sq_status status, sq_finding finding)
{
    return status == SQ_CORRUPT ? sq_report_call(c->source, finding) : status;
}

static sq_status tell_queue(contents *c, sq_queue *queue)
{
    sq_call *call = c->source->call;
    sq_query query = sq_query_ready(queue);
    sq_payload *definition;
    sq_item *first = NULL;
    sq_status status = sq_tree_find(&c->state.tree, &queue->cursor, &query, &first, call);
    sq_queue_facts facts = {
        .id = queue->id,
        .messages = queue->counts.ready,
        .body_bytes = queue->counts.ready_bytes,
        .oldest = status == SQ_OK && first ? first->entry.enqueued_at : -1,
    };
    SQ_TRY(report_damage(c, status, (sq_finding){.harm = SQ_HARM_STRUCTURE, .queue = queue->id}));
    SQ_TRY(sq_catalog_read(&c->state, SQ_KIND_DEFINITION, queue->id, &definition, call));
    facts.definition = sq_payload_bytes(definition);
    status = SQ_TELL(c->source, queue, &facts);
    sq_payload_release(definition);
    return status;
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

static sq_status tell_message(contents *c, sq_queue *queue, const sq_item *entry)
{
    uint64_t id = entry->key.minor;
    sq_extent extent;
    sq_payload *payload = NULL;
    sq_status status = sq_references_locate(&c->state, entry, &extent, c->source->call);
    if (status == SQ_OK)
        status = sq_reader_load(&c->state.reader, &queue->runtime.stream, extent, &payload,
                                c->source->call);
    if (status != SQ_OK)
        return report_damage(c, status,
                             (sq_finding){.harm = SQ_HARM_MESSAGES,
                                          .size = extent.size,
                                          .queue = queue->id,
                                          .count = 1,
                                          .first_id = id,
                                          .last_id = id});
    sq_placement placement = {
        .queue = queue->id, .deadline = entry->deadline, .deliveries = entry->entry.deliveries};
    sq_message_facts facts = {
        .id = id,
        .payload = sq_payload_bytes(payload),
        .body_size = entry->entry.body_size,
        .priority = entry->priority,
        .enqueued_at = entry->entry.enqueued_at,
        .placements = &placement,
        .placement_count = 1,
    };
    status = SQ_TELL(c->source, message, &facts);
    sq_payload_release(payload);
    return status;
}

/* A damaged page ends this queue, but not the others. */
static sq_status tell_messages(contents *c, sq_queue *queue)
{
    for (sq_query query = sq_query_ready(queue);;) {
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
    const sq_queues *queues = &c->state.queues;
    const sq_segments *segments = &c->state.log.segments;
    SQ_TRY(SQ_TELL(c->source, store, &c->source->facts));
    for (size_t i = 0; i < queues->count; i++) {
        SQ_TRY(tell_queue(c, queues->items[i]));
        if (only == 0 || queues->items[i]->id == only)
            c->total += queues->items[i]->counts.ready;
    }
    if (c->source->inspector->segment) {
        SQ_TRY(reap(c));
        for (size_t i = 0; i < segments->count; i++)
            SQ_TRY(tell_segment(c, &segments->items[i]));
    }
    for (size_t i = 0; c->source->inspector->message && i < queues->count; i++)
        if (only == 0 || queues->items[i]->id == only)
            SQ_TRY(tell_messages(c, queues->items[i]));
    return SQ_OK;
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
