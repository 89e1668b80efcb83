#include "readout.h"

#include <stdlib.h>

#include "heap.h"
#include "state/coalescing.h"
#include "state/reading.h"
#include "state/seen_keys.h"
#include "store/store.h"

enum {
    MOST_STEPS = 100000,
    DRAIN_BATCH = 64,
};

typedef sq_status (*queue_visitor)(sq_queue *queue, sq_bytes definition, sim_readout *out);

/* As in model.py. */
static bool is_for(sq_bytes definition, const char *purpose)
{
    return definition.size >= strlen(purpose) && !memcmp(definition.data, purpose, strlen(purpose));
}

static sq_status each_queue(sq_store *store, queue_visitor visit, sim_readout *out)
{
    for (sq_queue *queue = NULL, *next;; queue = next) {
        sq_payload *definition;
        sq_status status = sq_queue_next(store, queue, &next, &definition, &out->call);
        sq_queue_release(queue);
        if (status != SQ_OK || !next)
            return status;
        status = visit(next, sq_payload_bytes(definition), out);
        sq_payload_release(definition);
        if (status != SQ_OK) {
            sq_queue_release(next);
            return status;
        }
    }
}

/* ---- Reading ---- */

static void put_bytes(sim_readout *out, sq_bytes bytes)
{
    out->rows = sim_reserve(out->rows, &out->capacity, out->size + bytes.size + 1, 1);
    if (bytes.size > 0)
        memcpy(out->rows + out->size, bytes.data, bytes.size);
    out->size += bytes.size;
}

static void put_row(sim_readout *out, sim_row row, sq_bytes bytes)
{
    row.size = (uint32_t)bytes.size;
    put_bytes(out, (sq_bytes){&row, sizeof row});
    put_bytes(out, bytes);
}

static void put_message(sim_readout *out, sim_row row, const sq_delivery *delivery)
{
    sq_bytes history = delivery->history ? sq_payload_bytes(delivery->history) : (sq_bytes){0};
    row.priority = delivery->priority;
    row.lane = delivery->receipt.lane;
    row.deliveries = delivery->receipt.deliveries;
    row.id = delivery->receipt.id;
    row.enqueued_at = delivery->enqueued_at;
    row.expires_at = delivery->expires_at;
    row.body_size = delivery->body_size;
    row.history_size = (uint32_t)history.size;
    put_row(out, row, sq_payload_bytes(delivery->payload));
    put_bytes(out, history);
    sq_delivery_release(delivery);
}

/* What no public call shows is read from the index. */
static sq_status next_entry(sq_queue *queue, sq_query *query, sq_item *copy, sq_call *call)
{
    sq_item *entry;
    SQ_TRY(sq_entry_next(queue->engine->state, &queue->state, &queue->state.cursor, query, &entry,
                         call));
    *copy = entry ? *entry : (sq_item){0};
    return SQ_OK;
}

static uint32_t number_in(const sq_digest *digest)
{
    uint32_t number;
    memcpy(&number, digest->bytes + sizeof(uint64_t), sizeof number);
    return number;
}

static uint32_t place_of(const sq_state *state, const sq_queue_state *queue)
{
    uint32_t place = 0;
    while (state->queues.items[place] != queue)
        place++;
    return place;
}

/* Leaves `*key` at 0 unless the entry's key finds it. */
static sq_status read_key(sq_queue *queue, const sq_item *entry, uint32_t *key, sq_call *call)
{
    sq_state *state = queue->engine->state;
    sq_item *item = NULL;
    if (entry->flags & SQ_FLAG_KEYED)
        SQ_TRY(sq_key_naming(state, entry, &item, call));
    if (!item)
        return SQ_OK;
    sq_digest digest = item->keyed.digest;
    SQ_TRY(sq_keyed_entry(state, &queue->state, &digest, &item, call));
    *key = item && sq_key_equal(item->key, entry->key) ? number_in(&digest) : 0;
    return SQ_OK;
}

static sq_status put_damage(sim_readout *out, sim_row_kind kind)
{
    if (!out->call.file[0])
        return SQ_CORRUPT; /* for the checker to object to */
    out->met_damage = true;
    put_row(out, (sim_row){kind, .id = out->call.message_id}, (sq_bytes){0});
    return SQ_OK;
}

