#include "state/placements.h"

#include "index/packing.h"
#include "state/entries.h"
#include "state/outbox.h"
#include "state/references.h"
#include "state/residents.h"

static inline void fill_details(sq_state *state, sq_queue_state *queue, sq_lane *lane,
                                sq_item *entry, const sq_publish *publish, sq_target target,
                                uint32_t size)
{
    uint8_t mark = target.dying ? SQ_MARK_DYING : publish->delay ? SQ_MARK_DELAYED : SQ_MARK_READY;
    entry->deadline = target.deadline;
    entry->mark = mark;
    entry->reopened_mark = target.transient ? SQ_MARK_GHOST : mark;
    entry->priority = (uint8_t)sq_clamp(publish->priority, 0, UINT8_MAX);
    entry->flags |= target.persistent ? SQ_FLAG_PERSISTENT : 0;
    entry->seq = target.dying ? SQ_REMOVED_BY_OVERFLOW : (uint32_t)lane->next_seq++;
    entry->entry.size = size;
    entry->entry.body_size = size - publish->envelope_size;
    entry->entry.enqueued_at = publish->enqueued_at;
    if (mark == SQ_MARK_DELAYED)
        entry->entry.due = publish->enqueued_at + publish->delay;
    sq_entry_count_in(state, queue, lane, entry);
    if (lane->residents && mark == SQ_MARK_READY)
        sq_residents_placed(state, lane->residents, entry);
}

/* `shared_address` is 0 for a payload with one owner. */
static void fill_entry(sq_state *state, sq_queue_state *queue, sq_lane *lane, sq_item *entry,
                       const sq_publish *publish, sq_target target, sq_extent payload,
                       uint64_t shared_address)
{
    entry->flags = shared_address ? SQ_FLAG_SHARED : 0;
    entry->entry.address = shared_address ? shared_address : payload.position;
    entry->entry.checksum = payload.checksum;
    fill_details(state, queue, lane, entry, publish, target, payload.size);
}

void sq_fill_memory_only_entry(sq_state *state, sq_queue_state *queue, sq_lane *lane,
                               sq_item *entry, const sq_publish *publish, sq_target target,
                               sq_payload *body)
{
    entry->flags = publish->target_count > 1 ? SQ_FLAG_SHARED : 0;
    sq_memory_only_set_body(queue, entry, body);
    fill_details(state, queue, lane, entry, publish, target, (uint32_t)body->size);
}

static sq_status add_to_outbox_if_dying(sq_state *state, sq_queue_state *queue,
                                        const sq_publish *publish, sq_target target, sq_call *call)
{
    sq_run run = {publish->first_id, publish->count, target.lane};
    return target.dying ? sq_outbox_add(state, queue, run, call) : SQ_OK;
}

/* Leaves `*queue` NULL for a target that a replay leaves out. */
static sq_status next_target(const sq_applier *a, const sq_publish *publish, sq_target *target,
                             sq_queue_state **queue)
{
    *target = sq_get_target(&a->frame->records, publish);
    *queue = NULL;
    if (target->transient && sq_is_reopening(a->state))
        return SQ_OK;
    *queue = sq_queues_find(&a->state->queues, target->queue);
    return *queue && !a->frame->records.failed ? SQ_OK : sq_nonsense(a);
}

/* For a call that has placed messages on so many queues that the first pages have left the cache.
 */
static sq_status reload_tail(const sq_applier *a, sq_queue_state *queue, int32_t number,
                             uint64_t id)
{
    sq_lane *lane = sq_lane_at(&queue->lanes, number);
    sq_key key = sq_entry_key(queue->generation, number, id);
    if (sq_may_have_evicted(a->state, a->call))
        SQ_TRY_IO_AMID_CHANGE(a->call, sq_tree_seek(&a->state->tree, &lane->tail, key, a->call));
    return SQ_OK;
}

/* ---- PUBLISH ---- */

static uint64_t next_shared_address(const sq_publish *publish, const sq_frame *frame)
{
    return publish->target_count > 1 ? sq_frame_next_address(frame) : 0;
}

