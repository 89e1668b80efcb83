/* The meaning of each record.
 *
 * Replay differs in two ways, both because a reopen follows it: it leaves out transient messages,
 * and a delivered message stays ready. So a run may name messages that are not there. */
#include "state/apply.h"

#include "state/catalog.h"
#include "state/entries.h"
#include "state/references.h"
#include "state/residents.h"

typedef struct applier {
    sq_state *state;
    sq_frame *frame;
    sq_call *call;
} applier;

SQ_RARE static sq_status nonsense(const applier *a)
{
    const sq_segment *segment = sq_segments_find(&a->state->log.segments, a->frame->position);
    uint64_t start = segment ? segment->start : a->frame->position;
    return SQ_FAIL_DAMAGE(a->call, sq_segment_name(start).text, a->frame->position - start,
                          "a frame's records make no sense");
}

static sq_status take_object(const applier *a, uint64_t object)
{
    if (object < a->state->next_object)
        return nonsense(a);
    a->state->next_object = object + 1;
    return SQ_OK;
}

/* ---- Queues ---- */

static sq_status create_queue(const applier *a, const sq_record *record)
{
    sq_queue *queue;
    SQ_TRY(take_object(a, record->object));
    SQ_TRY(sq_queues_add(&a->state->queues, record->object, record->durable, &queue, a->call));
    sq_queues_changed(&a->state->queues, queue);
    return SQ_OK;
}

static sq_status delete_queue(const applier *a, sq_queue *queue)
{
    SQ_TRY(sq_drop_shelf(a->state, queue->shelf, a->call));
    SQ_TRY(sq_catalog_remove(a->state, sq_key_of(SQ_KIND_QUEUE, 0, queue->id), a->call));
    SQ_TRY(sq_catalog_define(a->state, queue->id, (sq_bytes){0}, a->call));
    sq_loose_drop_shelf(a->state, queue, queue->shelf, a->call);
    sq_queues_remove(&a->state->queues, queue);
    return SQ_OK;
}

/* ---- Publishing ---- */

static inline void fill_details(sq_state *state, sq_queue *queue, sq_item *entry,
                                const sq_publish *publish, sq_target target, uint32_t size)
{
    entry->deadline = target.deadline;
    entry->mark = SQ_MARK_READY;
    entry->reopened_mark = target.transient ? SQ_MARK_GHOST : SQ_MARK_READY;
    entry->priority = publish->priority;
    entry->seq = (uint32_t)queue->next_seq++;
    entry->entry.size = size;
    entry->entry.body_size = size - publish->envelope_size;
    entry->entry.enqueued_at = publish->enqueued_at;
    sq_entry_count_in(state, queue, entry);
    if (queue->residents)
        sq_residents_placed(state, queue->residents, entry);
}

void sq_fill_entry(sq_state *state, sq_queue *queue, sq_item *entry, const sq_publish *publish,
                   sq_target target, sq_extent payload, uint64_t shared_address)
{
    entry->flags = shared_address ? SQ_FLAG_SHARED : 0;
    entry->entry.address = shared_address ? shared_address : payload.position;
    entry->entry.checksum = payload.checksum;
    fill_details(state, queue, entry, publish, target, payload.size);
}

void sq_fill_loose_entry(sq_state *state, sq_queue *queue, sq_item *entry,
                         const sq_publish *publish, sq_target target, sq_payload *body)
{
    entry->flags = publish->target_count > 1 ? SQ_FLAG_SHARED : 0;
    sq_loose_set_body(queue, entry, body);
    fill_details(state, queue, entry, publish, target, (uint32_t)body->size);
}

static uint64_t next_shared_address(const sq_publish *publish, const sq_frame *frame)
{
    return publish->target_count > 1 ? sq_frame_next_address(frame) : 0;
}

