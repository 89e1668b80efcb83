#include "state/apply.h"

#include "state/catalog.h"
#include "state/coalescing.h"
#include "state/entries.h"
#include "state/notes.h"
#include "state/outbox.h"
#include "state/placements.h"
#include "state/references.h"
#include "state/residents.h"
#include "state/seen_keys.h"
#include "state/trie.h"

static sq_status take_object(const sq_applier *a, uint64_t object)
{
    uint64_t *next = sq_counter_for(a->state, object);
    if (object < *next)
        return sq_nonsense(a);
    *next = object + 1;
    return SQ_OK;
}

/* ---- Queues and declarations ---- */

static sq_status create_queue(const sq_applier *a, const sq_record *record)
{
    sq_queue_state *queue;
    SQ_TRY(take_object(a, record->object));
    SQ_TRY(sq_queues_add(&a->state->queues, record->object, record->durable, &queue, a->call));
    a->state->queues.record_room += record->durable;
    sq_queues_changed(&a->state->queues, queue);
    return SQ_OK;
}

static void clear_residents(const sq_applier *a, const sq_queue_state *queue, bool held_too)
{
    for (const sq_lane *lane = &queue->lanes.plain; lane; lane = lane->higher)
        if (lane->residents)
            sq_residents_clear(a->state, lane->residents, held_too, a->call);
}

/* What may pause comes first, or else a checkpoint could put the queue back in the catalog. */
static sq_status delete_queue(const sq_applier *a, sq_queue_state *queue)
{
    clear_residents(a, queue, true);
    sq_memory_only_drop_generation(a->state, queue, queue->generation, a->call);
    SQ_TRY(sq_drop_generation(a->state, queue->generation, a->call));
    SQ_TRY(sq_catalog_remove(a->state, sq_key_of(SQ_KIND_QUEUE, 0, queue->id), a->call));
    SQ_TRY(sq_catalog_remove_all(a->state, SQ_KIND_DEFINITION, queue->id, a->call));
    if (queue->lanes.table)
        SQ_TRY(sq_catalog_remove_all(a->state, SQ_KIND_LANE, queue->id, a->call));
    sq_drop_windows(a->state, queue->id);
    sq_queues_remove(&a->state->queues, queue);
    return SQ_OK;
}

static sq_status declare(const sq_applier *a, const sq_record *record)
{
    if (record->definition.size > 0)
        SQ_TRY(take_object(a, record->object));
    return sq_catalog_write(a->state, SQ_KIND_DECLARATION, record->object, record->definition,
                            a->call);
}

/* ---- Records with runs ---- */

enum {
    COUNTED_MARKS = SQ_MARK_ANY & ~(SQ_MARK_GHOST | SQ_MARK_PLAIN)
};

/* Finds the run's first entry from `*key` on. */
static inline sq_status find_in_run(sq_state *state, const sq_queue_state *queue, sq_cursor *cursor,
                                    sq_key *key, uint64_t end, sq_item **entry, sq_call *call)
{
    SQ_TRY(sq_entry_get(state, queue, cursor, *key, entry, call));
    if (*entry && ((*entry)->mark & COUNTED_MARKS))
        return SQ_OK;
    sq_query rest = sq_query_between(*key, (sq_key){key->major, end}, COUNTED_MARKS);
    SQ_TRY(sq_entry_find(state, queue, cursor, &rest, entry, call));
    if (*entry)
        key->minor = (*entry)->key.minor;
    return SQ_OK;
}

/* Loads the other pages that removing the entry will change, and finds it again. They have been
 * claimed already. */
SQ_OUTLINED static sq_status reload_references(sq_state *state, const sq_queue_state *queue,
                                               sq_cursor *cursor, sq_item **entry, sq_call *call)
{
    sq_key key = (*entry)->key;
    uint64_t claimed = state->tree.claimed;
    sq_status status = sq_entry_claim_removal(state, cursor, *entry, call);
    state->tree.claimed = claimed;
    SQ_TRY(status);
    return sq_entry_get(state, queue, cursor, key, entry, call);
}

