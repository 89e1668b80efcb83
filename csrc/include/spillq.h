/* The spillq core: durable message queues over one append-only log.
 *
 * Every function may be called from any thread. spillq_call.h says what an error means.
 *
 * Times are microseconds. Instants count from the Unix epoch, on the store's clock.
 */
#ifndef SPILLQ_H
#define SPILLQ_H

#include "spillq_disk.h"
#include "spillq_paging.h"

#define SQ_FORMAT_VERSION 2
#define SQ_NEVER INT64_MAX
#define SQ_MAX_TIME (INT64_MAX / 4)

#define SQ_MAX_BODY 0x20000000     /* 512 MiB */
#define SQ_MAX_ENVELOPE 0x200000   /* 2 MiB */
#define SQ_MAX_DEFINITION 0x100000 /* 1 MiB */
#define SQ_MAX_TABLE_KEY 1024
#define SQ_MAX_BATCH 0x1000000        /* entries made by one enqueue: bodies times queues */
#define SQ_MAX_BATCH_BYTES 0x80000000 /* 2 GiB */
#define SQ_MIN_SEGMENT 0x1000
#define SQ_MAX_SEGMENT 0x40000000

/* Deliveries of a payload at least this large share one copy of it in memory. */
#define SQ_SHARE_FROM 4096

/* ---- The clock ---- */

/* A store's clock, which no step of the wall clock moves. A copy is as good as the original, for as
 * long as the manual clock lives, if there is one. */
typedef struct sq_clock {
    const int64_t *manual;
    int64_t offset;
} sq_clock;

int64_t sq_clock_now(const sq_clock *clock);

/* How far it is ahead of the wall clock. It does not read the manual clock. */
int64_t sq_clock_skew(const sq_clock *clock);

/* ---- Stores ---- */

typedef struct sq_store sq_store;

/* See spillq_replica.h. All zeros outside a cluster. */
typedef struct sq_term {
    uint32_t epoch;     /* above the store's. Its whole log must be confirmed. */
    uint64_t keep_from; /* as for sq_replica_keep */
} sq_term;

typedef struct sq_config {
    uint64_t segment_size;
    /* Segments and the ring start at this size, and grow to theirs. With 0 they start there. */
    uint64_t initial_size;
    uint64_t memory_budget;
    uint64_t ring_size;     /* a power of two, at least 4096 */
    uint64_t disk_limit;    /* refuse an enqueue that takes the store past this size; 0 is off */
    uint64_t min_free_disk; /* refuse one that leaves less than this free; 0 is off */
    uint64_t store_id;      /* random; salts the checksums of a new store */
    /* Read atomically in place of the real clock, which also turns the expiry timer off.
     * It must outlive the store. */
    const int64_t *manual_clock;
    bool sync_always;
    bool map_ring; /* if not, each call writes its frame with a system call */
    bool threads;  /* if not, the caller drives background work with sq_store_step */
    sq_term term;
} sq_config;

typedef struct sq_store_stats {
    uint64_t queues, ready, unacked;
    uint64_t unconfirmed; /* persistent messages */
    uint64_t segments;
    uint64_t live_bytes;  /* payloads that some queue still names, each counted once */
    uint64_t log_bytes;   /* segment files */
    uint64_t index_bytes; /* the index file */
    uint64_t disk_bytes;  /* every file */
    uint64_t cache_bytes; /* memory charged to the budget */
    uint64_t ring_bytes;  /* memory that is not */
    /* Since this open: */
    uint64_t commits, checkpoints, replayed_frames;
    uint64_t appended_bytes, repacked_bytes, pages_read, pages_written;
    uint64_t page_ins, page_outs; /* as in sq_queue_stats */
    uint64_t fsyncs, bytes_written, bytes_read, seeks;
    char background_error[400]; /* the latest one, or empty */
} sq_store_stats;

sq_config sq_config_default(void);

/* Creates or recovers the store on `disk`. Releases the disk on failure, or else at close. */
sq_status sq_store_open(sq_disk *disk, const sq_config *config, sq_store **store, sq_call *call);

/* Wakes waiters, lets running calls finish and confirms everything. The store is closed whatever
 * the status, and closing it again does nothing. */