static sq_status read_messages(sq_queue *queue, bool of_delayed, sim_readout *out)
{
    sq_query query =
        sq_query_generation(queue->state.generation, of_delayed ? SQ_MARK_DELAYED : SQ_MARK_READY);
    sq_bookmark bookmark = {.of_delayed = of_delayed};
    query.below = of_delayed ? 0 : sq_query_next(queue).below;
    for (;;) {
        sim_row row = {.kind = SIM_ROW_MESSAGE};
        sq_delivery delivery = {0};
        sq_item entry;
        out->call.message_id = 0;
        SQ_TRY(next_entry(queue, &query, &entry, &out->call));
        SQ_TRY(read_key(queue, &entry, &row.tag, &out->call));
        sq_status status = sq_browse(queue, &bookmark, &delivery, &out->call);
        if (status == SQ_OK && delivery.payload) {
            row.due = delivery.is_delayed ? delivery.due_at : 0;
            put_message(out, row, &delivery);
            continue;
        }
        if (status != SQ_CORRUPT || out->call.message_id == 0)
            return status;
        SQ_TRY(put_damage(out, SIM_ROW_DAMAGED_BODY));
    }
}

static sq_status read_listing(sq_queue *queue, sim_readout *out)
{
    sq_key_text key;
    for (key.size = 0;; key.bytes[key.size++] = 0) {
        bool found;
        SQ_TRY(sq_table_seek(queue, &key, 0, &found, &out->call));
        if (!found)
            return SQ_OK;
        put_row(out, (sim_row){.kind = SIM_ROW_LISTED}, (sq_bytes){key.bytes, key.size});
    }
}

static sq_status read_queue(sq_queue *queue, sq_bytes definition, sim_readout *out)
{
    sim_row row = {SIM_ROW_QUEUE, sq_is_wide(queue->state.generation),
                   .due = (int64_t)queue->state.counts.delayed,
                   .tag = (uint32_t)queue->state.counts.dying};
    SQ_TRY(sq_queue_length(queue, &row.id, &(uint64_t){0}, &out->call));
    put_row(out, row, definition);
    /* Setting a whole policy would also set sweeps going. */
    bool was_newest_first = queue->policy.newest_first;
    queue->policy.newest_first = is_for(definition, "stack");
    sq_status status = read_messages(queue, false, out);
    queue->policy.newest_first = was_newest_first;
    if (status == SQ_OK)
        status = read_messages(queue, true, out);
    SQ_TRY(status == SQ_CORRUPT ? put_damage(out, SIM_ROW_DAMAGED_REST) : status);
    return is_for(definition, "table") ? read_listing(queue, out) : SQ_OK;
}

static sq_status read_outbox_entry(sq_state *state, sq_outbox_entry_value outbox_entry,
                                   sim_readout *out)
{
    sq_queue *queue = sq_queue_of(sq_queues_find(&state->queues, outbox_entry.queue));
    sim_row row = {.kind = SIM_ROW_LETTER};
    if (!queue)
        return SQ_OK;
    row.due = place_of(state, &queue->state);
    sq_key first =
        sq_entry_key(queue->state.generation, (int32_t)outbox_entry.lane, outbox_entry.first);
    sq_query run = sq_query_between(first, (sq_key){first.major, first.minor + outbox_entry.count},
                                    SQ_MARK_DYING);
    for (;;) {
        sq_delivery delivery;
        sq_item entry;
        SQ_TRY(next_entry(queue, &run, &entry, &out->call));
        if (!entry.mark)
            return SQ_OK;
        SQ_TRY(sq_read_message(state, &queue->state, &entry, false, &delivery, &out->call));
        row.tag = entry.seq;
        put_message(out, row, &delivery);
    }
}

static int compare_numbers(const void *left, const void *right)
{
    uint64_t a = ((const sq_item *)left)->key.minor, b = ((const sq_item *)right)->key.minor;
    return (a > b) - (a < b);
}

/* In the order of their deaths, across all queues. */
static sq_status read_letters(sq_state *state, sim_readout *out)
{
    sq_query outbox = sq_query_kind(SQ_KIND_OUTBOX);
    sq_cursor cursor = {0};
    sq_item *item, *items = NULL;
    size_t count = 0, capacity = 0;
    sq_status status;
    while ((status = sq_next_item(&state->tree, &cursor, &outbox, &item, &out->call)) == SQ_OK &&
           item) {
        items = sim_reserve(items, &capacity, count + 1, sizeof *items);
        items[count++] = *item;
    }
    if (count > 1)
        qsort(items, count, sizeof *items, compare_numbers);
    for (size_t i = 0; status == SQ_OK && i < count; i++)
        status = read_outbox_entry(state, items[i].outbox_entry, out);
    free(items);
    return status;
}

