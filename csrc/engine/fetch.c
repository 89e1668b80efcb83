/* Fetching. */
#include "engine/deliveries.h"
#include "engine/exits.h"
#include "engine/expiry.h"
#include "engine/express.h"
#include "engine/held.h"
#include "engine/limits.h"
#include "engine/pace.h"
#include "engine/plugins.h"
#include "engine/reading.h"
#include "engine/space.h"
#include "engine/spill.h"
#include "engine/waking.h"

enum {
    LONG_FETCH = 8192 /* messages */
};

typedef struct fetch {
    sq_queue *queue;
    const sq_fetch_limits *limits;
    sq_deliveries *deliveries;
    uint64_t body_bytes;
    int64_t now; /* read only when it matters */
    bool met_unfit;
    sq_receipt unwritten; /* met a body to be streamed that is only in RAM, if its id is not 0 */
    bool cannot_write;    /* so such bodies are given as they are */
} fetch;

/* What the next frame of a batch takes. */
typedef struct haul {
    sq_selection taken;
    size_t reserved; /* how many of them were */
    sq_key last;
    int64_t at; /* roughly */
    sq_waits waits;
} haul;

static bool fits(sq_store *store, const fetch *f, const sq_item *entry, sq_call *call)
{
    return f->deliveries->count == 0 ||
           (f->body_bytes + entry->entry.body_size <= f->limits->body_bytes &&
            sq_has_room_to_claim(store, call));
}

static bool is_to_be_streamed(const fetch *f, const sq_item *entry)
{
    return f->limits->stream_from > 0 && entry->entry.body_size >= f->limits->stream_from;
}

/* The reserved messages come first, and then the ready ones from `query` on. */
static sq_status find_next(sq_store *store, sq_queue *queue, size_t place, sq_query *query,
                           sq_cursor **cursor, sq_item **entry, sq_call *call)
{
    if (place < queue->runtime.reserved.count) {
        *cursor = sq_held_cursor(queue, sq_reserved_at(queue, place));
        SQ_TRY(sq_get_entry_of(store, queue, sq_reserved_at(queue, place), entry, call));
    } else {
        *cursor = &queue->lanes.top->head;
        SQ_TRY(sq_entry_next(&store->state, queue, *cursor, query, entry, call));
    }
    return *entry ? SQ_OK : sq_miscounted_queue(call);
}

/* Reads messages until one is unfit, unreadable or past the limits. Changes nothing. */
static sq_status gather(sq_store *store, fetch *f, haul *h, sq_call *call)
{
    sq_selection *taken = &h->taken;
    sq_queue *queue = f->queue;
    sq_deliveries *list = f->deliveries;
    sq_query query = sq_query_ready(queue);
    while (list->count < f->limits->count && taken->count < sq_fetchable(queue)) {
        sq_cursor *cursor;
        sq_item *found;
        SQ_TRY(find_next(store, queue, taken->count, &query, &cursor, &found, call));
        bool reserved = found->mark == SQ_MARK_UNACKED, streamed = is_to_be_streamed(f, found);
        f->met_unfit = !reserved && sq_is_unfit(store, queue, found, &f->now);
        if (f->met_unfit || !fits(store, f, found, call))
            break;
        if (streamed && sq_is_memory_only(found) && !f->cannot_write) {
            f->unwritten = (sq_receipt){found->key.minor, .lane = sq_lane_of(found->key)};
            break;
        }
        if (!sq_deliveries_grow(list, sq_min(f->limits->count, sq_fetchable(queue))))
            return SQ_FAIL_MEMORY(call);
        if (list->count == LONG_FETCH)
            sq_blocking(call);
        sq_item entry = *found;
        sq_delivery *delivery = &list->items[list->count];
        /* So that a full disk has room to ack the batch. */
        sq_status claimed = sq_entry_claim_removal(&store->state, cursor, &entry, call);
        if (claimed == SQ_CORRUPT)
            call->message_id = entry.key.minor;
        SQ_TRY(claimed);
        SQ_TRY(sq_read_message(&store->state, queue, &entry, streamed && !sq_is_memory_only(&entry),
                               delivery, call));
        delivery->receipt.deliveries += delivery->receipt.deliveries < UINT32_MAX;
        list->count++;
        f->body_bytes += entry.entry.body_size;
        sq_select(taken, &entry);
        h->reserved += reserved;
        h->last = entry.key;
        if (entry.entry.deliveries == 0)
            sq_count_wait(&h->waits, sq_waited(&entry, h->at));
    }
    return SQ_OK;
}

