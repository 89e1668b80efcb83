/* Fetching. A fetch picks each message under the lock, and pauses for whatever it has to read from
 * the disk. It changes nothing until it has read all that one frame is to take. */
#include "base/watch_list.h"
#include "paging/plugins.h"
#include "paging/prefetch.h"
#include "paging/spill.h"
#include "queue/cache_hints.h"
#include "queue/deliveries.h"
#include "queue/expiry.h"
#include "queue/listing.h"
#include "queue/perform.h"
#include "queue/rates.h"
#include "queue/removal.h"
#include "queue/reservations.h"
#include "queue/trim.h"
#include "queue/waking.h"
#include "state/reading.h"
#include "wal/fast_path.h"

enum {
    CONFIRM_WAIT = SQ_SECOND,
    FAST_PAYLOAD = 64 * 1024, /* read in one turn */
    ENTRIES_AHEAD = 3,        /* behind a backlog they have left the processor's nearer caches */
};

typedef struct fetch {
    sq_queue *queue;
    const sq_fetch_limits *limits;
    sq_deliveries *deliveries;
    uint64_t body_bytes;
    int64_t now;      /* read only when it matters */
    int64_t deadline; /* in steady time, or 0 until it first waits */
    bool met_unfit;
    uint64_t unconfirmed; /* the id of the message that it has stopped at for that, or 0 */
    bool has_awaited_confirm;
    sq_receipt unwritten; /* met a body to be streamed that is only in RAM, if its id is not 0 */
    bool cannot_write;    /* so such bodies are given as they are */
} fetch;

static int64_t lease_end(const sq_engine *engine, const fetch *f)
{
    return f->limits->lease > 0 ? sq_now(engine) + f->limits->lease : 0;
}

static void count_delivery(sq_delivery *delivery)
{
    delivery->receipt.deliveries += delivery->receipt.deliveries < UINT32_MAX;
}

/* Of so many messages that have been taken. */
static inline void note_taken(sq_engine *engine, const fetch *f, const sq_delivery *taken,
                              uint64_t count, int64_t lease_end, sq_call *call)
{
    sq_queue *queue = f->queue;
    int64_t at = sq_roughly_now(engine);
    for (size_t i = 0; i < count; i++) {
        sq_count_wait(&queue->waits, &taken[i], at);
        if (i % SQ_LEAF_ITEMS == SQ_LEAF_ITEMS - 1)
            sq_count_work(call, SQ_LEAF_ITEMS);
    }
    if (f->limits->demand) {
        sq_demand_set_room(f->limits->demand, 0);
        sq_watch_unlink(&f->limits->demand->waiter.place);
    }
    sq_keep_rates_fresh(queue, at);
    queue->delivered += count;
    if (lease_end > 0)
        sq_wake_by(engine, queue, lease_end);
    sq_ready_left(engine, queue, call);
}

/* ---- The fast path, for one message. What goes wrong here is left for a batch to meet again. ----
 */

/* Into the list's own room, which takes no allocation, and no atomic instruction to release. */
static inline bool copy_into_list(sq_engine *engine, const fetch *f, const sq_item *entry)
{
    sq_deliveries *list = f->deliveries;
    if (!sq_stands_alone(entry) || sq_paged_of(&f->queue->state) ||
        entry->entry.size > sizeof list->room - sizeof(sq_payload))
        return false;
    list->first.payload = sq_payload_in(list->room, entry->entry.size);
    return sq_copy_payload_at_hand(engine->state, &f->queue->state, entry, list->first.payload);
}

SQ_HOT SQ_OUTLINED static bool load_first(sq_engine *engine, sq_queue *queue, const sq_item *entry,
                                          sq_delivery *delivery, sq_call *call)
{
    return !sq_wants_listing(engine, queue) &&
           sq_read_payload(engine->state, &queue->state, entry, &delivery->payload, call) == SQ_OK;
}

SQ_HOT SQ_OUTLINED static sq_item *search_for_head(sq_engine *engine, sq_queue *queue,
                                                   sq_lane *lane, sq_call *call)
{
    sq_query query = sq_query_ready_in(&queue->state, lane);
    sq_item *entry;
    query.below = sq_query_next(queue).below;
    return sq_entry_find(engine->state, &queue->state, &lane->head, &query, &entry, call) == SQ_OK
               ? entry
               : NULL;
}

