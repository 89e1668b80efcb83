/* Uses a store that may be damaged in any way. Any call may fail, but each must return. */
#include "fuzz.h"
#include "queue/queue.h"

enum {
    MAX_QUEUES = 8,
    MAX_BROWSED = 40,
    MAX_FETCHED = 60,
    MAX_STEPS = 5000, /* far more than any store on this disk has work for */
    MAX_LETTERS = 1 << 18,
};

enum {
    HABIT_UNMAPPED = 1,
    HABIT_COMPACT_FIRST = 2,
    HABIT_PURGE_FIRST = 4,
    HABIT_EXPIRE_AT_HEAD = 8,
    HABIT_LATE = 16,
    HABIT_DELETE = 32,
    HABIT_FULL_DISK = 64,
};

typedef struct user {
    sq_store *store;
    sq_queue *queues[MAX_QUEUES];
    size_t queue_count;
    int64_t clock;
    uint8_t habits;
    bool sound;
    unsigned failures;
    sq_call call;
} user;

void check_status(sq_status status, const sq_call *call, bool sound)
{
    /* The disk does not fail, so these would be damage under a wrong name. */
    bool misnamed = status == SQ_IO || status == SQ_NO_MEMORY || status == SQ_INVALID;
    if (status != SQ_OK && (sound || misnamed || call->message[0] == '\0'))
        sq_assertion_failed(call->message, __FILE__, __LINE__);
}

static bool ok(user *u, sq_status status)
{
    check_status(status, &u->call, u->sound);
    if (status == SQ_OK)
        return true;
    u->call.message[0] = '\0';
    u->failures++;
    return false;
}

static void read_to_end(const sq_payload *payload, size_t at_least)
{
    sq_bytes bytes = sq_payload_bytes(payload);
    SQ_ASSERT(bytes.size >= at_least);
    touch_last_byte(bytes.data, bytes.size);
}

static void release_delivery(const sq_delivery *delivery)
{
    if (delivery->history)
        read_to_end(delivery->history, 0);
    sq_payload_release(delivery->history);
    sq_payload_release(delivery->payload);
}

/* The first queue never refuses, and the second has limits, as has a stack. */
static sq_policy policy_for(const user *u, size_t queue, sq_bytes definition)
{
    int purpose = definition.size > 0 ? *(const uint8_t *)definition.data : 0;
    return (sq_policy){
        .message_ttl = SQ_NEVER,
        .expire_at_head_only = (u->habits & HABIT_EXPIRE_AT_HEAD) && purpose != FOR_STACK,
        .newest_first = purpose == FOR_STACK,
        .is_table = purpose == FOR_TABLE,
        .max_priority = queue == 0 ? 2 : 0,
        .dead_letters = queue == 0,
        .overflow = queue != 1 && purpose != FOR_STACK ? SQ_UNBOUNDED
                    : u->habits & HABIT_DELETE         ? SQ_DROP_LOWEST
                                                       : SQ_DROP_HEAD,
        .max_length = u->habits & HABIT_LATE ? 8 : UINT64_MAX,
        .max_bytes = UINT64_MAX,
        .max_deliveries = queue == 0 ? 2 : 0,
    };
}

static void list_declarations(user *u)
{
    uint64_t number = 0, before = 0;
    sq_payload *text;
    while (ok(u, sq_declaration_next(u->store, &number, &text, &u->call)) && text) {
        SQ_ASSERT(number > before);
        before = number;
        read_to_end(text, 0);
        sq_payload_release(text);
    }
    if (ok(u, sq_declare(u->store, (sq_bytes){"text", 4}, &number, &u->call)))
        ok(u, sq_undeclare(u->store, (uint64_t[]){number, sq_min(before, number)}, 2, &u->call));
}