sq_status sq_store_close(sq_store *store, sq_call *call);

/* Frees a closed store, once all of its queue handles are released and no call is running. */
void sq_store_free(sq_store *store);

/* SQ_OK if the store takes calls; otherwise the reason why not. */
sq_status sq_store_check(sq_store *store, sq_call *call);

/* Neither needs the lock. The first is true in a forked child. */
bool sq_store_is_inherited(const sq_store *store);
sq_clock sq_store_clock(const sq_store *store);

/* Returns when everything done so far is on disk. */
sq_status sq_store_sync(sq_store *store, sq_call *call);

/* Every persistent enqueue since this open with an id up to `*id` is on disk. This is the one
 * question that a closed or failed store still answers. */
sq_status sq_store_confirmed(sq_store *store, uint64_t *id, sq_call *call);

/* Starts a commit at once, and waits up to `timeout` for `id` to be confirmed. */
sq_status sq_store_wait_confirmed(sq_store *store, uint64_t id, int64_t timeout, bool *confirmed,
                                  sq_call *call);

/* Expires up to `limit` due messages. `*expired` counts them, even if an error follows. It also
 * ends delays and leases, and where no timer does, it runs the controller of RAM targets. */
sq_status sq_store_sweep(sq_store *store, uint64_t limit, uint64_t *expired, sq_call *call);

/* Does what non-blocking calls have left `unfinished`: trims, and moves of dead letters. */
sq_status sq_store_catch_up(sq_store *store, sq_call *call);

/* Writes a checkpoint now, so that recovery has nothing to replay. */
sq_status sq_store_checkpoint(sq_store *store, sq_call *call);

/* Does one bounded piece of background work, and sets `*worked` if there was any. With `idle` it
 * also does what is otherwise left for a quiet moment. */
sq_status sq_store_step(sq_store *store, bool idle, bool *worked, sq_call *call);

/* Start with all zeros. */
typedef struct sq_compaction {
    uint64_t next_id, position;
} sq_compaction;

/* One step in reclaiming what was waste at the first. Repeat it until `*done`, or an error. */
sq_status sq_store_compact(sq_store *store, sq_compaction *progress, bool *done, sq_call *call);

sq_status sq_store_get_stats(sq_store *store, sq_store_stats *stats, sq_call *call);

/* ---- Backups ---- */

/* A copy of the store as it was during sq_backup_begin, made while it stays in use. */
typedef struct sq_backup sq_backup;

/* `target` must be empty. It is released on failure, or else by sq_backup_end. One backup runs at
 * a time, and until it ends the store keeps the disk space that it has yet to copy. */
sq_status sq_backup_begin(sq_store *store, sq_disk *target, sq_backup **backup, sq_call *call);

/* Copies a few megabytes. Repeat it until `*done`, or an error. */
sq_status sq_backup_step(sq_backup *backup, bool *done, sq_call *call);

/* In bytes. */
void sq_backup_progress(const sq_backup *backup, uint64_t *copied, uint64_t *total);

/* Removes the copy unless it is done. Call it before sq_store_free. */
void sq_backup_end(sq_backup *backup, sq_call *call);

/* ---- Payloads ---- */

/* Immutable, counted bytes. They outlive the store that they came from. */
typedef struct sq_payload sq_payload;

sq_bytes sq_payload_bytes(const sq_payload *payload);
void sq_payload_release(sq_payload *payload);

/* A checked body that has been left in the log. It keeps its bytes there, even after the message is
 * gone, until it is released, which may be after a close. */
typedef struct sq_body_reader sq_body_reader;

/* Each piece is checked again. */
sq_status sq_read_body(sq_store *store, const sq_body_reader *body, uint64_t offset, void *data,
                       size_t size, sq_call *call);
void sq_body_reader_release(sq_body_reader *body);

/* ---- Queues ---- */

/* A counted handle. It stays valid after the queue is deleted, until sq_queue_release. */
typedef struct sq_queue sq_queue;