/* No ready entry comes before the lane's floor, and mostly one lies there. */
static inline sq_item *find_head(sq_engine *engine, sq_queue *queue, sq_lane *lane, sq_call *call)
{
    sq_key floor = sq_entry_key(queue->state.generation, lane->number, lane->floor);
    sq_item *entry = queue->policy.newest_first ? NULL : sq_cursor_step_onto(&lane->head, floor);
    return entry && entry->mark == SQ_MARK_READY ? entry
                                                 : search_for_head(engine, queue, lane, call);
}

/* It reads only what needs no waiting. */
static inline bool read_head(sq_engine *engine, fetch *f, sq_lane *lane, sq_item **found,
                             sq_call *call)
{
    sq_queue *queue = f->queue;
    const sq_item *entry = *found = find_head(engine, queue, lane, call);
    if (!entry)
        return false;
    if (!sq_is_memory_only(entry) && sq_cursor_items_after(&lane->head) >= ENTRIES_AHEAD)
        __builtin_prefetch(&entry[ENTRIES_AHEAD], 1);
    if (entry->entry.size > sq_min(FAST_PAYLOAD, f->limits->stream_from - 1) ||
        !sq_is_at_hand(engine->state, &lane->head, entry) ||
        sq_is_unfit(engine, queue, entry, &f->now) || sq_is_unconfirmed(engine, entry))
        return false;
    /* The payloads of one priority lie too far apart for the processor to see the next coming. */
    if (queue->state.lanes.table && !sq_is_memory_only(entry) &&
        lane->head.index + 1 < lane->head.leaf->count)
        sq_reader_expect(&engine->state->reader, entry[1].entry.address, entry[1].entry.size);
    sq_describe_entry(entry, &f->deliveries->first);
    return copy_into_list(engine, f, entry) ||
           load_first(engine, queue, entry, &f->deliveries->first, call);
}

static inline bool take_fast(sq_engine *engine, fetch *f, sq_status *status, sq_call *call)
{
    sq_queue *queue = f->queue;
    sq_lane *lane = queue->state.lanes.top;
    sq_delivery *delivery = &f->deliveries->first;
    sq_item *entry;
    if (f->limits->count != 1 || lane->ready == 0 || queue->reserved.count > 0)
        return false;
    bool non_blocking = call->non_blocking;
    call->non_blocking = true;
    bool is_read = read_head(engine, f, lane, &entry, call);
    call->non_blocking = non_blocking;
    if (!is_read)
        return false;
    const sq_record record = {SQ_RECORD_DELIVER, queue->state.id, {.due = lease_end(engine, f)}};
    if (!queue->policy.newest_first)
        lane->floor = entry->key.minor;
    if (!sq_fast_change(engine->journal, &record,
                        &(sq_operand){&queue->state, .cursor = &lane->head, .entry = entry}, status,
                        call)) {
        sq_payload_release(delivery->payload);
        return false;
    }
    count_delivery(delivery);
    f->deliveries->count = 1;
    note_taken(engine, f, delivery, 1, record.due, call);
    return true;
}

/* ---- A batch ---- */

/* What its next frame takes. */
typedef struct batch {
    sq_selection taken;
    sq_query rest;             /* the ready messages after those */
    size_t reserved;           /* how many of them were */
    uint64_t claims_with_room; /* there is room while fewer pages than this are claimed */
    bool is_full;
} batch;

static bool is_within_bytes(const fetch *f, const sq_item *entry)
{
    return f->body_bytes + entry->entry.body_size <= f->limits->body_bytes;
}

static bool fits(sq_engine *engine, const fetch *f, batch *b, const sq_item *entry, sq_call *call)
{
    if (f->deliveries->count == 0)
        return true;
    if (!is_within_bytes(f, entry))
        return false;
    if (engine->state->tree.claimed < b->claims_with_room)
        return true;
    b->claims_with_room = engine->state->tree.claimed + 1;
    return sq_has_room_to_claim(engine->journal->space, call);
}

static bool is_to_be_streamed(const fetch *f, const sq_item *entry)
{
    return f->limits->stream_from > 0 && entry->entry.body_size >= f->limits->stream_from;
}

