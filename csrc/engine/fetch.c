/* Fetching and browsing. */
#include <stdlib.h>

#include "engine/expiry.h"
#include "engine/express.h"
#include "engine/plugins.h"
#include "engine/space.h"
#include "state/entries.h"
#include "state/references.h"
#include "state/residents.h"

enum {
    LONG_FETCH = 8192 /* messages */
};

#define CLOCK_UNREAD (-1)

typedef struct fetch {
    sq_queue *queue;
    const sq_fetch_limits *limits;
    sq_deliveries *deliveries;
    uint64_t body_bytes;
    int64_t now; /* read only when a deadline is met */
    bool met_expired;
} fetch;

static bool has_expired(const sq_store *store, const sq_item *entry, int64_t *now)
{
    if (entry->deadline == SQ_NEVER)
        return false;
    if (*now == CLOCK_UNREAD)
        *now = sq_now(store);
    return entry->deadline <= *now;
}

/* `entry` may point into a page. If its body is damaged, the error carries its id. */
static sq_status read_message(sq_state *state, sq_queue *queue, const sq_item *entry,
                              sq_delivery *delivery, sq_call *call)
{
    sq_extent extent;
    *delivery = (sq_delivery){
        .receipt = {entry->key.minor, entry->entry.deliveries, sq_lane_of(entry->key)},
        .enqueued_at = entry->entry.enqueued_at,
        .expires_at = entry->deadline,
        .body_size = entry->entry.body_size,
        .priority = entry->priority,
        .persistent = sq_entry_lasts(entry),
    };
    if (queue->residents && (delivery->payload = sq_body_in_ram(queue, entry)))
        return SQ_OK;
    sq_status status = sq_references_locate(state, entry, &extent, call);
    if (status == SQ_OK)
        status = sq_reader_load(&state->reader, &queue->runtime.stream, extent, &delivery->payload,
                                call);
    if (status == SQ_CORRUPT)
        call->message_id = delivery->receipt.id;
    return status;
}

/* ---- The list of deliveries ---- */

static bool make_room_in(sq_deliveries *list, size_t expected)
{
    if (list->count < list->capacity)
        return true;
    size_t capacity = sq_max(2 * list->capacity, sq_min(expected, LONG_FETCH));
    bool is_inline = list->items == &list->first;
    sq_delivery *items = realloc(is_inline ? NULL : list->items, capacity * sizeof *items);
    if (!items)
        return false;
    if (is_inline)
        items[0] = list->first;
    list->items = items;
    list->capacity = capacity;
    return true;
}

static void cut_to(sq_deliveries *list, size_t count)
{
    while (list->count > count)
        sq_payload_release(list->items[--list->count].payload);
}

void sq_deliveries_free(sq_deliveries *deliveries)
{
    cut_to(deliveries, 0);
    if (deliveries->items != &deliveries->first)
        free(deliveries->items);
    deliveries->items = &deliveries->first;
    deliveries->capacity = 1;
}

/* ---- Fetching ---- */

static bool fits(sq_store *store, const fetch *f, const sq_item *entry, sq_call *call)
{
    return f->deliveries->count == 0 ||
           (f->body_bytes + entry->entry.body_size <= f->limits->body_bytes &&
            sq_has_room_to_claim(store, call));
}

/* Reads messages until one is expired, unreadable or past the limits. Changes nothing. */
static sq_status gather(sq_store *store, fetch *f, sq_selection *taken, sq_key *next, sq_call *call)
{
    sq_queue *queue = f->queue;
    sq_deliveries *list = f->deliveries;
    sq_query query = sq_query_ready(queue);
    while (list->count < f->limits->count && taken->count < queue->counts.ready) {
        sq_item *found;
        SQ_TRY(sq_entry_next(&store->state, queue, &queue->head_cursor, &query, &found, call));
        if (!found)
            return SQ_FAIL_DAMAGE(call, SQ_INDEX_FILE, 0,
                                  "a queue has fewer entries than it counts");
        f->met_expired = has_expired(store, found, &f->now);
        if (f->met_expired || !fits(store, f, found, call))
            break;
        if (!make_room_in(list, sq_min(f->limits->count, queue->counts.ready)))
            return SQ_FAIL_MEMORY(call);
        if (list->count == LONG_FETCH)
            sq_blocking(call);
        sq_item entry = *found;
        sq_delivery *delivery = &list->items[list->count];
        /* So that a full disk has room to ack the batch. */
        sq_status claimed =
            sq_entry_claim_removal(&store->state, &queue->head_cursor, &entry, call);
        if (claimed == SQ_CORRUPT)
            call->message_id = entry.key.minor;
        SQ_TRY(claimed);
        SQ_TRY(read_message(&store->state, queue, &entry, delivery, call));
        delivery->receipt.deliveries += delivery->receipt.deliveries < UINT32_MAX;
        list->count++;
        f->body_bytes += entry.entry.body_size;
        sq_select(taken, &entry);
        *next = query.from;
    }
    return SQ_OK;
}