static inline sq_status place_one(sq_state *state, const sq_publish *publish,
                                  const sq_operand *place, uint64_t id, uint64_t shared_address,
                                  sq_call *call)
{
    sq_item *entry;
    sq_key key = sq_entry_key(place->queue->generation, place->target.lane, id);
    SQ_TRY(sq_entry_open(state, place->lane, key, &entry, call));
    fill_entry(state, place->queue, place->lane, entry, publish, place->target, place->payload,
               shared_address);
    return SQ_OK;
}

sq_status sq_apply_only_publish(sq_state *state, const sq_publish *publish, const sq_operand *only,
                                sq_call *call)
{
    state->next_id = publish->first_id + 1;
    SQ_TRY(place_one(state, publish, only, publish->first_id, 0, call));
    return sq_references_add(state, only->payload, 0, 1, call);
}

static sq_status place(const sq_applier *a, sq_queue_state *queue, const sq_publish *publish,
                       sq_target target)
{
    sq_state *state = a->state;
    sq_frame payloads = *a->frame; /* a copy, since every target takes the same ones */
    sq_operand next = {queue, .target = target};
    SQ_TRY(sq_queue_open_lane(&state->queues, queue, target.lane, &next.lane, a->call));
    SQ_TRY(reload_tail(a, queue, target.lane, publish->first_id));
    for (uint64_t i = 0; i < publish->count; i++) {
        uint64_t address = next_shared_address(publish, &payloads);
        next.payload = sq_frame_take_payload(&payloads);
        if (next.payload.size < publish->envelope_size)
            return sq_nonsense(a);
        SQ_TRY(place_one(state, publish, &next, publish->first_id + i, address, a->call));
        sq_count_work(a->call, 1);
    }
    return add_to_outbox_if_dying(state, queue, publish, target, a->call);
}

/* The claim goes as its pages are dirtied. Or else a call that ran in a pause would count them
 * twice, and grow the file for them. */
static void spend_claim(sq_tree *tree, uint64_t targets_left)
{
    const uint64_t step = 256;
    if (targets_left % step == 0)
        tree->claimed -= tree->claimed * step / targets_left;
}

SQ_OUTLINED static sq_status pack_up_to(const sq_applier *a, sq_packer *packer,
                                        sq_queue_state *queue, const sq_publish *publish,
                                        int32_t lane)
{
    sq_cursor *tail = &sq_lane_at(&queue->lanes, lane)->tail;
    sq_key key = sq_entry_key(queue->generation, lane, publish->first_id);
    if (sq_packs(queue, publish))
        SQ_TRY_IO_AMID_CHANGE(a->call,
                              sq_packer_advance(&a->state->tree, packer, tail, key, a->call));
    else
        packer->packs = false;
    return SQ_OK;
}

sq_status sq_apply_publish(const sq_applier *a, const sq_publish *publish)
{
    uint64_t placements = 0;
    sq_packer packer = {0};
    a->state->next_id = sq_max(a->state->next_id, publish->first_id + publish->count);
    for (uint64_t i = 0; i < publish->target_count; i++) {
        sq_target target;
        sq_queue_state *queue;
        SQ_TRY(next_target(a, publish, &target, &queue));
        if (sq_is_bulk(publish)) {
            spend_claim(&a->state->tree, publish->target_count - i);
            SQ_TRY(queue ? pack_up_to(a, &packer, queue, publish, target.lane) : SQ_OK);
        }
        if (queue)
            SQ_TRY(place(a, queue, publish, target));
        placements += queue != NULL;
    }
    a->state->fanned_out += placements > 1 ? placements * publish->count : 0;
    for (uint64_t i = 0; i < publish->count; i++) {
        uint64_t address = next_shared_address(publish, a->frame);
        sq_item *none;
        if (address && sq_may_have_evicted(a->state, a->call))
            SQ_TRY_IO_AMID_CHANGE(a->call,
                                  sq_references_get_shared(a->state, address, &none, a->call));
        SQ_TRY(sq_references_add(a->state, sq_frame_take_payload(a->frame), address, placements,
                                 a->call));
        sq_count_work(a->call, 1);
    }
    return SQ_OK;
}