/* Why a message left its queue. These numbers are stored. */
typedef enum sq_removal {
    SQ_REMOVED_BY_ACK,
    SQ_REMOVED_BY_REJECT,
    SQ_REMOVED_BY_EXPIRY,
    SQ_REMOVED_BY_CANCEL,
    SQ_REMOVED_BY_OVERFLOW,
    SQ_REMOVED_BY_DELIVERY_LIMIT,
    SQ_REMOVED_BY_COALESCING,
    SQ_REMOVALS
} sq_removal;

/* What a queue does about a message that takes it past its limits. */
typedef enum sq_overflow {
    SQ_UNBOUNDED, /* it has none */
    SQ_DROP_HEAD,
    SQ_DROP_LOWEST,
    SQ_REFUSE,
    SQ_REFUSE_AND_DEAD_LETTER,
    SQ_BLOCK, /* as SQ_REFUSE, but a dead letter waits for room */
} sq_overflow;

typedef struct sq_policy {
    int64_t message_ttl; /* or SQ_NEVER */
    bool expire_at_head_only;
    /* Among messages of one priority. It rules out the above, `max_wait`, and paging but by v2. */
    bool newest_first;
    /* Its messages are the rows of a table: see sq_table_seek. A store's figures leave it out. */
    bool is_table;
    uint8_t max_priority; /* a wide queue has none */
    /* A message that is rejected, expires, overflows or has had its deliveries is not removed, but
     * becomes a dead letter. */
    bool dead_letters;
    bool keeps_letters; /* one waits if it has no route, or if any of its queues refuses it */
    sq_overflow overflow;
    uint64_t max_length, max_bytes; /* of ready messages, and of their bodies */
    uint32_t max_deliveries;        /* 0 for any number */
    int64_t max_wait; /* refuse a message that is expected to wait longer; 0 for no limit */
} sq_policy;

enum {
    SQ_WAIT_BOUNDS = 12
};

extern const int64_t sq_wait_bounds[SQ_WAIT_BOUNDS];

/* How long messages were ready before their first delivery. */
typedef struct sq_waits {
    uint64_t
        counts[SQ_WAIT_BOUNDS + 1]; /* up to each bound from the one before, and past the last */
    double seconds;
} sq_waits;

typedef struct sq_queue_stats {
    uint64_t ready, ready_bytes, unacked, delayed, damaged, dying;
    int64_t oldest_age;                   /* -1 if nothing is ready */
    double enqueue_rate, completion_rate; /* a second, with a half-life of 5 seconds */
    /* Since this open: */
    uint64_t enqueued, refused, duplicates, delivered;
    sq_waits waits;
    uint64_t removed[SQ_REMOVALS], purged;
    uint64_t dead_lettered, unroutable;    /* dead letters that found a queue, and that did not */
    uint64_t page_ins;                     /* bodies read from the log, by a strategy or a fetch */
    uint64_t page_outs;                    /* bodies released while they were still needed */
    uint64_t misses;                       /* deliveries for which one was read, early or not */
    uint64_t kept_in_ram;                  /* arrivals whose bodies stayed in RAM */
    uint64_t loaded_bytes, from_ram_bytes; /* read into the stages, and delivered from them */
    uint64_t resident_bytes, ram_target;
    bool staged;
    uint64_t stages[SQ_STAGES];
    char paging_error[200]; /* why the strategy was dismissed, or empty */
} sq_queue_stats;

enum {
    SQ_DURABLE = 1,
    /* Its priorities are any 32-bit numbers. That rules out `max_wait`, and paging but by v2. */
    SQ_WIDE = 2,
};

/* The core keeps `definition` with a durable queue, and never looks inside it. */
sq_status sq_queue_create(sq_store *store, unsigned flags, sq_bytes definition, sq_queue **queue,
                          sq_call *call);

sq_status sq_queue_redefine(sq_queue *queue, sq_bytes definition, sq_call *call);

/* The first queue created after `previous` (NULL to start), or NULL. The caller releases both
 * the queue and its definition. */
sq_status sq_queue_next(sq_store *store, const sq_queue *previous, sq_queue **queue,
                        sq_payload **definition, sq_call *call);

/* A policy is not stored: set it after each open. No sweep visits a queue before that. It trims the
 * queue to its limits. Messages keep the deadline and the priority that they were given. */
