/* The stores that the fuzzers start from. Between them they hold each kind of record and item. */
#include "engine/store.h"
#include "fuzz.h"

enum {
    QUEUES = 4,
    ROUNDS_PER_LEVEL = 90, /* of full leaves: more than one branch can point to */
};

typedef struct maker {
    sq_store *store;
    sq_queue *queues[QUEUES];
    sq_call call;
} maker;

static const uint8_t filler[SQ_SHARE_FROM + 1] = "anything but zeros, which are valid checksums";

sq_config small_config(const int64_t *clock, bool map_ring)
{
    return (sq_config){
        .segment_size = SQ_MIN_SEGMENT,
        .ring_size = SQ_RING_HEADER_SIZE,
        .memory_budget = 1 << 16,
        .store_id = 7,
        .manual_clock = clock,
        .map_ring = map_ring,
    };
}

static void declare(maker *m, unsigned queue, bool durable)
{
    sq_bytes definition = {filler, SQ_CHUNK_SIZE * queue / 2 + 1};
    MUST(sq_queue_create(m->store, durable, definition, &m->queues[queue], &m->call));
}

static void publish(maker *m, unsigned first_queue, size_t queues, size_t size,
                    sq_messages messages)
{
    sq_bytes bodies[SQ_LEAF_ITEMS];
    uint8_t verdicts[QUEUES];
    uint64_t id;
    for (size_t i = 0; i < messages.count; i++)
        bodies[i] = (sq_bytes){filler, size};
    messages.bodies = bodies;
    MUST(sq_enqueue(m->store, m->queues + first_queue, queues, &messages, verdicts, &id, &m->call));
}

static sq_messages lasting(size_t count)
{
    return (sq_messages){.count = count, .ttl = SQ_NEVER, .persistent = true};
}

/* Leaves the first of each `spacing` unacked. */
static void consume(maker *m, unsigned queue, size_t count, size_t spacing)
{
    sq_deliveries list;
    MUST(sq_fetch(m->queues[queue], &(sq_fetch_limits){count, UINT64_MAX, 0}, &list, &m->call));
    for (size_t i = 0; i < list.count; i++)
        if (i % spacing != 0)
            MUST(sq_settle(m->queues[queue], SQ_ACK, &list.items[i].receipt, 1, &m->call));
    sq_deliveries_free(&list);
}

static void leave_sparse_segments(maker *m)
{
    for (unsigned round = 0; round < 4; round++) {
        publish(m, 0, 1, 8, lasting(1));
        publish(m, 0, 2, 8, lasting(1));
        publish(m, 3, 1, 3400, lasting(1));
    }
    uint64_t removed;
    MUST(sq_queue_purge(m->queues[3], &removed, &m->call));
}

static void use_every_feature(maker *m)
{
    uint64_t removed;
    publish(m, 0, 1, 5, lasting(12));
    publish(m, 0, 3, sizeof filler, lasting(1));
    publish(m, 0, 2, 0, (sq_messages){.count = 2, .ttl = SQ_NEVER});
    publish(
        m, 1, 1, 9,
        (sq_messages){.count = 3, .envelope = {filler, 4}, .ttl = LIFETIME, .persistent = true});
    consume(m, 0, 6, 3);
    publish(m, 3, 1, 1, lasting(3));
    consume(m, 3, 1, 1);
    MUST(sq_queue_purge(m->queues[3], &removed, &m->call));
    MUST(sq_queue_delete(m->queues[3], &removed, &m->call));
    sq_queue_release(m->queues[3]);
    declare(m, 3, true);
}

/* Stops before the checkpoint that would follow, so that a replay meets the copies. */
static void repack(maker *m)
{
    bool worked = true;
    while (worked && m->store->upkeep.repacked_bytes == 0)
        MUST(sq_store_step(m->store, true, &worked, &m->call));
    SQ_ASSERT(worked);
}

static void fill(maker *m, unsigned number)
{
    for (unsigned queue = 0; queue < QUEUES; queue++)
        declare(m, queue, queue != 2);
    publish(m, 0, 2, 3, lasting(2));
    if (number == 0)
        return;
    if (number == 4)
        for (unsigned round = 0; round < ROUNDS_PER_LEVEL; round++)
            publish(m, 1, 1, 0, lasting(SQ_LEAF_ITEMS));
    use_every_feature(m);
    leave_sparse_segments(m);
    MUST(sq_store_checkpoint(m->store, &m->call));
    if (number == 3)
        repack(m);
    use_every_feature(m);
    MUST(sq_store_sync(m->store, &m->call));
    publish(m, 0, 1, 2, lasting(2));
    consume(m, 1, 2, 2);
}

/* 0 is tiny; 1 is closed; 2 and 3 are killed, with and without a ring; 4 has three levels. */
void specimen_make(specimen *made, unsigned number)
{
    const int64_t clock = START_TIME;
    bool killed = number == 2 || number == 3;
    sq_config config = small_config(&clock, number != 3);
    sim_disk *disk = disk_new();
    maker m = {0};
    MUST(sq_store_open(&disk->table, &config, &m.store, &m.call));
    fill(&m, number);
    made->log_end = sq_log_tail(&m.store->state.log);
    if (killed)
        disk_save(disk, made);
    MUST(sq_store_close(m.store, &m.call));
    if (!killed)
        disk_save(disk, made);
    for (unsigned queue = 0; queue < QUEUES; queue++)
        sq_queue_release(m.queues[queue]);
    sq_store_free(m.store);
    sim_disk_free(disk);
    memcpy(&made->root, specimen_file(made, SQ_ROOT_FILE)->data, sizeof made->root);
}

const sq_buffer *specimen_file(const specimen *source, const char *name)
{
    size_t i = 0;
    while (strcmp(source->files[i].name.text, name) != 0)
        SQ_ASSERT(++i < source->file_count);
    return &source->files[i].bytes;
}

void specimen_visit_frames(const specimen *source, uint64_t from, frame_visitor visit,
                           void *context)
{
    for (size_t i = 0; i < source->file_count; i++) {
        const file_image *file = &source->files[i];
        sq_frame_header header;
        uint64_t start;
        if (!sq_segment_parse_name(file->name.text, &start))
            continue;
        for (uint64_t at = 0; at + sizeof header <= file->bytes.size;
             at += sq_frame_size(&header)) {
            memcpy(&header, file->bytes.data + at, sizeof header);
            if (header.contents_size == 0 || at + sq_frame_size(&header) > file->bytes.size)
                break;
            if (start + at >= from)
                visit(context, file->name.text, at, &header, file->bytes.data + at);
        }
    }
}
