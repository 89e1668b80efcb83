/* The stores that the fuzzers start from. Between them they hold each kind of record and item. */
#include "fuzz.h"
#include "state/records.h"
#include "store/store.h"
#include "wal/notes.h"

enum {
    STACK = 4, /* which is also wide */
    TABLE,
    QUEUES,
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

static sq_messages durable(size_t count)
{
    return (sq_messages){.count = count, .ttl = SQ_NEVER, .persistent = true};
}

/* Leaves the first of each `spacing` unacked. */
static void consume(maker *m, unsigned queue, size_t count, size_t spacing)
{
    sq_deliveries list;
    MUST(sq_fetch(m->queues[queue], &(sq_fetch_limits){count, .body_bytes = UINT64_MAX}, &list,
                  &m->call));
    for (size_t i = 0; i < list.count; i++)
        if (i % spacing != 0)
            MUST(sq_settle(m->queues[queue], SQ_ACK, &list.items[i].receipt, 1, &m->call));
    sq_deliveries_free(&list);
}

static void leave_sparse_segments(maker *m)
{
    for (unsigned round = 0; round < 4; round++) {
        publish(m, 0, 1, 8, durable(1));
        publish(m, 0, 2, 8, durable(1));
        publish(m, 3, 1, 3400, durable(1));
    }
    uint64_t removed;
    MUST(sq_queue_purge(m->queues[3], &removed, &m->call));
}

static void use_every_feature(maker *m)
{
    uint64_t removed;
    publish(m, 0, 1, 5, durable(12));
    publish(m, 0, 3, sizeof filler, durable(1));
    publish(m, 0, 2, 0, (sq_messages){.count = 2, .ttl = SQ_NEVER});
    publish(
        m, 1, 1, 9,
        (sq_messages){.count = 3, .envelope = {filler, 4}, .ttl = LIFETIME, .persistent = true});
    consume(m, 0, 6, 3);
    publish(m, 3, 1, 1, durable(3));
    consume(m, 3, 1, 1);
    MUST(sq_queue_purge(m->queues[3], &removed, &m->call));
    MUST(sq_queue_delete(m->queues[3], &removed, &m->call));
    sq_queue_release(m->queues[3]);
    declare(m, 3, true);
}

/* ---- Rules ---- */

static sq_receipt take(maker *m, unsigned queue)
{
    sq_deliveries list;
    MUST(sq_fetch(m->queues[queue], &(sq_fetch_limits){.count = 1}, &list, &m->call));
    SQ_ASSERT(list.count == 1);
    sq_receipt receipt = list.items[0].receipt;
    sq_deliveries_free(&list);
    return receipt;
}

static sq_messages urgent(int32_t priority)
{
    sq_messages messages = durable(1);
    messages.priority = priority;
    return messages;
}

static void reject_one(maker *m, unsigned queue)
{
    sq_receipt receipt = take(m, queue);
    MUST(sq_settle(m->queues[queue], SQ_REJECT, &receipt, 1, &m->call));
}

/* Sends every letter that waits to so many queues, from the second on. */
static void move_letters(maker *m, size_t queues)
{
    for (sq_dead_letter letter;;) {
        uint8_t verdicts[QUEUES];
        MUST(sq_dead_letter_next(m->store, &letter, &m->call));
        if (letter.queue == 0)
            return;
        MUST(sq_dead_letter_move(m->store, &letter, m->queues + 1, queues, (sq_bytes){filler, 11},
                                 verdicts, &m->call));
        sq_payload_release(letter.message.payload);
        sq_payload_release(letter.message.history);
    }
}

static void declare_and_undeclare(maker *m)
{
    uint64_t number;
    MUST(sq_declare(m->store, (sq_bytes){filler, SQ_CHUNK_SIZE + 1}, &number, &m->call));
    MUST(sq_declare(m->store, (sq_bytes){filler, 1}, &number, &m->call));
    MUST(sq_undeclare(m->store, &number, 1, &m->call));
}

static void transact(maker *m, sq_receipt acked)
{
    uint8_t verdicts[2][2];
    sq_posting postings[] = {{m->queues, 2, durable(1), .verdicts = verdicts[0]},
                             {m->queues + 1, 1, durable(1), .verdicts = verdicts[1]}};
    postings[0].messages.bodies = postings[1].messages.bodies = &(sq_bytes){filler, 6};
    MUST(sq_transact(m->store, postings, 2, &(sq_ack){m->queues[0], acked}, 1, &m->call));
}

static void delay_and_coalesce(maker *m)
{
    sq_messages delayed = urgent(1), keyed = urgent(1);
    delayed.delay = LIFETIME;
    keyed.key = &(sq_digest){{7}};
    publish(m, 0, 1, 4, delayed);
    publish(m, 0, 1, 4, keyed);
    publish(m, 0, 1, 5, keyed);
    publish(m, 0, 1, 3, urgent(9));
    sq_receipt receipt = take(m, 0);
    MUST(sq_requeue_later(m->queues[0], &receipt, 1, LIFETIME / 2, &m->call));
}

/* It leaves two messages dying: one rejected, and one refused. */
static void use_every_rule(maker *m)
{
    sq_policy policy = {SQ_NEVER, .max_priority = 2, .dead_letters = true};
    MUST(sq_queue_set_policy(m->queues[0], policy, &m->call));
    declare_and_undeclare(m);
    delay_and_coalesce(m);
    publish(m, 0, 1, 7, urgent(2));
    reject_one(m, 0);
    move_letters(m, 1);
    publish(m, 0, 2, 7, urgent(2));
    reject_one(m, 0);
    move_letters(m, 2);
    publish(m, 0, 1, 2, urgent(2));
    transact(m, take(m, 0));
    publish(m, 0, 1, 2, urgent(2));
    reject_one(m, 0);
    policy.overflow = SQ_REFUSE_AND_DEAD_LETTER;
    MUST(sq_queue_set_policy(m->queues[0], policy, &m->call));
    publish(m, 0, 1, 2, urgent(1));
    MUST(sq_queue_set_policy(m->queues[0], (sq_policy){.message_ttl = SQ_NEVER}, &m->call));
}

/* Its body is first written when the queue is paged out. */
static void spill(maker *m)
{
    const sq_v1_settings settings = {.segment_entries = 4};
    MUST(sq_queue_page_by(m->queues[1], &sq_strategy_v1, &settings, &m->call));
    publish(m, 1, 1, 5, (sq_messages){.count = 1, .ttl = SQ_NEVER});
    MUST(sq_queue_page_by(m->queues[1], &sq_strategy_v2, NULL, &m->call));
}

/* As the owner of a shared store does for a client, which logs a NOTE and then a SESSION. */
static void serve_a_client(maker *m)
{
    sq_state *state = &m->store->state;
    sq_caller caller = {.client = 1, .call = 1};
    bool had_no_fast_path = state->log.has_no_fast_path;
    state->is_shared = state->log.has_no_fast_path = true;
    state->log.fast_limit = 0;
    m->call = (sq_call){.has_caller = true, .context = &caller};
    publish(m, 0, 1, 2, durable(1));
    caller.call++;
    take(m, 2);
    m->call = (sq_call){0};
    state->is_shared = false;
    state->log.has_no_fast_path = had_no_fast_path;
    sq_buffer_free(&caller.notes);
}

/* ---- Orders, windows and tables ---- */

static void declare_stack_and_table(maker *m)
{
    sq_queue **stack = &m->queues[STACK], **table = &m->queues[TABLE];
    MUST(sq_queue_create(m->store, SQ_DURABLE | SQ_WIDE, (sq_bytes){&(char){FOR_STACK}, 1}, stack,
                         &m->call));
    MUST(sq_queue_set_policy(*stack, (sq_policy){SQ_NEVER, .newest_first = true}, &m->call));
    MUST(sq_queue_create(m->store, SQ_DURABLE, (sq_bytes){&(char){FOR_TABLE}, 1}, table, &m->call));
    MUST(sq_queue_set_policy(*table, (sq_policy){SQ_NEVER, .is_table = true}, &m->call));
}

/* A purge leaves some of it on a dropped generation. */
static void use_stack(maker *m, uint8_t first_key)
{
    sq_messages delayed = urgent(-1), keyed = urgent(INT32_MIN);
    delayed.delay = LIFETIME;
    publish(m, STACK, 1, 1, delayed);
    publish(m, STACK, 1, 1, durable(4));
    take(m, STACK);
    MUST(sq_queue_purge(m->queues[STACK], &(uint64_t){0}, &m->call));
    publish(m, STACK, 1, 1, urgent(INT32_MAX));
    for (uint8_t i = 0; i < 3; i++) {
        keyed.key = &(sq_digest){{(uint8_t)(first_key + i)}};
        keyed.window = (1 + i) * LIFETIME;
        keyed.persistent = i != 1;
        publish(m, STACK, 1, 2, keyed);
    }
}

/* Its first rows are cleared, and of the rest one is replaced, one deleted and one superseded. */
static void use_table(maker *m)
{
    enum {
        STEPS = 4
    };
    row rows[ROW_KEYS];
    uint8_t verdicts[STEPS];
    sq_posting steps[STEPS];
    for (unsigned i = 0; i < ROW_KEYS; i++)
        row_make(&rows[i], i);
    publish(m, TABLE, 1, 1, rows[3].message);
    MUST(sq_queue_purge(m->queues[TABLE], &(uint64_t){0}, &m->call));
    rows[2].message.ttl = LIFETIME;
    for (unsigned i = 0; i < ROW_KEYS; i++)
        publish(m, TABLE, 1, i, rows[i].message);
    for (unsigned i = 0; i < STEPS; i++)
        steps[i] = (sq_posting){m->queues + TABLE, 1, rows[4].message, .verdicts = &verdicts[i]};
    steps[0].step = SQ_CANCEL;
    steps[0].cancelled.key = &rows[1].digest;
    steps[1].messages = rows[5].message;
    MUST(sq_transact(m->store, steps, STEPS, NULL, 0, &m->call));
}

/* ---- The specimens ---- */

/* Stops before the checkpoint that would follow, so that a replay meets the copies. */
static void repack(maker *m)
{
    bool worked = true;
    while (worked && m->store->maintenance.compactor.copied_bytes == 0)
        MUST(sq_store_step(m->store, true, &worked, &m->call));
    SQ_ASSERT(worked);
}

static void fill(maker *m, unsigned number)
{
    for (unsigned queue = 0; queue < STACK; queue++)
        declare(m, queue, queue != 2);
    publish(m, 0, 2, 3, durable(2));
    if (number == 0)
        return;
    declare_stack_and_table(m);
    if (number == 4)
        for (unsigned round = 0; round < ROUNDS_PER_LEVEL; round++)
            publish(m, 1, 1, 0, durable(SQ_LEAF_ITEMS));
    use_every_feature(m);
    use_every_rule(m);
    use_stack(m, 1);
    use_table(m);
    leave_sparse_segments(m);
    MUST(sq_store_checkpoint(m->store, &m->call));
    if (number == 3)
        repack(m);
    use_every_feature(m);
    use_every_rule(m);
    use_stack(m, 4);
    use_table(m);
    spill(m);
    serve_a_client(m);
    MUST(sq_store_sync(m->store, &m->call));
    publish(m, 0, 1, 2, durable(2));
    consume(m, 1, 2, 2);
}

/* 0 is tiny; 1 is closed; 2 and 3 are killed, with and without a ring; 4 has three levels. */
void specimen_make(specimen *made, unsigned number)
{
    const int64_t clock = START_TIME;
    bool killed = number == 2 || number == 3;
    sq_config config = small_config(&clock, number != 3);
    config.memory_budget *= 64; /* or else no stage would have room for a body */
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

/* ---- That they leave nothing out ---- */

static void note_records(void *types, const char *file, uint64_t offset,
                         const sq_frame_header *header, const uint8_t *bytes)
{
    sq_frame frame = parse_frame(header, bytes);
    (void)file;
    for (sq_record record; offset > 0 && !sq_parser_done(&frame.records);) {
        sq_get_record(&frame, &record);
        sq_skip_record_list(&frame.records, &record);
        *(uint32_t *)types |= 1U << record.type;
    }
}

/* The lowest stands for the entry of a wide queue. */
static uint32_t kind_bit(sq_key key)
{
    return key.major >= SQ_WIDE_ENTRY ? 1 : 1U << sq_kind_of(key);
}

static uint32_t kinds_under(const specimen *source, const sq_slot *slot)
{
    const uint8_t *pages = specimen_file(source, SQ_INDEX_FILE)->data;
    const sq_page *page = (const void *)(pages + (size_t)slot->link.page * SQ_PAGE_SIZE);
    uint32_t kinds = 0;
    for (unsigned i = 0; i < page->count; i++)
        kinds |=
            page->level > 0 ? kinds_under(source, &page->slots[i]) : kind_bit(page->items[i].key);
    return kinds;
}

void specimens_check(const specimen *all)
{
    uint32_t types = 1U << SQ_RECORD_SEGMENT, kinds = 0;
    for (const specimen *source = all; source < all + SPECIMENS; source++) {
        specimen_visit_frames(source, source->root.position, note_records, &types);
        kinds |= kinds_under(source, &source->root.tree);
    }
    types |=
        1U << SQ_RECORD_RENUMBER; /* which takes a second thread, and is parsed with the next */
    SQ_ASSERT(types == (2U << SQ_LAST_RECORD) - 2);
    SQ_ASSERT(kinds == (2U << SQ_KIND_EDGE) - 1);
}