sq_status sq_queue_set_policy(sq_queue *queue, sq_policy policy, sq_call *call);

/* Unique among all the queues and declarations that a reopen can bring back. */
uint64_t sq_queue_id(const sq_queue *queue);

/* The caller's own pointer, which the core never follows. Neither needs the lock. */
void sq_queue_set_context(sq_queue *queue, void *context);
void *sq_queue_context(const sq_queue *queue);

/* Both count the ready messages that they remove. A purge takes time for those or for the ones that
 * stay, whichever are fewer, and a delete for neither. */
sq_status sq_queue_purge(sq_queue *queue, uint64_t *removed, sq_call *call);
sq_status sq_queue_delete(sq_queue *queue, uint64_t *removed, sq_call *call);

/* Removes the delayed messages, and no others. */
sq_status sq_queue_purge_delayed(sq_queue *queue, uint64_t *removed, sq_call *call);

/* Counts the ready, delayed and dying messages, and deletes the queue only if there are none. */
sq_status sq_queue_delete_if_empty(sq_queue *queue, uint64_t *waiting, sq_call *call);

sq_status sq_queue_sweep(sq_queue *queue, uint64_t limit, uint64_t *expired, sq_call *call);
sq_status sq_queue_length(sq_queue *queue, uint64_t *ready, uint64_t *reserved, sq_call *call);
sq_status sq_queue_get_stats(sq_queue *queue, sq_queue_stats *stats, sq_call *call);
void sq_queue_release(sq_queue *queue);

/* ---- Declarations: durable records of the caller's, which the core never looks inside ---- */

/* `text` has from 1 to SQ_MAX_DEFINITION bytes. */
sq_status sq_declare(sq_store *store, sq_bytes text, uint64_t *number, sq_call *call);

/* Removes them all in one step. */
sq_status sq_undeclare(sq_store *store, const uint64_t *numbers, size_t count, sq_call *call);

/* Advances `*number`, from 0, to the next one. `*text` is the caller's, or NULL at the end. */
sq_status sq_declaration_next(sq_store *store, uint64_t *number, sq_payload **text, sq_call *call);

/* ---- Paging ---- */

typedef struct sq_v1_settings {
    uint32_t segment_entries, embed_below;
    bool lazy;
} sq_v1_settings;

extern const sq_v1_settings sq_v1_defaults;

/* These run under the store's lock. The first takes an sq_v1_settings. */
extern const sq_strategy sq_strategy_v1, sq_strategy_v2, sq_strategy_trickle;

/* Pages everything out, and goes on with this strategy, which must outlive the store. Like a
 * policy it is not stored: a queue starts with v2. */
sq_status sq_queue_page_by(sq_queue *queue, const sq_strategy *strategy, const void *settings,
                           sq_call *call);

/* Takes the target, which may be SQ_UNLIMITED, away from the controller. Under v2 these two do
 * nothing. */
sq_status sq_queue_pin_ram_target(sq_queue *queue, uint64_t target, sq_call *call);
sq_status sq_queue_page_out(sq_queue *queue, sq_call *call);

/* ---- Demand: consumers that wait with room ----
 *
 * While one does, a message that would be dropped, refused or expired is reserved instead. It then
 * counts as unacked, and the next fetch takes it ahead of the ready ones. */

#define SQ_MAX_RESERVED 0x10000 /* for one queue */

typedef struct sq_demand sq_demand;

/* The room is for each of the queues. */
sq_status sq_demand_open(sq_store *store, sq_queue *const *queues, size_t queue_count,
                         uint64_t room, sq_demand **demand, sq_call *call);

/* Needs no lock. Less room releases nothing that is reserved already. */
void sq_demand_set_room(sq_demand *demand, uint64_t room);

/* Frees it, unless the status is SQ_WOULD_BLOCK, which is the only error. A queue that is left with
 * no demand has its reserved messages made ready again. Call it before sq_store_free. */
sq_status sq_demand_close(sq_demand *demand, sq_call *call);

/* ---- Messages ---- */