/* The reserved messages come first, and then the ready ones that match. */
static sq_status find_next(sq_engine *engine, sq_queue *queue, size_t place, const sq_query *query,
                           sq_cursor **cursor, sq_item **entry, sq_call *call)
{
    if (place < queue->reserved.count) {
        *cursor = sq_unacked_cursor(queue, sq_reserved_at(queue, place));
        SQ_TRY(sq_get_entry(engine, queue, sq_reserved_at(queue, place), entry, call));
    } else {
        *cursor = &queue->state.lanes.top->head;
        SQ_TRY(sq_entry_find(engine->state, &queue->state, *cursor, query, entry, call));
    }
    return *entry ? SQ_OK : sq_miscounted_queue(call);
}

static void add_to_batch(fetch *f, batch *b, const sq_item *entry)
{
    count_delivery(&f->deliveries->items[f->deliveries->count++]);
    f->body_bytes += entry->entry.body_size;
    sq_select(&b->taken, entry);
    if (entry->mark == SQ_MARK_UNACKED)
        b->reserved++;
    else
        sq_query_pass(&b->rest, entry->key);
}

/* A fetch waits once for the next message to be confirmed. If a newer one has come first by then,
 * as it does when the newest goes first, it takes that and waits afterwards. */
static bool stops_for_confirm(const sq_engine *engine, fetch *f, const sq_item *entry,
                              sq_call *call)
{
    sq_operation *operation = sq_operation_of(call);
    if (!sq_is_unconfirmed(engine, entry))
        return false;
    operation->shows_unconfirmed |= f->has_awaited_confirm && f->deliveries->count == 0;
    f->unconfirmed = operation->shows_unconfirmed ? 0 : entry->key.minor;
    return f->unconfirmed != 0;
}

/* Reads one more message, unless it is unfit or past the limits. After a miss it starts again from
 * the entry, since compaction may have moved the payload during the pause. */
static sq_status read_next(sq_engine *engine, fetch *f, batch *b, sq_call *call)
{
    sq_queue *queue = f->queue;
    sq_deliveries *list = f->deliveries;
    sq_cursor *cursor;
    sq_item *found;
    SQ_TRY(find_next(engine, queue, b->taken.count, &b->rest, &cursor, &found, call));
    const sq_item entry = *found;
    bool streamed = is_to_be_streamed(f, &entry);
    f->met_unfit = entry.mark != SQ_MARK_UNACKED && sq_is_unfit(engine, queue, &entry, &f->now);
    b->is_full = f->met_unfit || stops_for_confirm(engine, f, &entry, call) ||
                 !fits(engine, f, b, &entry, call);
    if (!b->is_full && streamed && sq_is_memory_only(&entry) && !f->cannot_write) {
        f->unwritten = (sq_receipt){entry.key.minor, .lane = sq_lane_of(entry.key)};
        b->is_full = true;
    }
    if (b->is_full)
        return SQ_OK;
    if (!sq_deliveries_grow(list, sq_min(f->limits->count, sq_fetchable(queue))))
        return SQ_FAIL_MEMORY(call);
    /* So that a full disk has room to ack the batch. */
    sq_status claimed = sq_entry_claim_removal(engine->state, cursor, &entry, call);
    if (claimed == SQ_CORRUPT)
        call->message_id = entry.key.minor;
    SQ_TRY(claimed);
    SQ_TRY(sq_read_message(engine->state, &queue->state, &entry,
                           streamed && !sq_is_memory_only(&entry), &list->items[list->count],
                           call));
    add_to_batch(f, b, &entry);
    sq_count_work(call, 1 + entry.entry.size / SQ_BYTES_TO_A_UNIT);
    return SQ_OK;
}

/* The ready entries that follow the last one taken, in its lane and its leaf, need no search and no
 * claim. Sets how many there may be. */
static const sq_item *rest_of_leaf(const sq_engine *engine, const fetch *f, const batch *b,
                                   size_t *count)
{
    const sq_queue *queue = f->queue;
    const sq_deliveries *list = f->deliveries;
    const sq_cursor *head = &queue->state.lanes.top->head;
    sq_key last = {b->rest.from.major, b->rest.from.minor - 1};
    *count = 0;
    if (b->is_full || b->taken.count == b->reserved || b->rest.below != 0 ||
        sq_paged_of(&queue->state) || queue->state.memory_only > 0 ||
        engine->state->tree.claimed >= b->claims_with_room || !sq_cursor_is_on(head, last))
        return NULL;
    *count = sq_min(sq_min(f->limits->count, list->capacity) - list->count,
                    sq_min(sq_fetchable(queue) - b->taken.count, sq_cursor_items_after(head)));
    return sq_cursor_item(head) + 1;
}