static inline bool drops_references(sq_record_type type, const sq_item *entry)
{
    return type == SQ_RECORD_REMOVE && !sq_stands_alone(entry);
}

static sq_status load_next(sq_state *state, sq_record_type type, const sq_queue_state *queue,
                           sq_cursor *cursor, sq_key *key, uint64_t end, sq_item **entry,
                           sq_call *call)
{
    SQ_TRY(find_in_run(state, queue, cursor, key, end, entry, call));
    return *entry && drops_references(type, *entry) && sq_may_have_evicted(state, call)
               ? reload_references(state, queue, cursor, entry, call)
               : SQ_OK;
}

/* Nearly always the next entry is beside the cursor and needs no other page. Otherwise NULL. */
static inline sq_item *next_at_hand(sq_record_type type, const sq_queue_state *queue,
                                    sq_cursor *cursor, sq_key key)
{
    sq_item *entry = queue->memory_only == 0 ? sq_cursor_step_onto(cursor, key) : NULL;
    return entry && (entry->mark & COUNTED_MARKS) && !drops_references(type, entry) ? entry : NULL;
}

static inline sq_status apply_to_entry(sq_state *state, const sq_record *record,
                                       sq_queue_state *queue, sq_cursor *cursor, sq_item *entry,
                                       sq_call *call)
{
    switch (record->type) {
    case SQ_RECORD_DELIVER:
        entry->entry.deliveries += entry->entry.deliveries < UINT32_MAX;
        entry->entry.due = record->due;
        sq_entry_mark(state, queue, cursor, entry,
                      state->replaying ? entry->mark : SQ_MARK_UNACKED);
        return SQ_OK;
    case SQ_RECORD_REMOVE:
        return sq_entry_remove(state, queue, cursor, entry, call);
    case SQ_RECORD_DEAD_LETTER:
        sq_entry_mark_for_good(state, queue, cursor, entry, SQ_MARK_DYING);
        entry->seq = record->reason;
        return SQ_OK;
    case SQ_RECORD_DELAY:
        sq_entry_mark_for_good(state, queue, cursor, entry,
                               record->due > 0 ? SQ_MARK_DELAYED : SQ_MARK_READY);
        if (record->due > 0) /* or else it goes on to say since when the message is ready */
            entry->entry.due = record->due;
        return SQ_OK;
    default:
        return sq_entry_carry_over(state, queue, cursor, entry, call);
    }
}

/* How many entries of a run lie side by side from this one on, and stand alone. */
static inline unsigned count_along_leaf(const sq_cursor *cursor, const sq_item *entry, uint64_t end)
{
    if (!sq_stands_alone(entry))
        return 0;
    uint64_t most = sq_min(end - entry->key.minor, 1 + sq_cursor_items_after(cursor));
    unsigned count = 1;
    while (count < most && (entry[count].mark & COUNTED_MARKS) && sq_stands_alone(&entry[count]) &&
           sq_key_equal(entry[count].key, (sq_key){entry->key.major, entry->key.minor + count}))
        count++;
    return count;
}

/* A DELIVER or a REMOVE of those. */
static inline sq_status apply_along_leaf(sq_state *state, const sq_record *record,
                                         sq_queue_state *queue, sq_cursor *cursor, unsigned count,
                                         sq_call *call)
{
    if (record->type == SQ_RECORD_REMOVE)
        return sq_entries_remove(state, queue, cursor, count, call);
    sq_item *first = sq_cursor_item(cursor);
    for (sq_item *entry = first; entry < first + count; entry++)
        SQ_TRY(apply_to_entry(state, record, queue, cursor, entry, call));
    cursor->index += count - 1;
    return SQ_OK;
}