/* An envelope is a run of fields. The core reads these to route a dead letter or to list a row. */
typedef enum sq_envelope_tag {
    SQ_ENVELOPE_HEADERS = 1,
    SQ_ENVELOPE_PROPERTIES,
    SQ_ENVELOPE_ROUTE,
    SQ_ENVELOPE_TTL,
    SQ_ENVELOPE_KEY,       /* bytes */
    SQ_ENVELOPE_TEXT_KEY,  /* UTF-8 */
    SQ_ENVELOPE_COALESCES, /* empty: the key was given to replace an older message */
    /* In place of the headers: a 32-bit offset and size, of an AMQP table in the properties. */
    SQ_ENVELOPE_FIELD_TABLE,
} sq_envelope_tag;

/* Points `field` into the envelope, or at NULL. False if the envelope is cut short before that. */
bool sq_envelope_find(sq_bytes envelope, sq_envelope_tag tag, sq_bytes *field);

/* A copy of its headers as MessagePack, however they are stored, or NULL if it has none. The caller
 * frees the data. Errors: SQ_CORRUPT, SQ_NO_MEMORY. */
sq_status sq_envelope_copy_headers(sq_bytes envelope, sq_bytes *headers, sq_call *call);

/* Stands for a message's key. It must come from a strong hash. */
typedef struct sq_digest {
    uint8_t bytes[24];
} sq_digest;

/* What a message does about the latest waiting one with its key. It takes the key over in any case.
 */
typedef enum sq_key_use {
    SQ_KEY_REPLACES,  /* removes it, unless it has been delivered */
    SQ_KEY_NAMES,     /* leaves it */
    SQ_KEY_IF_ABSENT, /* is refused, unless it has expired */
} sq_key_use;

typedef struct sq_messages {
    const sq_bytes *bodies;
    size_t count;
    sq_bytes envelope; /* stored after each body */
    int64_t ttl;       /* or SQ_NEVER */
    int64_t delay;
    int64_t due_at;       /* if there is a delay, it lasts at least until this instant */
    const sq_digest *key; /* optional, and only for one message */
    /* If it is not 0, a queue drops the message while a window of its key is open, and otherwise
     * opens one of this length. */
    int64_t window;
    sq_key_use key_use;
    int32_t priority; /* from 0 to 255, unless one of the queues is wide */
    bool persistent;
    bool skip_deleted; /* if not, a deleted queue makes the call SQ_NOT_FOUND */
    bool will_retry;   /* so a lack of room is not counted as a refusal */
} sq_messages;

/* What one queue made of the messages. */
enum {
    SQ_ACCEPTED,
    SQ_COALESCED,  /* accepted, in place of another */
    SQ_SUPERSEDED, /* accepted, and removed by a later step of its transaction */
    SQ_DUPLICATE,
    SQ_SKIPPED,
    SQ_TOO_MANY,         /* for `max_length` */
    SQ_TOO_MANY_BYTES,   /* for `max_bytes` */
    SQ_TOO_SLOW,         /* for `max_wait` */
    SQ_TOO_MANY_LETTERS, /* of its own that wait: SQ_MAX_WAITING_LETTERS */
    SQ_KEY_TAKEN,
    SQ_MISSING, /* the message that a transaction was to cancel */
};

/* Names one delivery of one message. */
typedef struct sq_receipt {
    uint64_t id;
    uint32_t deliveries;
    int32_t lane;
} sq_receipt;

typedef struct sq_delivery {
    sq_receipt receipt;
    sq_payload *payload;  /* the body and then the envelope; the caller releases it */
    sq_payload *history;  /* of a dead letter, or NULL; likewise */
    sq_body_reader *body; /* if set, `payload` is only the envelope; likewise */
    int64_t enqueued_at, expires_at;
    int64_t due_at; /* when its latest delay or lease ends or ended; not above 0 for none */
    uint32_t body_size;
    int32_t priority;
    bool persistent, is_delayed;
} sq_delivery;

/* Filled by sq_fetch. It points into itself, so it must not be copied. */
typedef struct sq_deliveries {
    sq_delivery *items;
    size_t count, capacity;
    sq_delivery first;
    uint64_t room[136]; /* for the payload of `first`, if that is small */
} sq_deliveries;