/* Sets the first message aside, and returns the report that is already in `call`. */
SQ_RARE static sq_status set_aside(sq_store *store, sq_queue *queue, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_query query = sq_query_ready(queue);
    sq_cursor *cursor;
    sq_item *entry;
    if (find_next(store, queue, 0, &query, &cursor, &entry, &aside) == SQ_OK &&
        entry->key.minor == call->message_id) {
        sq_reserved_remove(queue, entry->mark == SQ_MARK_UNACKED);
        sq_entry_mark(&store->state, queue, cursor, entry, SQ_MARK_DAMAGED);
        sq_ready_left(store, queue);
    }
    return SQ_CORRUPT;
}

static int64_t lease_end(const sq_store *store, const fetch *f)
{
    return f->limits->lease > 0 ? sq_now(store) + f->limits->lease : 0;
}

static void note_taken(sq_store *store, const fetch *f, uint64_t count, int64_t lease_end)
{
    sq_queue *queue = f->queue;
    if (f->limits->demand)
        sq_demand_set_room(f->limits->demand, 0);
    queue->runtime.delivered += count;
    if (lease_end > 0)
        sq_wake_by(store, queue, lease_end);
    sq_ready_left(store, queue);
}

/* For the entry at the head, which is express and has been read into the list. */
static inline bool deliver_express(sq_store *store, const fetch *f, sq_item *entry)
{
    sq_queue *queue = f->queue;
    sq_lane *lane = queue->lanes.top;
    sq_delivery *delivery = f->deliveries->items;
    if (!sq_express_log(store, &(sq_record){.type = SQ_RECORD_DELIVER, .object = queue->id},
                        entry)) {
        sq_payload_release(delivery->payload);
        return false;
    }
    int64_t at = sq_roughly_now(store), lease = lease_end(store, f);
    sq_pace_keep_up(queue, at);
    if (entry->entry.deliveries == 0)
        sq_count_wait(&queue->runtime.waits, sq_waited(entry, at));
    lane->floor = entry->key.minor;
    sq_apply_delivery(&store->state, queue, &lane->head, entry, lease);
    delivery->receipt.deliveries = entry->entry.deliveries;
    f->deliveries->count = 1;
    note_taken(store, f, 1, lease);
    return true;
}

/* Whatever goes wrong in these two is left for the long way to meet again, and to deal with. */
static bool take_express(sq_store *store, fetch *f, sq_call *call)
{
    sq_queue *queue = f->queue;
    sq_cursor *cursor = &queue->lanes.top->head;
    sq_query query = sq_query_ready_in(queue, queue->lanes.top);
    sq_item *entry;
    return f->limits->count == 1 && f->limits->stream_from == 0 && !queue->deleted &&
           queue->counts.ready > 0 && queue->runtime.reserved.count == 0 &&
           sq_entry_find(&store->state, queue, cursor, &query, &entry, call) == SQ_OK && entry &&
           sq_is_express(store, cursor, entry) && !sq_is_unfit(store, queue, entry, &f->now) &&
           sq_read_message(&store->state, queue, entry, false, f->deliveries->items, call) ==
               SQ_OK &&
           deliver_express(store, f, entry);
}