static int compare_windows(const void *left, const void *right)
{
    sim_row a, b;
    memcpy(&a, left, sizeof a);
    memcpy(&b, right, sizeof b);
    if (a.due != b.due)
        return a.due < b.due ? -1 : 1;
    return a.id != b.id ? (a.id > b.id) - (a.id < b.id) : (a.tag > b.tag) - (a.tag < b.tag);
}

static sq_status put_windows(sq_state *state, sim_readout *out)
{
    sq_query seen = sq_query_kind(SQ_KIND_SEEN);
    sq_cursor cursor = {0};
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&state->tree, &cursor, &seen, &item, &out->call));
        if (!item)
            return SQ_OK;
        const sq_queue_state *queue = sq_queues_find(&state->queues, sq_owner_of(item->key));
        const sq_digest digest = item->seen.digest;
        int64_t end = 0;
        if (queue)
            SQ_TRY(sq_seen_until(state, queue, &digest, &end, &out->call));
        if (end > 0)
            put_row(out,
                    (sim_row){SIM_ROW_WINDOW, .id = place_of(state, queue), .due = end,
                              .tag = number_in(&digest)},
                    (sq_bytes){0});
    }
}

/* Some of them are no start of the whole, so an error leaves none. */
static sq_status read_windows(sq_state *state, sim_readout *out)
{
    sq_status status = put_windows(state, out);
    if (status != SQ_OK)
        out->size = 0;
    if (out->size > 0)
        qsort(out->rows, out->size / sizeof(sim_row), sizeof(sim_row), compare_windows);
    return status;
}

static sq_status read_declarations(sq_store *store, sim_readout *out)
{
    for (sim_row row = {.kind = SIM_ROW_DECLARATION};;) {
        sq_payload *text;
        SQ_TRY(sq_declaration_next(store, &row.id, &text, &out->call));
        if (!text)
            return SQ_OK;
        put_row(out, row, sq_payload_bytes(text));
        sq_payload_release(text);
    }
}

static sq_status read_store(sq_store *store, sim_readout *out)
{
    /* An enqueue to no queue stores nothing, and shows the next id. */
    sq_messages none = {.ttl = SQ_NEVER};
    out->stage = "read";
    SQ_TRY(sq_enqueue(store, NULL, 0, &none, NULL, &out->next_id, &out->call));
    SQ_TRY(read_windows(&store->state, out));
    SQ_TRY(read_declarations(store, out));
    SQ_TRY(each_queue(store, read_queue, out));
    return read_letters(&store->state, out);
}

static void reset(sim_readout *out)
{
    out->size = 0;
    out->met_damage = false;
    out->remains = (sim_remains){0};
}

void sim_read_out(sq_store *store, sim_readout *readout)
{
    reset(readout);
    readout->status = read_store(store, readout);
}

void sim_readout_free(sim_readout *readout)
{
    free(readout->rows);
}

/* ---- Draining ---- */

static sq_status compact(sq_store *store, sim_readout *out)
{
    bool worked = true;
    out->stage = "compact";
    for (unsigned steps = 0; worked; steps++) {
        if (steps == MOST_STEPS)
            return SQ_FAIL(&out->call, SQ_INVALID, "background work never ends");
        sq_status status = sq_store_step(store, true, &worked, &out->call);
        if (status == SQ_DISK_FULL) /* a repack may have to wait for space */
            return SQ_OK;
        SQ_TRY(status);
    }
    return SQ_OK;
}

static sq_status take_and_ack(sq_queue *queue, size_t *count, sq_call *call)
{
    sq_fetch_limits limits = {.count = DRAIN_BATCH, .body_bytes = UINT64_MAX};
    sq_receipt receipts[DRAIN_BATCH];
    sq_deliveries deliveries;
    SQ_TRY(sq_fetch(queue, &limits, &deliveries, call));
    *count = deliveries.count;
    for (size_t i = 0; i < *count; i++)
        receipts[i] = deliveries.items[i].receipt;
    sq_deliveries_free(&deliveries);
    return sq_settle(queue, SQ_ACK, receipts, *count, call);
}

static sq_status delete_rows(sq_queue *table, sq_call *call)
{
    for (sq_bookmark bookmark = {0};;) {
        sq_delivery row;
        SQ_TRY(sq_browse(table, &bookmark, &row, call));
        if (!row.payload)
            return SQ_OK;
        sq_delivery_release(&row);
        SQ_TRY(sq_cancel(table, (sq_selector){.id = row.receipt.id}, &(bool){false}, call));
    }
}

