#include "readout.h"

#include <stdlib.h>

#include "engine/store.h"
#include "heap.h"

enum {
    MOST_STEPS = 100000,
    DRAIN_BATCH = 64,
};

typedef sq_status (*queue_visitor)(sq_queue *queue, sq_bytes definition, sim_readout *out);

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

static void put_row(sim_readout *out, sim_row row, sq_bytes bytes)
{
    row.size = (uint32_t)bytes.size;
    out->rows = sim_reserve(out->rows, &out->capacity, out->size + sizeof row + bytes.size, 1);
    memcpy(out->rows + out->size, &row, sizeof row);
    if (bytes.size > 0)
        memcpy(out->rows + out->size + sizeof row, bytes.data, bytes.size);
    out->size += sizeof row + bytes.size;
}

static void put_message(sim_readout *out, const sq_delivery *delivery)
{
    sim_row row = {
        .kind = SIM_ROW_MESSAGE,
        .priority = delivery->priority,
        .deliveries = delivery->receipt.deliveries,
        .id = delivery->receipt.id,
        .enqueued_at = delivery->enqueued_at,
        .expires_at = delivery->expires_at,
        .body_size = delivery->body_size,
    };
    put_row(out, row, sq_payload_bytes(delivery->payload));
    sq_payload_release(delivery->payload);
}

static sq_status read_queue(sq_queue *queue, sq_bytes definition, sim_readout *out)
{
    sq_bookmark bookmark = {0};
    uint64_t length;
    SQ_TRY(sq_queue_length(queue, &length, &out->call));
    put_row(out, (sim_row){.kind = SIM_ROW_QUEUE, .id = length}, definition);
    for (;;) {
        sq_delivery delivery;
        sq_status status = sq_browse(queue, &bookmark, &delivery, &out->call);
        if (status == SQ_OK && delivery.payload) {
            put_message(out, &delivery);
            continue;
        }
        if (status != SQ_CORRUPT)
            return status;
        uint64_t id = out->call.message_id;
        out->met_damage = true;
        put_row(out, (sim_row){.kind = id ? SIM_ROW_DAMAGED_BODY : SIM_ROW_DAMAGED_REST, .id = id},
                (sq_bytes){0});
        if (id == 0)
            return SQ_OK;
    }
}

static sq_status read_store(sq_store *store, sim_readout *out)
{
    /* An enqueue to no queue stores nothing, and shows the next id. */
    sq_messages none = {.ttl = SQ_NEVER};
    out->stage = "read";
    SQ_TRY(sq_enqueue(store, NULL, 0, &none, NULL, &out->next_id, &out->call));
    return each_queue(store, read_queue, out);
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

static sq_status drain_queue(sq_queue *queue, sq_bytes definition, sim_readout *out)
{
    sq_queue_stats stats;
    (void)definition;
    for (size_t count = 1; count > 0;)
        SQ_TRY(take_and_ack(queue, &count, &out->call));
    SQ_TRY(sq_queue_get_stats(queue, &stats, &out->call));
    out->remains.messages += stats.ready + stats.unacked + stats.damaged;
    out->remains.message_bytes += stats.ready_bytes;
    return sq_queue_delete(queue, &(uint64_t){0}, &out->call);
}

static sq_status drain_store(sq_store *store, const sim_disk *disk, sim_readout *out)
{
    sq_store_stats stats;
    out->stage = "drain";
    SQ_TRY(each_queue(store, drain_queue, out));
    SQ_TRY(compact(store, out));
    SQ_TRY(sq_store_checkpoint(store, &out->call));
    SQ_TRY(sq_store_get_stats(store, &stats, &out->call));
    out->remains.live_bytes = stats.live_bytes;
    out->remains.segments = stats.segments;
    out->remains.files = sim_disk_files(disk);
    out->remains.index_pages = store->state.tree.nodes.pages.live_count;
    out->remains.index_bytes = stats.index_bytes;
    return SQ_OK;
}

/* ---- Recovering ---- */

void sim_recover(sim_disk *image, const sq_config *config, bool compact_first, bool drain,
                 sim_readout *readout)
{
    static const int64_t dawn = 0;
    sq_config timeless = *config;
    sq_store *store;
    sq_call closing = {0};
    timeless.manual_clock = &dawn;
    reset(readout);
    readout->stage = "open";
    readout->status = sq_store_open(&image->table, &timeless, &store, &readout->call);
    if (readout->status != SQ_OK)
        return;
    image->unwatched = true;
    sq_status status = compact_first ? compact(store, readout) : SQ_OK;
    if (status == SQ_OK)
        status = read_store(store, readout);
    if (status == SQ_OK && drain)
        status = drain_store(store, image, readout);
    readout->status = status;
    sq_status closed = sq_store_close(store, &closing);
    if (status == SQ_OK && closed != SQ_OK) {
        readout->stage = "close";
        readout->status = closed;
        readout->call = closing;
    }
    sq_store_free(store);
}