/* Sets the first ready message aside, and returns the report that is already in `call`. */
SQ_RARE static sq_status set_aside(sq_store *store, sq_queue *queue, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_query query = sq_query_ready(queue);
    sq_item *entry;
    if (sq_entry_find(&store->state, queue, &queue->head_cursor, &query, &entry, &aside) == SQ_OK &&
        entry && entry->key.minor == call->message_id) {
        sq_entry_mark(&store->state, queue, &queue->head_cursor, entry, SQ_MARK_DAMAGED);
        sq_head_changed(store, queue);
    }
    return SQ_CORRUPT;
}

static void note_taken(sq_store *store, sq_queue *queue, sq_key next, uint64_t count)
{
    queue->head = next;
    queue->runtime.delivered += count;
    sq_head_changed(store, queue);
}

/* Whatever goes wrong here is left for the long way to meet again, and to deal with. */
static bool take_express(sq_store *store, fetch *f, sq_call *call)
{
    sq_queue *queue = f->queue;
    sq_cursor *cursor = &queue->head_cursor;
    sq_delivery *delivery = f->deliveries->items;
    sq_query query = sq_query_ready(queue);
    sq_item *entry;
    if (f->limits->count != 1 || queue->deleted || queue->counts.ready == 0 ||
        sq_entry_find(&store->state, queue, cursor, &query, &entry, call) != SQ_OK || !entry ||
        !sq_is_express(cursor, entry) || has_expired(store, entry, &f->now) ||
        read_message(&store->state, queue, entry, delivery, call) != SQ_OK)
        return false;
    if (!sq_express_log(store, &(sq_record){.type = SQ_RECORD_DELIVER, .object = queue->id}, cursor,
                        entry)) {
        sq_payload_release(delivery->payload);
        return false;
    }
    sq_apply_delivery(&store->state, queue, cursor, entry);
    delivery->receipt.deliveries = entry->entry.deliveries;
    f->deliveries->count = 1;
    note_taken(store, queue, sq_key_after(entry->key), 1);
    return true;
}

static sq_status take_run(sq_store *store, fetch *f, sq_call *call)
{
    sq_queue *queue = f->queue;
    size_t before = f->deliveries->count;
    sq_key next = queue->head;
    sq_selection taken = sq_select_begin(store, queue, (sq_record){.type = SQ_RECORD_DELIVER});
    f->met_expired = false;
    sq_status status = gather(store, f, &taken, &next, call);
    if (status == SQ_CORRUPT && f->deliveries->count == 0 && call->message_id != 0)
        return set_aside(store, queue, call);
    if (taken.count == 0)
        return status;
    status = sq_select_write(store, &taken, call); /* any other error will be met again */
    if (status != SQ_OK) {
        cut_to(f->deliveries, before);
        return status;
    }
    note_taken(store, queue, next, taken.count);
    return SQ_OK;
}

static sq_status take_ready(sq_store *store, fetch *f, sq_call *call)
{
    do {
        bool more = false;
        SQ_TRY(sq_check_queue(f->queue, call));
        SQ_TRY(take_run(store, f, call));
        if (f->met_expired)
            SQ_TRY(sq_expire_at_head(store, f->queue, f->now, &more, call));
        if (more) {
            SQ_TRY(sq_pause(store, call));
            f->now = CLOCK_UNREAD;
        }
    } while (f->met_expired);
    return SQ_OK;
}