/* Reads those that are small and at hand, and leaves any other to `read_next`. */
SQ_HOT SQ_OUTLINED static void read_along_leaf(sq_engine *engine, fetch *f, batch *b, sq_call *call)
{
    sq_queue *queue = f->queue;
    size_t most, count = 0;
    const sq_item *entry = rest_of_leaf(engine, f, b, &most);
    const uint64_t major = b->rest.from.major, bytes_before = f->body_bytes;
    const uint64_t largest = sq_min(SQ_SHARE_FROM - 1, f->limits->stream_from - 1);
    for (; count < most; count++, entry++) {
        if (entry->key.major != major || entry->mark != SQ_MARK_READY || !sq_stands_alone(entry) ||
            entry->entry.size > largest || !is_within_bytes(f, entry) ||
            sq_is_unfit(engine, queue, entry, &f->now) || sq_is_unconfirmed(engine, entry))
            break;
        sq_payload *copy = sq_payload_carve(&engine->state->reader.arena, entry->entry.size);
        if (!copy || !sq_copy_payload_at_hand(engine->state, &queue->state, entry, copy)) {
            sq_payload_release(copy);
            break;
        }
        sq_delivery *delivery = &f->deliveries->items[f->deliveries->count];
        sq_describe_entry(entry, delivery);
        delivery->payload = copy;
        add_to_batch(f, b, entry);
    }
    queue->state.lanes.top->head.index += (unsigned)count;
    sq_count_work(call, (uint32_t)(count + (f->body_bytes - bytes_before) / SQ_BYTES_TO_A_UNIT));
}

static sq_status gather(sq_engine *engine, fetch *f, batch *b, sq_call *call)
{
    while (!b->is_full && f->deliveries->count < f->limits->count &&
           b->taken.count < sq_fetchable(f->queue)) {
        if (sq_wants_listing(engine, f->queue))
            sq_list_ahead(engine, f->queue, &b->rest, call);
        SQ_TRY_IO(call, read_next(engine, f, b, call));
        read_along_leaf(engine, f, b, call);
    }
    return SQ_OK;
}

/* Sets the first message aside, and returns the report that is already in `call`. */
SQ_RARE static sq_status set_aside(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_query query = sq_query_next(queue);
    sq_cursor *cursor;
    sq_item *entry;
    sq_status status;
    SQ_WITH_IO(status, &aside, find_next(engine, queue, 0, &query, &cursor, &entry, &aside));
    if (status == SQ_OK && entry->key.minor == call->message_id) {
        sq_reserved_remove(queue, entry->mark == SQ_MARK_UNACKED);
        sq_entry_mark(engine->state, &queue->state, cursor, entry, SQ_MARK_DAMAGED);
        sq_ready_left(engine, queue, call);
    }
    return SQ_CORRUPT;
}

static void note_batch(sq_engine *engine, const fetch *f, const batch *b, sq_call *call)
{
    sq_queue *queue = f->queue;
    engine->fetched_in_batches += b->taken.count;
    if (b->taken.count > b->reserved)
        sq_queue_set_floor(&queue->state, b->rest.from);
    sq_reserved_remove(queue, b->reserved);
    queue->undelivered -= b->reserved;
    note_taken(engine, f, f->deliveries->items + f->deliveries->count - b->taken.count,
               b->taken.count, b->taken.record.due, call);
}