/* ---- MOVE ---- */

/* Most letters have one. A pause amid their frames would only keep checkpoints waiting. */
static void count_target(const sq_applier *a, const sq_publish *publish)
{
    if (publish->target_count > 1)
        sq_count_work(a->call, 1);
}

/* Only a replay lacks the source, which was transient then, and so are all of the targets. */
static sq_status get_source(const sq_applier *a, const sq_record *record, sq_queue_state **queue,
                            sq_item **entry)
{
    sq_run source = record->transfer.source;
    *queue = sq_queues_find(&a->state->queues, record->object);
    *entry = NULL;
    if (*queue)
        SQ_TRY(sq_tree_get(&a->state->tree, &(*queue)->cursor,
                           sq_entry_key((*queue)->generation, source.lane, source.first), entry,
                           a->call));
    if (*entry && (*entry)->mark != SQ_MARK_DYING)
        *entry = NULL;
    return SQ_OK;
}

static sq_status place_letter(const sq_applier *a, sq_queue_state *queue, const sq_publish *publish,
                              sq_target target, sq_item *source)
{
    sq_extent payload = {0, source->entry.size, source->entry.checksum};
    sq_lane *lane;
    sq_item *entry;
    if (payload.size < publish->envelope_size)
        return sq_nonsense(a);
    SQ_TRY(sq_queue_open_lane(&a->state->queues, queue, target.lane, &lane, a->call));
    SQ_TRY(reload_tail(a, queue, target.lane, publish->first_id));
    SQ_TRY(sq_references_share(a->state, source, 1, a->call));
    SQ_TRY(sq_entry_open(a->state, lane,
                         sq_entry_key(queue->generation, target.lane, publish->first_id), &entry,
                         a->call));
    fill_entry(a->state, queue, lane, entry, publish, target, payload, source->entry.address);
    return add_to_outbox_if_dying(a->state, queue, publish, target, a->call);
}

sq_status sq_apply_move(const sq_applier *a, const sq_record *record)
{
    const sq_publish *publish = &record->publish;
    sq_queue_state *home, *queue;
    sq_item *entry, source = {0};
    SQ_TRY(get_source(a, record, &home, &entry));
    if (entry)
        source = *entry;
    for (uint64_t i = 0; i < publish->target_count; i++) {
        sq_target target;
        SQ_TRY(next_target(a, publish, &target, &queue));
        if (queue)
            SQ_TRY(entry ? place_letter(a, queue, publish, target, &source) : sq_nonsense(a));
        count_target(a, publish);
    }
    a->state->next_id = sq_max(a->state->next_id, publish->first_id + 1);
    SQ_TRY(get_source(a, record, &home, &entry));
    if (!entry)
        return SQ_OK;
    *entry = source; /* its payload may be shared now */
    return sq_entry_remove(a->state, home, &home->cursor, entry, a->call);
}

/* ---- HISTORY ---- */

sq_status sq_apply_history(const sq_applier *a, const sq_publish *publish)
{
    uint64_t address = sq_frame_next_address(a->frame), references = 0;
    sq_extent history = sq_frame_take_payload(a->frame);
    for (uint64_t i = 0; i < publish->target_count; i++) {
        sq_target target;
        sq_queue_state *queue;
        sq_item *entry;
        SQ_TRY(next_target(a, publish, &target, &queue));
        if (!queue)
            continue;
        sq_lane *lane = sq_lane_at(&queue->lanes, target.lane);
        sq_cursor *cursor = &lane->tail;
        count_target(a, publish);
        SQ_TRY(reload_tail(a, queue, target.lane, publish->first_id));
        SQ_TRY(sq_tree_get(&a->state->tree, cursor,
                           sq_entry_key(queue->generation, target.lane, publish->first_id), &entry,
                           a->call));
        if (!entry || sq_has_attachment(entry))
            return sq_nonsense(a);
        sq_tree_touch(&a->state->tree, cursor);
        entry->entry.history = address;
        references++;
    }
    return sq_references_add(a->state, history, address, references, a->call);
}