SQ_OUTLINED static sq_status wait_for_message(sq_store *store, sq_queue *queue, int64_t deadline,
                                              sq_call *call)
{
    SQ_TRY(sq_check_open(store, call));
    sq_blocking(call);
    sq_rebalance(store, call);
    queue->runtime.waiters++;
    sq_condition_wait_until(&queue->runtime.became_ready, &store->lock, deadline);
    queue->runtime.waiters--;
    return sq_check_open(store, call);
}

static inline sq_status prefetch(sq_store *store, const fetch *f, sq_call *call)
{
    return f->queue->residents ? sq_prefetch(store, f->queue, f->limits, call) : SQ_OK;
}

SQ_HOT SQ_OUTLINED static sq_status take_or_wait(sq_store *store, fetch *f, sq_call *call)
{
    int64_t timeout = f->limits->count > 0 ? f->limits->timeout : 0, deadline = 0;
    for (;;) {
        f->body_bytes = 0;
        f->now = CLOCK_UNREAD;
        sq_status status = take_ready(store, f, call);
        /* What has been taken is unacked now, so it must be returned if the store lives on. */
        if (f->deliveries->count > 0 && status != SQ_FAILED && !store->failed)
            return SQ_OK;
        if (status != SQ_OK || timeout <= 0)
            return status;
        int64_t now = sq_steady_time();
        if (deadline == 0)
            deadline = now + (int64_t)sq_min((uint64_t)timeout, SQ_MAX_TIME);
        if (now >= deadline)
            return SQ_OK;
        SQ_TRY(wait_for_message(store, f->queue, deadline, call));
        SQ_TRY(prefetch(store, f, call));
    }
}

SQ_HOT static sq_status fetch_action(sq_store *store, void *arguments, sq_call *call)
{
    SQ_TRY(prefetch(store, arguments, call));
    return take_express(store, arguments, call) ? SQ_OK : take_or_wait(store, arguments, call);
}

sq_status sq_fetch(sq_queue *queue, const sq_fetch_limits *limits, sq_deliveries *deliveries,
                   sq_call *call)
{
    fetch f = {.queue = queue, .limits = limits, .deliveries = deliveries, .now = CLOCK_UNREAD};
    deliveries->items = &deliveries->first;
    deliveries->count = 0;
    deliveries->capacity = 1;
    if (atomic_load_explicit(&queue->runtime.has_prefetching_plugin, memory_order_relaxed))
        sq_plugin_prefetch(queue, limits, call);
    sq_status status = sq_run_action(queue->runtime.store, fetch_action, &f, call);
    if (status != SQ_OK)
        sq_deliveries_free(deliveries);
    return status;
}

/* ---- Browsing ---- */

static sq_status browse(sq_store *store, sq_queue *queue, sq_bookmark *bookmark,
                        sq_delivery *delivery, sq_call *call)
{
    sq_query query = sq_query_ready(queue);
    int64_t now = CLOCK_UNREAD;
    SQ_TRY(sq_check_queue(queue, call));
    if (bookmark->end_id == 0)
        bookmark->end_id = store->state.next_id;
    else
        query.from = sq_entry_key(queue->shelf, bookmark->lane, bookmark->next_id);
    for (size_t skipped = 0;; skipped++) {
        sq_item *entry;
        SQ_TRY(sq_entry_next(&store->state, queue, &queue->held_cursor, &query, &entry, call));
        if (!entry)
            return SQ_OK;
        if (entry->key.minor >= bookmark->end_id) {
            query.from = (sq_key){entry->key.major + 1, 0};
            continue;
        }
        bookmark->lane = sq_lane_of(entry->key);
        bookmark->next_id = entry->key.minor + 1;
        if (!has_expired(store, entry, &now))
            return read_message(&store->state, queue, entry, delivery, call);
        if (skipped == LONG_FETCH)
            sq_blocking(call);
    }
}

sq_status sq_browse(sq_queue *queue, sq_bookmark *bookmark, sq_delivery *delivery, sq_call *call)
{
    sq_store *store = queue->runtime.store;
    delivery->payload = NULL;
    SQ_TRY(sq_enter(store, call));
    return sq_leave(store, browse(store, queue, bookmark, delivery, call), call);
}