static sq_status take_batch(sq_engine *engine, fetch *f, sq_call *call)
{
    sq_queue *queue = f->queue;
    size_t before = f->deliveries->count;
    batch b = {
        sq_select_begin(engine->journal, &queue->state, (sq_record){.type = SQ_RECORD_DELIVER}),
        .rest = sq_query_next(queue)};
    f->met_unfit = false;
    f->unwritten.id = 0;
    sq_status status = gather(engine, f, &b, call);
    if (status == SQ_CORRUPT && f->deliveries->count == 0 && call->message_id != 0)
        return set_aside(engine, queue, call);
    if (b.taken.count == 0)
        return status;
    b.taken.record.due = lease_end(engine, f);
    b.taken.has_notes = sq_note_holding(engine->state, SQ_NOTE_HOLD, queue->state.id,
                                        b.taken.record.due, &f->deliveries->items[before].receipt,
                                        b.taken.count, sizeof(sq_delivery), call);
    status =
        sq_select_write(engine->journal, &b.taken, call); /* any other error will be met again */
    if (status != SQ_OK) {
        sq_deliveries_cut(f->deliveries, before);
        return status;
    }
    note_batch(engine, f, &b, call);
    return SQ_OK;
}

/* A reader needs the body in the log, or else it would keep all of it in RAM. */
SQ_RARE static sq_status write_unwritten(sq_engine *engine, fetch *f, sq_call *call)
{
    sq_queue_state *queue = &f->queue->state;
    sq_lane *lane = sq_lane_at(&queue->lanes, f->unwritten.lane);
    sq_status status =
        sq_spill(engine->journal, queue, lane, &(uint64_t){f->unwritten.id}, 1, call);
    f->cannot_write = status != SQ_OK;
    return status == SQ_WOULD_BLOCK || status == SQ_FAILED ? status
                                                           : sq_check_healthy(engine->lock, call);
}

static sq_status take_batches(sq_engine *engine, fetch *f, sq_call *call)
{
    do {
        bool more = false;
        SQ_TRY(sq_hold_queue(engine, f->queue, call));
        SQ_TRY(take_batch(engine, f, call));
        if (f->met_unfit)
            SQ_TRY(sq_clear_head(engine, f->queue, f->now, &more, call));
        if (f->unwritten.id != 0)
            SQ_TRY(write_unwritten(engine, f, call));
        if (more) {
            SQ_TRY(sq_between_steps(engine, f->queue, call));
            f->now = SQ_CLOCK_UNREAD;
        }
    } while (f->met_unfit || f->unwritten.id != 0);
    return SQ_OK;
}

/* ---- The verb ---- */

/* So that a fetch does not depend on when the last sweep was. A failure is the sweep's to report.
 */
SQ_OUTLINED static sq_status wake_what_is_due(sq_engine *engine, sq_queue *queue, size_t count,
                                              sq_call *call)
{
    int64_t now = sq_now(engine);
    if (queue->wake_at > now)
        return SQ_OK;
    sq_status status = SQ_OK;
    count = sq_min(count, queue->state.counts.delayed + queue->state.counts.unacked);
    for (size_t woken = 0; status == SQ_OK && woken <= count && queue->wake_at <= now;
         woken += SQ_STEP)
        status = sq_wake_step(engine, queue, now, call);
    if (status == SQ_FAILED || status == SQ_WOULD_BLOCK)
        return status;
    SQ_TRY(sq_check_healthy(engine->lock, call));
    SQ_TRY(sq_trim(engine, queue, call));
    return sq_hold_queue(engine, queue, call);
}

static inline sq_status prepare(sq_engine *engine, fetch *f, sq_call *call)
{
    sq_queue *queue = f->queue;
    f->now = SQ_CLOCK_UNREAD;
    SQ_TRY(sq_hold_queue(engine, queue, call));
    if (queue->wake_at != SQ_NEVER)
        SQ_TRY(wake_what_is_due(engine, queue, f->limits->count, call));
    return sq_paged_of(&queue->state) ? sq_prefetch(engine->paging, &queue->state, f->limits, call)
                                      : SQ_OK;
}

static bool awaits_turn(const fetch *f)
{
    return f->limits->demand && sq_awaits_turn(&f->limits->demand->waiter, f->queue);
}

static void sleep_in_line(sq_engine *engine, const fetch *f, sq_call *call)
{
    sq_demand *demand = f->limits->demand;
    sq_waiter own = {.place.count = ++engine->turns}, *waiter = demand ? &demand->waiter : &own;
    sq_wait_in_line(f->queue, waiter, f->deadline, call);
    if (!demand || !sq_keeps_turns(engine))
        sq_watch_unlink(&waiter->place);
}