sq_status sq_apply_placement(sq_state *state, sq_queue *queue, const sq_publish *publish,
                             sq_target target, sq_frame *frame, sq_call *call)
{
    sq_frame payloads = *frame; /* a copy, since every target takes the same ones */
    for (uint64_t id = publish->first_id; id < publish->first_id + publish->count; id++) {
        uint64_t address = next_shared_address(publish, &payloads);
        sq_extent payload = sq_frame_take_payload(&payloads);
        sq_item *entry;
        if (payload.size < publish->envelope_size)
            return nonsense(&(applier){state, frame, call});
        SQ_TRY(
            sq_entry_open(state, queue, sq_entry_key(queue->shelf, target.lane, id), &entry, call));
        sq_fill_entry(state, queue, entry, publish, target, payload, address);
    }
    return SQ_OK;
}

sq_status sq_apply_publication(sq_state *state, const sq_publish *publish, uint64_t placements,
                               sq_frame *frame, sq_call *call)
{
    for (uint64_t i = 0; i < publish->count; i++) {
        uint64_t address = next_shared_address(publish, frame);
        SQ_TRY(sq_references_add(state, sq_frame_take_payload(frame), address, placements, call));
    }
    state->next_id = sq_max(state->next_id, publish->first_id + publish->count);
    return SQ_OK;
}

static sq_status publish(const applier *a, const sq_publish *publish)
{
    uint64_t placements = 0;
    for (uint64_t i = 0; i < publish->target_count; i++) {
        sq_target target = sq_get_target(&a->frame->records, publish);
        if (target.transient && a->state->replaying)
            continue;
        sq_queue *queue = sq_queues_find(&a->state->queues, target.queue);
        if (!queue || a->frame->records.failed)
            return nonsense(a);
        SQ_TRY(sq_apply_placement(a->state, queue, publish, target, a->frame, a->call));
        placements++;
    }
    return sq_apply_publication(a->state, publish, placements, a->frame, a->call);
}

/* ---- Records with runs ---- */

void sq_apply_delivery(sq_state *state, sq_queue *queue, const sq_cursor *cursor, sq_item *entry)
{
    entry->entry.deliveries += entry->entry.deliveries < UINT32_MAX;
    sq_entry_mark(state, queue, cursor, entry, state->replaying ? entry->mark : SQ_MARK_HELD);
}

/* Finds the run's first entry from `*key` on. It is nearly always at that very key. */
static inline sq_status find_in_run(sq_state *state, const sq_queue *queue, sq_cursor *cursor,
                                    sq_key *key, uint64_t end, sq_item **entry, sq_call *call)
{
    const uint8_t counted = SQ_MARK_READY | SQ_MARK_HELD | SQ_MARK_DAMAGED;
    SQ_TRY(sq_entry_get(state, queue, cursor, *key, entry, call));
    if (*entry && ((*entry)->mark & counted))
        return SQ_OK;
    sq_query rest = sq_query_between(*key, (sq_key){key->major, end}, counted);
    SQ_TRY(sq_entry_find(state, queue, cursor, &rest, entry, call));
    if (*entry)
        key->minor = (*entry)->key.minor;
    return SQ_OK;
}

static inline sq_status apply_run(sq_state *state, sq_record_type type, sq_queue *queue,
                                  uint64_t shelf, sq_run run, sq_call *call)
{
    sq_cursor *cursor = type == SQ_RECORD_DELIVER ? &queue->head_cursor : &queue->held_cursor;
    uint64_t end = run.first + run.count;
    for (sq_key key = sq_entry_key(shelf, run.lane, run.first); key.minor < end; key.minor++) {
        sq_item *entry;
        SQ_TRY(find_in_run(state, queue, cursor, &key, end, &entry, call));
        if (!entry)
            break;
        if (type == SQ_RECORD_DELIVER)
            sq_apply_delivery(state, queue, cursor, entry);
        else if (type == SQ_RECORD_REMOVE)
            SQ_TRY(sq_entry_remove(state, queue, cursor, entry, call));
        else
            SQ_TRY(sq_entry_reshelve(state, queue, cursor, entry, call));
    }
    return SQ_OK;
}