static inline sq_status apply_run(const sq_applier *a, const sq_record *record,
                                  sq_queue_state *queue, uint64_t generation, sq_run run)
{
    sq_state *state = a->state;
    sq_call *call = a->call;
    sq_lane *lane = sq_lane_at(&queue->lanes, run.lane);
    sq_cursor *cursor = record->type == SQ_RECORD_DELIVER ? &lane->head : &lane->unacked;
    uint64_t end = run.first + run.count;
    for (sq_key key = sq_entry_key(generation, run.lane, run.first); key.minor < end; key.minor++) {
        sq_count_work(call, 1); /* a long frame pauses here, with its queues kept */
        sq_item *entry = next_at_hand(record->type, queue, cursor, key);
        if (SQ_UNLIKELY(!entry)) {
            sq_key from = key;
            sq_item *found;
            SQ_TRY_IO_AMID_CHANGE(
                call, load_next(state, record->type, queue, cursor, &from, end, &found, call));
            if (!found)
                break;
            key = from;
            entry = found;
        }
        bool is_common = record->type == SQ_RECORD_DELIVER || record->type == SQ_RECORD_REMOVE;
        unsigned count = is_common ? count_along_leaf(cursor, entry, end) : 0;
        if (count <= 1) {
            SQ_TRY(apply_to_entry(state, record, queue, cursor, entry, call));
            continue;
        }
        SQ_TRY(apply_along_leaf(state, record, queue, cursor, count, call));
        key.minor += count - 1;
        sq_count_work(call, count - 1);
    }
    return record->type == SQ_RECORD_DEAD_LETTER ? sq_outbox_add(state, queue, run, call) : SQ_OK;
}

static sq_status change_generation(const sq_applier *a, sq_queue_state *queue, uint64_t generation)
{
    if (sq_is_wide(generation) ? queue->lanes.table != NULL : sq_is_wide(queue->generation))
        return sq_nonsense(a);
    SQ_TRY(take_object(a, generation));
    SQ_TRY(sq_drop_generation(a->state, queue->generation, a->call));
    sq_queue_move_to(queue, generation);
    sq_queues_changed(&a->state->queues, queue);
    clear_residents(a, queue, false);
    return SQ_OK;
}

/* The two commonest types are spelt out, so that the compiler makes a loop for each. */
SQ_HOT SQ_OUTLINED static sq_status apply_runs(const sq_applier *a, const sq_record *record,
                                               sq_queue_state *queue)
{
    uint64_t generation = queue->generation;
    if (record->type == SQ_RECORD_PURGE)
        SQ_TRY(change_generation(a, queue, record->generation));
    for (sq_run run; sq_get_run(&a->frame->records, &run);) {
        if (a->state->is_shared && record->type != SQ_RECORD_PURGE)
            sq_session_release(&a->state->session, queue->id, run);
        if (record->type == SQ_RECORD_DELIVER)
            SQ_TRY(apply_run(a, &(sq_record){SQ_RECORD_DELIVER, .due = record->due}, queue,
                             generation, run));
        else if (record->type == SQ_RECORD_REMOVE)
            SQ_TRY(apply_run(a, &(sq_record){.type = SQ_RECORD_REMOVE}, queue, generation, run));
        else
            SQ_TRY(apply_run(a, record, queue, generation, run));
    }
    if (generation != queue->generation)
        sq_memory_only_drop_generation(a->state, queue, generation, a->call);
    return SQ_OK;
}

/* ---- Compaction. In a replay the payload may be a transient one that was left out. ---- */

static sq_status compact_owned(const sq_applier *a, const sq_record *record)
{
    sq_state *state = a->state;
    sq_extent copy = sq_frame_take_payload(a->frame);
    sq_queue_state *queue = sq_queues_find(&state->queues, record->object);
    sq_item *entry = NULL;
    if (queue)
        SQ_TRY(sq_tree_get(
            &state->tree, &state->catalog_cursor,
            sq_entry_key(queue->generation, record->message.lane, record->message.first), &entry,
            a->call));
    if (!entry)
        return SQ_OK;
    if (entry->entry.size != copy.size || (entry->flags & SQ_FLAG_SHARED))
        return sq_nonsense(a);
    sq_tree_touch(&state->tree, &state->catalog_cursor);
    return sq_references_move(state, &entry->entry.address, copy, a->call);
}

static sq_status compact_shared(const sq_applier *a, const sq_record *record)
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

/* ---- Keys ---- */