/* Its own dead letters are moved first, and may even come to this queue. */
static sq_status wait_for_message(sq_engine *engine, const fetch *f, sq_call *call)
{
    SQ_TRY(sq_may_wait(call));
    sq_follow_up(engine, call);
    SQ_TRY(sq_check_open(engine->lock, call));
    if ((sq_fetchable(f->queue) == 0 || awaits_turn(f)) && !f->queue->state.deleted)
        sleep_in_line(engine, f, call);
    return sq_check_open(engine->lock, call);
}

/* Even a fetch with no timeout waits for a commit, as it would for the disk. */
SQ_RARE static sq_status wait_for_confirm(sq_engine *engine, fetch *f, sq_call *call)
{
    sq_commits *commits = engine->journal->commits;
    SQ_TRY(sq_may_wait(call));
    sq_let_go(engine->lock, call);
    SQ_TRY(sq_await_confirm(commits, f->unconfirmed, CONFIRM_WAIT, call));
    f->has_awaited_confirm = sq_confirmed_id(commits) >= f->unconfirmed;
    return SQ_OK;
}

SQ_HOT SQ_OUTLINED static sq_status take_or_wait(sq_engine *engine, fetch *f, sq_call *call)
{
    int64_t timeout = f->limits->count > 0 ? f->limits->timeout : 0;
    for (;;) {
        f->body_bytes = f->unconfirmed = 0;
        sq_status status = awaits_turn(f) ? SQ_OK : take_batches(engine, f, call);
        /* What has been taken is unacked now, so it must be returned if the store lives on. */
        if (f->deliveries->count > 0 && status != SQ_FAILED && !engine->lock->failed)
            return SQ_OK;
        if (status == SQ_OK && f->unconfirmed != 0) {
            SQ_TRY(wait_for_confirm(engine, f, call));
            if (!f->has_awaited_confirm)
                return SQ_OK;
            SQ_TRY(prepare(engine, f, call));
            continue;
        }
        if (status != SQ_OK || timeout <= 0)
            return status;
        int64_t now = sq_steady_time();
        if (f->deadline == 0)
            f->deadline = now + (int64_t)sq_min((uint64_t)timeout, SQ_MAX_TIME);
        if (now >= f->deadline)
            return SQ_OK;
        SQ_TRY(wait_for_message(engine, f, call));
        SQ_TRY(prepare(engine, f, call));
    }
}

SQ_HOT static sq_status fetch_action(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_status status;
    fetch *f = arguments;
    const sq_demand *demand = f->limits->demand;
    SQ_TRY(prepare(engine, f, call));
    if (demand && (demand->queue_count != 1 || demand->subscriptions[0].queue != f->queue))
        return SQ_FAIL(call, SQ_INVALID, "a fetch's demand must be for its queue alone");
    return !awaits_turn(f) && take_fast(engine, f, &status, call) ? status
                                                                  : take_or_wait(engine, f, call);
}

SQ_HOT sq_status sq_fetch(sq_queue *queue, const sq_fetch_limits *limits, sq_deliveries *deliveries,
                          sq_call *call)
{
    sq_deliveries_start(deliveries);
    if ((uint64_t)limits->lease > SQ_MAX_TIME)
        return SQ_FAIL(call, SQ_INVALID, "a lease is out of range");
    if (atomic_load_explicit(&queue->has_prefetching_plugin, memory_order_relaxed))
        sq_plugin_prefetch(queue->engine->paging, &queue->state, limits, call);
    sq_engine *engine = queue->engine;
    sq_status status;
    SQ_TRY(sq_enter(engine->lock, call));
    if (sq_has_many_queues(engine))
        sq_expect_fetch(engine, queue);
    bool is_plain = limits->count == 1 && (limits->lease | (int64_t)limits->stream_from) == 0 &&
                    !limits->demand;
    if (is_plain && queue->wake_at == SQ_NEVER && sq_needs_no_operation(engine, queue) &&
        take_fast(
            engine,
            &(fetch){queue, &(sq_fetch_limits){.count = 1}, deliveries, .now = SQ_CLOCK_UNREAD},
            &status, call))
        status = sq_leave(engine->lock, status, call);
    else
        status = sq_perform_and_leave(engine, fetch_action,
                                      &(fetch){queue, limits, .deliveries = deliveries},
                                      sq_confirms(engine, call), call);
    if (status != SQ_OK)
        sq_deliveries_free(deliveries);
    return status;
}