/* They go to the queues that have no dead letters of their own. */
static void move_letters(user *u)
{
    size_t first = u->queue_count > 0;
    unsigned failures_before = u->failures;
    for (unsigned moves = 0; u->failures < failures_before + 3; moves++) {
        uint8_t verdicts[MAX_QUEUES];
        sq_dead_letter letter;
        SQ_ASSERT(moves < MAX_LETTERS);
        if (!ok(u, sq_dead_letter_next(u->store, &letter, &u->call)))
            continue;
        if (letter.queue == 0)
            return;
        ok(u, sq_dead_letter_move(u->store, &letter, u->queues + first, u->queue_count - first,
                                  (sq_bytes){"history", 7}, verdicts, &u->call));
        release_delivery(&letter.message);
    }
}

static void list_queues(user *u)
{
    sq_payload *definition;
    sq_queue *queue = NULL;
    for (u->queue_count = 0; u->queue_count < MAX_QUEUES; u->queues[u->queue_count++] = queue) {
        if (!ok(u, sq_queue_next(u->store, queue, &queue, &definition, &u->call)) || !queue)
            return;
        read_to_end(definition, 0);
        sq_policy policy = policy_for(u, u->queue_count, sq_payload_bytes(definition));
        sq_payload_release(definition);
        ok(u, sq_queue_set_policy(queue, policy, &u->call));
    }
}

/* Returns the id of the last message that it saw. */
static uint64_t browse(user *u, sq_queue *queue, bool of_delayed)
{
    sq_bookmark bookmark = {.of_delayed = of_delayed};
    sq_delivery seen;
    uint64_t last = 0;
    for (unsigned i = 0; i < MAX_BROWSED; i++) {
        if (!ok(u, sq_browse(queue, &bookmark, &seen, &u->call)))
            continue;
        if (!seen.payload)
            break;
        last = seen.receipt.id;
        read_to_end(seen.payload, seen.body_size);
        release_delivery(&seen);
    }
    return last;
}

/* The first of several stays unacked. */
static void consume(user *u, sq_queue *queue, size_t count, sq_settlement how)
{
    sq_receipt receipts[MAX_FETCHED];
    sq_deliveries list;
    if (!ok(u,
            sq_fetch(queue, &(sq_fetch_limits){count, .body_bytes = UINT64_MAX}, &list, &u->call)))
        return;
    SQ_ASSERT(list.count <= count);
    for (size_t i = 0; i < list.count; i++) {
        read_to_end(list.items[i].payload, list.items[i].body_size);
        receipts[i] = list.items[i].receipt;
    }
    size_t kept = list.count > 1;
    ok(u, sq_settle(queue, how, receipts + kept, list.count - kept, &u->call));
    sq_deliveries_free(&list);
}

static void publish(user *u, sq_queue *const *queues, size_t queue_count, size_t count)
{
    sq_bytes bodies[MAX_FETCHED];
    sq_messages messages = {.bodies = bodies, .count = count, .ttl = LIFETIME, .persistent = true};
    uint8_t verdicts[MAX_QUEUES];
    uint64_t id;
    for (size_t i = 0; i < count; i++)
        bodies[i] = (sq_bytes){"body", 4};
    ok(u, sq_enqueue(u->store, queues, queue_count, &messages, verdicts, &id, &u->call));
}

/* One delivery is put off, one acked in a transaction, and one left until its lease ends. */
static void use_rules(user *u, sq_queue *queue)
{
    sq_bytes body = {"body", 4};
    uint8_t verdict;
    sq_posting posting = {&queue,
                          1,
                          {&body, 1, .ttl = SQ_NEVER, .priority = 1, .persistent = true},
                          .verdicts = &verdict};
    sq_messages keyed = posting.messages;
    sq_deliveries list;
    uint64_t id;
    keyed.key = &(sq_digest){{7}};
    keyed.delay = u->habits & HABIT_LATE ? 0 : LIFETIME;
    ok(u, sq_enqueue(u->store, &queue, 1, &keyed, &verdict, &id, &u->call));
    if (!ok(u,
            sq_fetch(queue, &(sq_fetch_limits){3, UINT64_MAX, .lease = LIFETIME}, &list, &u->call)))
        return;
    if (list.count > 0)
        ok(u, sq_requeue_later(queue, &list.items[0].receipt, 1, LIFETIME, &u->call));
    if (list.count > 1)
        ok(u, sq_transact(u->store, &posting, 1, &(sq_ack){queue, list.items[1].receipt}, 1,
                          &u->call));
    if (list.count > 2)
        ok(u, sq_find_receipt(queue, list.items[2].receipt.id, &(sq_receipt){0}, &u->call));
    if (list.count > 2)
        ok(u, sq_extend_lease(queue, list.items[2].receipt, LIFETIME / 2, &u->call));
    sq_deliveries_free(&list);
}