static sq_status load_for_key(sq_state *state, const sq_record *record, sq_queue_state *queue,
                              sq_call *call)
{
    if (record->type == SQ_RECORD_SEEN)
        return sq_seen_until(state, queue, &record->digest, &(int64_t){0}, call);
    SQ_TRY(record->type == SQ_RECORD_LIST
               ? sq_trie_claim_addition(state, queue->generation, record->key_text, call)
               : sq_key_claim_giving(state, queue, &record->digest, call));
    return sq_tree_seek(
        &state->tree, &queue->cursor,
        sq_entry_key(queue->generation, record->message.lane, record->message.first), call);
}

SQ_OUTLINED static sq_status apply_key(const sq_applier *a, const sq_record *record,
                                       sq_queue_state *queue)
{
    sq_count_work(a->call, 2);
    if (sq_may_have_evicted(a->state, a->call))
        SQ_TRY_IO_AMID_CHANGE(a->call, load_for_key(a->state, record, queue, a->call));
    if (record->type == SQ_RECORD_KEY)
        return sq_key_give(a->state, queue, record->message, &record->digest, a->call);
    if (record->type == SQ_RECORD_LIST)
        return sq_key_list(a->state, queue, record->message, record->key_text, a->call);
    return record->is_transient && sq_is_reopening(a->state)
               ? SQ_OK
               : sq_note_seen_key(a->state, queue, record, a->call);
}

/* A frame that is logged for other reasons may name a transient queue, which a replay lacks. */
static sq_status apply_to_queue(const sq_applier *a, const sq_record *record)
{
    sq_queue_state *queue = sq_queues_find(&a->state->queues, record->object);
    if (!queue) {
        sq_skip_record_list(&a->frame->records, record);
        return record->type == SQ_RECORD_REMOVE || sq_record_has_key(record) ? SQ_OK
                                                                             : sq_nonsense(a);
    }
    if (sq_record_has_key(record))
        return apply_key(a, record, queue);
    return sq_record_has_runs(record) ? apply_runs(a, record, queue) : delete_queue(a, queue);
}

sq_status sq_apply_record(const sq_applier *a, const sq_record *record)
{
    const sq_operand *only = a->only;
    if (only)
        return record->type == SQ_RECORD_PUBLISH
                   ? sq_apply_only_publish(a->state, &record->publish, only, a->call)
                   : apply_to_entry(a->state, record, only->queue, only->cursor, only->entry,
                                    a->call);
    switch (record->type) {
    case SQ_RECORD_PUBLISH:
        return sq_apply_publish(a, &record->publish);
    case SQ_RECORD_MOVE:
        return sq_apply_move(a, record);
    case SQ_RECORD_HISTORY:
        return sq_apply_history(a, &record->publish);
    case SQ_RECORD_CREATE_QUEUE:
        return create_queue(a, record);
    case SQ_RECORD_DEFINE:
        return sq_catalog_write(a->state, SQ_KIND_DEFINITION, record->object, record->definition,
                                a->call);
    case SQ_RECORD_DECLARE:
        return declare(a, record);
    case SQ_RECORD_COMPACT_OWNED:
        return compact_owned(a, record);
    case SQ_RECORD_COMPACT_SHARED:
        return compact_shared(a, record);
    case SQ_RECORD_SPILL: /* only ever replayed, and the message is transient */
        (void)sq_frame_take_payload(a->frame);
        return SQ_OK;
    case SQ_RECORD_SESSION:
        if (!sq_is_reopening(a->state))
            a->frame->records.at = record->definition.data;
        return SQ_OK;
    case SQ_RECORD_NOTE:
        return sq_apply_note(a, record);
    default:
        return apply_to_queue(a, record);
    }
}

SQ_HOT sq_status sq_apply_frame(sq_state *state, sq_frame *frame, sq_call *call)
{
    const sq_applier a = {state, frame, call, NULL};
    while (!sq_parser_done(&frame->records)) {
        sq_record record;
        sq_get_record(frame, &record);
        if (!frame->records.failed)
            SQ_TRY(sq_apply_record(&a, &record));
    }
    return frame->records.failed ? sq_nonsense(&a) : SQ_OK;
}