sq_status sq_apply_run(sq_state *state, sq_record_type type, sq_queue *queue, sq_run run,
                       sq_call *call)
{
    return apply_run(state, type, queue, queue->shelf, run, call);
}

static sq_status apply_runs(const applier *a, const sq_record *record, sq_queue *queue)
{
    uint64_t shelf = queue->shelf;
    if (record->type == SQ_RECORD_PURGE) {
        SQ_TRY(take_object(a, record->shelf));
        SQ_TRY(sq_drop_shelf(a->state, shelf, a->call));
        sq_queue_move_to(queue, record->shelf);
        sq_queues_changed(&a->state->queues, queue);
        if (queue->residents)
            sq_residents_clear(a->state, queue->residents, false);
    }
    for (sq_run run; sq_get_run(&a->frame->records, &run);)
        SQ_TRY(apply_run(a->state, record->type, queue, shelf, run, a->call));
    if (shelf != queue->shelf)
        sq_loose_drop_shelf(a->state, queue, shelf, a->call);
    return SQ_OK;
}

/* ---- Repacking. In a replay the payload may be a transient one that was left out. ---- */

static sq_status repack_owned(const applier *a, const sq_record *record)
{
    sq_state *state = a->state;
    sq_extent copy = sq_frame_take_payload(a->frame);
    sq_queue *queue = sq_queues_find(&state->queues, record->object);
    sq_item *entry = NULL;
    if (queue)
        SQ_TRY(sq_tree_get(&state->tree, &state->catalog_cursor,
                           sq_entry_key(queue->shelf, record->message.lane, record->message.first),
                           &entry, a->call));
    if (!entry)
        return SQ_OK;
    if (entry->entry.size != copy.size || (entry->flags & SQ_FLAG_SHARED))
        return nonsense(a);
    sq_tree_touch(&state->tree, &state->catalog_cursor);
    return sq_references_move(state, &entry->entry.address, copy, a->call);
}

static sq_status repack_shared(const applier *a, const sq_record *record)
{
    sq_state *state = a->state;
    sq_extent copy = sq_frame_take_payload(a->frame);
    sq_item *shared;
    SQ_TRY(sq_references_get_shared(state, record->object, &shared, a->call));
    if (!shared)
        return SQ_OK;
    sq_tree_touch(&state->tree, &state->shared_cursor);
    return sq_references_move(state, &shared->shared.location, copy, a->call);
}

static sq_status apply_record(const applier *a, const sq_record *record)
{
    switch (record->type) {
    case SQ_RECORD_PUBLISH:
        return publish(a, &record->publish);
    case SQ_RECORD_CREATE_QUEUE:
        return create_queue(a, record);
    case SQ_RECORD_DEFINE:
        return sq_catalog_define(a->state, record->object, record->definition, a->call);
    case SQ_RECORD_REPACK_OWNED:
        return repack_owned(a, record);
    case SQ_RECORD_REPACK_SHARED:
        return repack_shared(a, record);
    case SQ_RECORD_SPILL: /* only ever replayed, and the message is transient */
        (void)sq_frame_take_payload(a->frame);
        return SQ_OK;
    default:
        break;
    }
    sq_queue *queue = sq_queues_find(&a->state->queues, record->object);
    if (!queue)
        return nonsense(a);
    return sq_record_has_runs(record) ? apply_runs(a, record, queue) : delete_queue(a, queue);
}

SQ_OUTLINED sq_status sq_state_apply(sq_state *state, sq_frame *frame, sq_call *call)
{
    const applier a = {state, frame, call};
    while (!sq_parser_done(&frame->records)) {
        sq_record record;
        sq_get_record(frame, &record);
        if (!frame->records.failed)
            SQ_TRY(apply_record(&a, &record));
    }
    return frame->records.failed ? nonsense(&a) : SQ_OK;
}