/* The commonest fetch, of a small message in a store with no paging. */
static inline bool take_plainly(sq_store *store, fetch *f, sq_call *call)
{
    sq_queue *queue = f->queue;
    sq_lane *lane = queue->lanes.top;
    sq_delivery *delivery = f->deliveries->items;
    sq_query query = sq_query_ready_in(queue, lane);
    sq_item *entry;
    if (lane->ready == 0 || queue->runtime.reserved.count > 0 || queue->deleted ||
        queue->runtime.wake_at != SQ_NEVER ||
        sq_tree_find(&store->state.tree, &lane->head, &query, &entry, call) != SQ_OK || !entry ||
        !sq_is_plain(&lane->head, entry) || sq_is_unfit(store, queue, entry, &f->now))
        return false;
    /* The payloads of one priority lie too far apart for the processor to see the next coming. */
    if (queue->lanes.table && lane->head.index + 1 < lane->head.leaf->page.count)
        sq_reader_expect(&store->state.reader, entry[1].entry.address, entry[1].entry.size);
    sq_extent extent = {entry->entry.address, entry->entry.size, entry->entry.checksum};
    sq_describe_entry(entry, delivery);
    return extent.size < SQ_SHARE_FROM &&
           sq_reader_load(&store->state.reader, &queue->runtime.stream, extent, &delivery->payload,
                          call) == SQ_OK &&
           deliver_express(store, f, entry);
}

static void note_haul(sq_store *store, const fetch *f, const haul *h)
{
    sq_queue *queue = f->queue;
    sq_waits *waits = &queue->runtime.waits;
    for (unsigned bucket = 0; bucket <= SQ_WAIT_BOUNDS; bucket++)
        waits->counts[bucket] += h->waits.counts[bucket];
    waits->seconds += h->waits.seconds;
    sq_pace_keep_up(queue, h->at);
    store->upkeep.hauled += h->taken.count;
    if (h->taken.count > h->reserved)
        sq_lane_at(&queue->lanes, sq_lane_of(h->last))->floor = h->last.minor + 1;
    sq_reserved_remove(queue, h->reserved);
    queue->runtime.undelivered -= h->reserved;
    note_taken(store, f, h->taken.count, h->taken.record.due);
}

static sq_status take_run(sq_store *store, fetch *f, sq_call *call)
{
    sq_queue *queue = f->queue;
    size_t before = f->deliveries->count;
    sq_record deliver = {.type = SQ_RECORD_DELIVER, .due = lease_end(store, f)};
    haul h = {sq_select_begin(store, queue, deliver), .at = sq_roughly_now(store)};
    f->met_unfit = false;
    f->unwritten.id = 0;
    sq_status status = gather(store, f, &h, call);
    if (status == SQ_CORRUPT && f->deliveries->count == 0 && call->message_id != 0)
        return set_aside(store, queue, call);
    if (h.taken.count == 0)
        return status;
    status = sq_select_write(store, &h.taken, call); /* any other error will be met again */
    if (status != SQ_OK) {
        sq_deliveries_cut(f->deliveries, before);
        return status;
    }
    note_haul(store, f, &h);
    return SQ_OK;
}

/* A reader needs the body in the log, or else it would keep all of it in RAM. */
SQ_RARE static sq_status write_unwritten(sq_store *store, fetch *f, sq_call *call)
{
    sq_lane *lane = sq_lane_at(&f->queue->lanes, f->unwritten.lane);
    sq_status status = sq_spill(store, f->queue, lane, &(uint64_t){f->unwritten.id}, 1, call);
    f->cannot_write = status != SQ_OK;
    return status == SQ_WOULD_BLOCK || status == SQ_FAILED ? status : sq_check_healthy(store, call);
}

static sq_status take_ready(sq_store *store, fetch *f, sq_call *call)
{
    do {
        bool more = false;
        SQ_TRY(sq_check_queue(f->queue, call));
        SQ_TRY(take_run(store, f, call));
        if (f->met_unfit)
            SQ_TRY(sq_clear_head(store, f->queue, f->now, &more, call));
        if (f->unwritten.id != 0)
            SQ_TRY(write_unwritten(store, f, call));
        if (more) {
            SQ_TRY(sq_pause(store, call));
            f->now = SQ_CLOCK_UNREAD;
        }
    } while (f->met_unfit || f->unwritten.id != 0);
    return SQ_OK;
}