static void peek(user *u, sq_queue *queue, sq_selector which)
{
    sq_delivery seen;
    if (ok(u, sq_peek(queue, which, &seen, &u->call)) && seen.payload) {
        read_to_end(seen.payload, seen.body_size);
        release_delivery(&seen);
    }
}

/* Each key must come after the last, or a listing might never end. */
static void list_keys(user *u, sq_queue *queue, sq_bytes prefix)
{
    sq_key_text key = {.size = prefix.size};
    bool found;
    memcpy(key.bytes, prefix.data, prefix.size);
    for (unsigned i = 0; i < MAX_BROWSED; i++) {
        const sq_key_text from = key;
        if (!ok(u, sq_table_seek(queue, &key, prefix.size, &found, &u->call)) || !found)
            return;
        int order = memcmp(key.bytes, from.bytes, sq_min(key.size, from.size));
        SQ_ASSERT(key.size <= SQ_MAX_TABLE_KEY &&
                  (order > 0 || (order == 0 && key.size >= from.size)));
        key.bytes[key.size++] = 0;
    }
}

/* On a table, or on any queue that damage has given a part of one. */
static void use_rows(user *u, sq_queue *queue)
{
    row rows[ROW_KEYS];
    uint8_t verdicts[3];
    for (unsigned i = 0; i < ROW_KEYS; i++)
        row_make(&rows[i], i + u->habits);
    list_keys(u, queue, (sq_bytes){"", 0});
    peek(u, queue, (sq_selector){.key = &rows[0].digest});
    if (!queue->policy.is_table)
        return;
    ok(u, sq_cancel(queue, (sq_selector){.key = &rows[0].digest}, &(bool){false}, &u->call));
    rows[1].message.key_use = SQ_KEY_IF_ABSENT;
    for (unsigned i = 0; i < ROW_KEYS; i++)
        ok(u,
           sq_enqueue(u->store, &queue, 1, &rows[i].message, verdicts, &(uint64_t){0}, &u->call));
    sq_posting steps[] = {
        {&queue, 1, rows[2].message, .verdicts = verdicts},
        {&queue, 1, .verdicts = verdicts + 1, .step = SQ_CANCEL_IF_THERE,
         .cancelled.key = &rows[2].digest},
        {&queue, 1, .verdicts = verdicts + 2, .step = SQ_CANCEL_IF_THERE,
         .cancelled.key = &rows[3].digest},
    };
    ok(u, sq_transact(u->store, steps, 3, NULL, 0, &u->call));
    list_keys(u, queue, rows[4].text);
}

/* The first key's window may be open already. */
static void use_windows(user *u, sq_queue *queue)
{
    sq_messages named = {&(sq_bytes){"body", 4}, 1, .ttl = SQ_NEVER, .window = LIFETIME,
                         .key_use = SQ_KEY_NAMES};
    named.priority = sq_is_wide(queue->state.generation) ? -2 : 0;
    for (uint8_t key = 1; key < 9; key += 7) {
        named.key = &(sq_digest){{key}};
        named.persistent = key == 1;
        ok(u, sq_enqueue(u->store, &queue, 1, &named, &(uint8_t){0}, &(uint64_t){0}, &u->call));
    }
}