static sq_status drain_queue(sq_queue *queue, sq_bytes definition, sim_readout *out)
{
    sq_queue_stats stats;
    sq_policy policy = {SQ_NEVER, .newest_first = is_for(definition, "stack"),
                        .is_table = is_for(definition, "table")};
    SQ_TRY(sq_queue_set_policy(queue, policy, &out->call));
    SQ_TRY(sq_queue_sweep(queue, UINT64_MAX, &(uint64_t){0}, &out->call));
    if (policy.is_table)
        SQ_TRY(out->next_id % 2 ? delete_rows(queue, &out->call)
                                : sq_queue_purge(queue, &(uint64_t){0}, &out->call));
    for (size_t count = !policy.is_table; count > 0;)
        SQ_TRY(take_and_ack(queue, &count, &out->call));
    SQ_TRY(sq_queue_get_stats(queue, &stats, &out->call));
    out->remains.messages +=
        stats.ready + stats.unacked + stats.damaged + stats.delayed + stats.dying;
    out->remains.message_bytes += stats.ready_bytes;
    return sq_queue_delete(queue, &(uint64_t){0}, &out->call);
}

/* Each goes back to its own queue, or nowhere if there is no room for that. */
static sq_status move_letters(sq_store *store, sq_call *call)
{
    for (;;) {
        sq_dead_letter letter;
        uint8_t verdict;
        SQ_TRY(sq_dead_letter_next(store, &letter, call));
        sq_queue *home = sq_queue_of(sq_queues_find(&store->state.queues, letter.queue));
        if (!home)
            return SQ_OK;
        sq_delivery_release(&letter.message);
        sq_bytes history = {"history", 7};
        sq_status status = sq_dead_letter_move(store, &letter, &home, 1, history, &verdict, call);
        if (status == SQ_DISK_FULL)
            status = sq_dead_letter_move(store, &letter, NULL, 0, history, NULL, call);
        SQ_TRY(status);
    }
}

static sq_status undeclare_all(sq_store *store, sq_call *call)
{
    for (uint64_t number = 0;;) {
        sq_payload *text;
        SQ_TRY(sq_declaration_next(store, &number, &text, call));
        if (!text)
            return SQ_OK;
        sq_payload_release(text);
        SQ_TRY(sq_undeclare(store, &number, 1, call));
    }
}

sq_status sim_count_items(sq_store *store, uint64_t *count, sq_call *call)
{
    sq_query all = sq_query_between(SQ_FIRST_KEY, SQ_END_KEY, SQ_MARK_ANY);
    sq_cursor cursor = {0};
    *count = 0;
    for (sq_item *item;;) {
        SQ_TRY(sq_next_item(&store->state.tree, &cursor, &all, &item, call));
        if (!item)
            return SQ_OK;
        *count += sq_kind_of(item->key) != SQ_KIND_SEGMENT;
    }
}

static sq_status drain_store(sq_store *store, const sim_disk *disk, sim_readout *out)
{
    sq_store_stats stats;
    out->stage = "drain";
    SQ_TRY(move_letters(store, &out->call));
    SQ_TRY(undeclare_all(store, &out->call));
    SQ_TRY(each_queue(store, drain_queue, out));
    SQ_TRY(compact(store, out));
    SQ_TRY(sq_store_checkpoint(store, &out->call));
    SQ_TRY(sq_store_get_stats(store, &stats, &out->call));
    out->remains.live_bytes = stats.live_bytes;
    out->remains.segments = stats.segments;
    out->remains.files = sim_disk_files(disk);
    out->remains.index_pages = store->state.tree.nodes.pages.live_count;
    out->remains.index_bytes = stats.index_bytes;
    return sim_count_items(store, &out->remains.items, &out->call);
}

/* ---- Recovering ---- */

void sim_recover(sim_disk *image, const sq_config *config, bool compact_first, bool drain,
                 sim_readout *readout)
{
    int64_t clock = 0;
    sq_config timeless = *config;
    sq_store *store;
    sq_call closing = {0};
    timeless.manual_clock = &clock;
    reset(readout);
    readout->stage = "open";
    readout->status = sq_store_open(&image->table, &timeless, &store, &readout->call);
    if (readout->status != SQ_OK)
        return;
    image->unwatched = true;
    sq_status status = compact_first ? compact(store, readout) : SQ_OK;
    if (status == SQ_OK)
        status = read_store(store, readout);
    if (status == SQ_OK && drain) {
        clock = SQ_MAX_TIME; /* which ends every delay and window */
        status = drain_store(store, image, readout);
    }
    readout->status = status;
    sq_status closed = sq_store_close(store, &closing);
    if (status == SQ_OK && closed != SQ_OK) {
        readout->stage = "close";
        readout->status = closed;
        readout->call = closing;
    }
    sq_store_free(store);
}