SQ_OUTLINED static sq_status wait_for_message(sq_store *store, sq_queue *queue, int64_t deadline,
                                              sq_call *call)
{
    SQ_TRY(sq_check_open(store, call));
    sq_blocking(call);
    sq_rebalance(store, call);
    sq_abandon_dead_letters(store, call);
    queue->runtime.waiters++;
    sq_condition_wait_until(&queue->runtime.became_ready, &store->lock, deadline);
    queue->runtime.waiters--;
    return sq_check_open(store, call);
}

/* So that a fetch does not depend on when the last sweep was. A failure is the sweep's to report.
 */
SQ_OUTLINED static sq_status wake_what_is_due(sq_store *store, sq_queue *queue, size_t count,
                                              sq_call *call)
{
    int64_t now = sq_now(store);
    if (queue->deleted || queue->runtime.wake_at > now)
        return SQ_OK;
    sq_status status = SQ_OK;
    count = sq_min(count, queue->counts.delayed + queue->counts.unacked);
    for (size_t woken = 0; status == SQ_OK && woken <= count && queue->runtime.wake_at <= now;
         woken += SQ_STEP)
        status = sq_wake_step(store, queue, now, call);
    if (status == SQ_FAILED || status == SQ_WOULD_BLOCK)
        return status;
    SQ_TRY(sq_check_healthy(store, call));
    return sq_trim(store, queue, call);
}

static inline sq_status prepare(sq_store *store, const fetch *f, sq_call *call)
{
    if (f->queue->runtime.wake_at != SQ_NEVER)
        SQ_TRY(wake_what_is_due(store, f->queue, f->limits->count, call));
    return sq_paged_of(f->queue) ? sq_prefetch(store, f->queue, f->limits, call) : SQ_OK;
}

SQ_HOT SQ_OUTLINED static sq_status take_or_wait(sq_store *store, fetch *f, sq_call *call)
{
    int64_t timeout = f->limits->count > 0 ? f->limits->timeout : 0, deadline = 0;
    for (;;) {
        f->body_bytes = 0;
        f->now = SQ_CLOCK_UNREAD;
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
        SQ_TRY(prepare(store, f, call));
    }
}

SQ_HOT static sq_status fetch_action(sq_store *store, void *arguments, sq_call *call)
{
    SQ_TRY(prepare(store, arguments, call));
    return take_express(store, arguments, call) ? SQ_OK : take_or_wait(store, arguments, call);
}

SQ_OUTLINED static sq_status fetch_in_full(fetch f, sq_call *call)
{
    sq_queue *queue = f.queue;
    if ((uint64_t)f.limits->lease > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a lease is out of range");
    if (atomic_load_explicit(&queue->runtime.has_prefetching_plugin, memory_order_relaxed))
        sq_plugin_prefetch(queue, f.limits, call);
    sq_status status = sq_run_action(queue->runtime.store, fetch_action, &f, call);
    if (status != SQ_OK)
        sq_deliveries_free(f.deliveries);
    return status;
}

SQ_HOT sq_status sq_fetch(sq_queue *queue, const sq_fetch_limits *limits, sq_deliveries *deliveries,
                          sq_call *call)
{
    sq_store *store = queue->runtime.store;
    deliveries->items = &deliveries->first;
    deliveries->count = 0;
    deliveries->capacity = 1;
    if (limits->count == 1 && limits->lease == 0 && limits->stream_from == 0 && !limits->demand &&
        sq_enter_express(store)) {
        fetch f = {queue, &(sq_fetch_limits){.count = 1}, deliveries, .now = SQ_CLOCK_UNREAD};
        bool done = take_plainly(store, &f, call);
        sq_status status = sq_conclude(store, SQ_OK, call);
        sq_unlock(store);
        if (status != SQ_OK)
            sq_deliveries_free(deliveries);
        if (done)
            return status;
    }
    return fetch_in_full((fetch){queue, limits, deliveries, .now = SQ_CLOCK_UNREAD}, call);
}