static void use_queue(user *u, sq_queue *queue)
{
    sq_queue_stats stats;
    uint64_t count;
    bool removed;
    if (u->habits & HABIT_PURGE_FIRST)
        ok(u, sq_queue_purge(queue, &count, &u->call));
    ok(u, sq_queue_get_stats(queue, &stats, &u->call));
    use_rows(u, queue);
    peek(u, queue, (sq_selector){.id = browse(u, queue, true)});
    ok(u, sq_cancel(queue, (sq_selector){.id = browse(u, queue, false)}, &removed, &u->call));
    if (queue->policy.is_table)
        return;
    use_windows(u, queue);
    consume(u, queue, 3, SQ_REQUEUE);
    consume(u, queue, 4, SQ_REJECT);
    move_letters(u);
    use_rules(u, queue);
    consume(u, queue, 1, SQ_ACK);
    publish(u, &queue, 1, 1);
    publish(u, &queue, 1, queue == u->queues[0] ? MAX_FETCHED : 1);
    consume(u, queue, MAX_FETCHED, SQ_ACK);
    if (u->habits & HABIT_PURGE_FIRST)
        ok(u, sq_queue_purge_delayed(queue, &count, &u->call));
}

static void step_until_idle(user *u)
{
    unsigned failures_before = u->failures;
    bool worked = true;
    for (unsigned steps = 0; worked && u->failures < failures_before + 3; steps++) {
        SQ_ASSERT(steps < MAX_STEPS);
        if (!ok(u, sq_store_step(u->store, true, &worked, &u->call)))
            worked = true;
    }
}

static void use_everything(user *u)
{
    sq_store_stats stats;
    uint64_t count;
    if (u->habits & HABIT_COMPACT_FIRST)
        step_until_idle(u);
    for (size_t i = 0; i < u->queue_count; i++)
        use_queue(u, u->queues[i]);
    if (u->queue_count < MAX_QUEUES && ok(u, sq_queue_create(u->store, true, (sq_bytes){"new", 3},
                                                             &u->queues[u->queue_count], &u->call)))
        u->queue_count++;
    publish(u, u->queues, u->queue_count, 1);
    u->clock += LIFETIME;
    ok(u, sq_store_sweep(u->store, UINT64_MAX, &count, &u->call));
    move_letters(u);
    for (size_t i = 0; i < u->queue_count; i++)
        ok(u, (u->habits & HABIT_DELETE ? sq_queue_delete : sq_queue_purge)(u->queues[i], &count,
                                                                            &u->call));
    step_until_idle(u);
    ok(u, sq_store_get_stats(u->store, &stats, &u->call));
}

static void drain(user *u)
{
    for (size_t i = 0; i < u->queue_count; i++)
        consume(u, u->queues[i], MAX_FETCHED, SQ_ACK);
}

static bool with_store(user *u, sim_disk *disk, void (*use)(user *))
{
    sq_config config = small_config(&u->clock, !(u->habits & HABIT_UNMAPPED));
    if (!ok(u, sq_store_open(&disk->table, &config, &u->store, &u->call)))
        return false;
    list_queues(u);
    list_declarations(u);
    use(u);
    ok(u, sq_store_close(u->store, &u->call));
    for (size_t i = 0; i < u->queue_count; i++)
        sq_queue_release(u->queues[i]);
    sq_store_free(u->store);
    return true;
}

void exercise(sim_disk *disk, uint8_t habits, bool sound)
{
    user u = {
        .habits = habits,
        .sound = sound,
        .clock = START_TIME + (habits & HABIT_LATE ? LIFETIME : 0),
    };
    if (habits & HABIT_FULL_DISK)
        disk->plan.capacity = sim_disk_used(disk);
    if (with_store(&u, disk, use_everything))
        with_store(&u, disk, drain);
    SQ_ASSERT(disk->leaks == 0);
}