typedef struct sq_fetch_limits {
    size_t count;
    uint64_t body_bytes;  /* the first message is taken whatever its size */
    int64_t timeout;      /* how long to wait for the first */
    int64_t lease;        /* after which they are requeued; 0 for none */
    uint64_t stream_from; /* a body this large gets a reader, and is not loaded; 0 for none */
    /* Optional, for this queue alone and for one call at a time. Calls with it share one place
     * among the fetches that wait. That place and its room end as soon as a message is taken. */
    sq_demand *demand;
} sq_fetch_limits;

typedef enum sq_settlement {
    SQ_ACK,
    SQ_REJECT,
    SQ_REQUEUE,
    SQ_TAKE_BACK, /* requeue a delivery that nobody has seen, and do not count it */
} sq_settlement;

/* Stores each body once, and places it on every queue that takes them all, in one atomic step. The
 * messages have consecutive ids from `*first_id`. A queue may be named only once, and gives one of
 * the `verdicts`. */
sq_status sq_enqueue(sq_store *store, sq_queue *const *queues, size_t queue_count,
                     const sq_messages *messages, uint8_t *verdicts, uint64_t *first_id,
                     sq_call *call);

/* Takes ready messages, which become unacked, and drops the expired ones that it meets. It stops
 * before a damaged message. If that comes first, the call reports it and sets it aside until the
 * next open. After SQ_OK, free the list with sq_deliveries_free. */
sq_status sq_fetch(sq_queue *queue, const sq_fetch_limits *limits, sq_deliveries *deliveries,
                   sq_call *call);

/* Frees the list, and releases each payload that the caller has not taken by setting it NULL. Only
 * one of SQ_SHARE_FROM bytes or more, or of a body with a reader, may outlive the list. */
void sq_deliveries_free(sq_deliveries *deliveries);

/* Settles all of the deliveries or none, but for a batch that a full disk can only take in parts.
 * Sorts `receipts`. */
sq_status sq_settle(sq_queue *queue, sq_settlement how, sq_receipt *receipts, size_t count,
                    sq_call *call);

/* The same, for a requeue after which they are ready only once `delay` is over. */
sq_status sq_requeue_later(sq_queue *queue, sq_receipt *receipts, size_t count, int64_t delay,
                           sq_call *call);

/* Has the delivery's lease end `lease` from now, or never if that is 0. */
sq_status sq_extend_lease(sq_queue *queue, sq_receipt receipt, int64_t lease, sq_call *call);

/* Where a browse has got to. Start with all zeros, but for the last. */
typedef struct sq_bookmark {
    uint64_t next_id, end_id;
    int32_t lane;
    bool of_delayed; /* messages, by priority and then by id, in place of the ready ones */
} sq_bookmark;

/* Reads the next ready message without taking it; `payload` is NULL at the end. Messages enqueued
 * after the first call are left out. The bookmark also moves past a damaged body. */
sq_status sq_browse(sq_queue *queue, sq_bookmark *bookmark, sq_delivery *delivery, sq_call *call);

/* Names the latest message with `key`, or if that is NULL, the one with `id`. Finding an id takes a
 * search for each priority in use. */
typedef struct sq_selector {
    uint64_t id;
    const sq_digest *key;
} sq_selector;

/* Reads one ready or delayed message without taking it. `payload` is NULL if there is none. */
sq_status sq_peek(sq_queue *queue, sq_selector which, sq_delivery *delivery, sq_call *call);

/* Removes one ready, delayed or damaged message. A row that has expired does not count. */
sq_status sq_cancel(sq_queue *queue, sq_selector which, bool *removed, sq_call *call);

/* That of the message's present delivery. SQ_STALE if it is not unacked. */
sq_status sq_find_receipt(sq_queue *queue, uint64_t id, sq_receipt *receipt, sq_call *call);

/* ---- Tables ----
 *
 * A table is a durable queue that is never fetched from. A row is a persistent message with a key,
 * whose text is its envelope's SQ_ENVELOPE_KEY. So it is put, read and deleted as any such message
 * is, and the core also keeps the keys in order. */

typedef struct sq_key_text {
    size_t size;
    uint8_t bytes[SQ_MAX_TABLE_KEY + 1]; /* a key with a zero byte added is the next after it */
} sq_key_text;

/* Advances `key` to the least that is not below it, among those that start with its first
 * `prefix_size` bytes. */
sq_status sq_table_seek(sq_queue *table, sq_key_text *key, size_t prefix_size, bool *found,
                        sq_call *call);

/* ---- Transactions ---- */

typedef enum sq_step {
    SQ_POST,   /* one message, as in sq_enqueue */
    SQ_CANCEL, /* on one queue, as in sq_cancel */
    SQ_CANCEL_IF_THERE,
} sq_step;

typedef struct sq_posting {
    sq_queue *const *queues;
    size_t queue_count;
    sq_messages messages;
    uint8_t *verdicts;
    uint64_t first_id; /* set by the core */
    sq_step step;
    sq_selector cancelled;
} sq_posting;

typedef struct sq_ack {
    sq_queue *queue;
    sq_receipt receipt;
} sq_ack;

/* Does all of it in one atomic step, or none. Each posting sees what those before it have done. If
 * any has a verdict past SQ_SKIPPED, that is SQ_REFUSED, and it is the first to. Sorts `acks`. */
sq_status sq_transact(sq_store *store, sq_posting *postings, size_t posting_count, sq_ack *acks,
                      size_t ack_count, sq_call *call);

/* ---- Dead letters ----
 *
 * Each waits in its queue's outbox, in order and across a crash, until it has been moved. A store
 * moves them itself once it has routes: see spillq_routing.h. Without that, the caller may route
 * them, with these two functions. */

/* While so many of a queue's letters wait for their targets, it refuses messages. */
#define SQ_MAX_WAITING_LETTERS 0x10000

typedef struct sq_dead_letter {
    uint64_t queue; /* its id, or 0 if there is no letter */
    sq_removal reason;
    /* The caller releases its payloads. There is no `payload` if the envelope is empty. */
    sq_delivery message;
    bool damaged; /* so that its envelope or its history is missing */
    bool moved;   /* by the caller, rather than by another thread */
} sq_dead_letter;

/* The oldest in the store. After SQ_CORRUPT from either function, the letter is passed over until
 * the next open. */
sq_status sq_dead_letter_next(sq_store *store, sq_dead_letter *letter, sq_call *call);

/* In one atomic step, takes the letter off its queue, and gives each of `queues` that will have it
 * a reference to its payload, with a new id and this history. SQ_REFUSED, with no change, if one of
 * them is full and blocks. It never waits for a commit, since a crash would only leave the move to
 * be made again. */
sq_status sq_dead_letter_move(sq_store *store, sq_dead_letter *letter, sq_queue *const *queues,
                              size_t queue_count, sq_bytes history, uint8_t *verdicts,
                              sq_call *call);

/* ---- Watches: waiting without a thread inside the core ---- */

typedef enum sq_event {
    SQ_HAS_READY,     /* the queue has a ready or a reserved message */
    SQ_HAS_TURN,      /* the same; but in a shared store it waits in line with blocked fetches */
    SQ_HAS_ROOM,      /* the queue's limits allow `count` more, of `bytes` in all, or never can */
    SQ_HAS_CONFIRMED, /* the store has confirmed the id `count` */
    SQ_HAS_SYNCED,    /* all that was done before the watch started is on disk */
    SQ_HAS_NOTICES,   /* there is something for sq_next_notice that no call will report */
} sq_event;

typedef struct sq_watch sq_watch;
struct sq_watch {
    /* Runs once, in any thread and under the store's lock, so it must be brief and make no call.
     * It also runs if the queue is deleted, or the store fails or closes. */
    void (*notify)(sq_watch *watch);
    void *context;
    sq_event event;
    sq_queue *queue;
    uint64_t count, bytes;
    sq_watch *next, **link; /* the core's; start with NULL */
};

/* It is notified at once if the event has come, which for SQ_HAS_SYNCED may be by a close. Until it
 * has been notified or been stopped it must stay as it is. Stopping one that is not running does
 * nothing. */
sq_status sq_watch_start(sq_store *store, sq_watch *watch, sq_call *call);
sq_status sq_watch_stop(sq_store *store, sq_watch *watch, sq_call *call);

#endif
