/* What the `spillq` command needs of the core: reading a store that is not in use, and putting what
 * was read into another. The rules at the head of spillq.h hold here too.
 */
#ifndef SPILLQ_INSPECT_H
#define SPILLQ_INSPECT_H

#include "spillq.h"

/* ---- Inspecting a store that is not in use ---- */

typedef struct sq_store_facts {
    uint64_t version, next_id; /* no id from `next_id` on has been given out */
    uint64_t segment_size;     /* that it had grown to, or 0 if nothing shows it */
    int64_t skew; /* by which every instant that is reported is ahead of the wall clock */
    bool closed;  /* if not, what is reported is what recovery gives */
    bool has_ring;
} sq_store_facts;

typedef struct sq_queue_facts {
    uint64_t id;
    sq_bytes definition;           /* empty if it is lost */
    uint64_t messages, body_bytes; /* the ready ones */
    uint64_t delayed, dying;
    int64_t oldest;  /* when the oldest ready message was enqueued, or -1 */
    int64_t revived; /* at least so many rebuilt messages had been removed; -1 if not known */
    bool unchecked;  /* the definition came from a page that no checksum vouches for */
    bool outdated;   /* it came from the log, and a lost part of that may have replaced it */
    bool is_wide, has_rows; /* as its entries show. Only a verify or a salvage gives these. */
} sq_queue_facts;

typedef struct sq_declaration_facts {
    uint64_t number;
    sq_bytes text;
    bool doubtful;  /* a lost part of the log may have removed it */
    bool unchecked; /* it came from a page that no checksum vouches for */
} sq_declaration_facts;

/* A deduplication window that outlasts a reopen. It may have ended. */
typedef struct sq_window_facts {
    uint64_t queue;
    sq_digest key;
    int64_t until;
} sq_window_facts;

typedef struct sq_segment_facts {
    const char *file;
    uint64_t size, capacity, live_payloads, live_bytes;
} sq_segment_facts;

typedef struct sq_frame_facts {
    const char *file;
    uint64_t offset, position, size, synced, payloads;
    uint32_t epoch;
} sq_frame_facts;

#define SQ_RECORD_FIELDS 12

/* `fields` are the record's other numbers in the order of the format's page, without the count of
 * targets. A target is a queue, a lane, three flags and a deadline; a run is as it is stored. */
typedef struct sq_record_facts {
    unsigned type;
    uint64_t object;
    int64_t fields[SQ_RECORD_FIELDS];
    sq_bytes text;       /* a definition, a declaration, a digest or a row's key */
    const int64_t *list; /* targets of six numbers each, or runs of three */
    size_t list_size;
} sq_record_facts;

/* A message's place on one queue. */
typedef struct sq_placement {
    uint64_t queue;
    int64_t deadline;
    int64_t due; /* when its delay ends, or 0 if it has none */
    uint32_t deliveries;
    sq_removal reason; /* why it is dying, or SQ_REMOVED_BY_ACK if it is not */
    /* Dying messages go in the order of this, and then of id. Only a salvage gives it. */
    uint64_t death_order;
    sq_digest key;
    bool keyed;      /* that key finds it */
    bool key_unsure; /* damage hides whether a key finds it, whatever `keyed` says */
    bool replaces;   /* for a restore: it removes the undelivered message that had the key */
    bool order_lost;
    int32_t lane;
    bool rebuilt;      /* it came from the log, for want of its part of the index */
    bool doubtful;     /* a lost part of the log may have removed it */
    bool undercounted; /* one may have delivered, delayed or dead-lettered it */
} sq_placement;

/* How well a message's times, priority and `body_size` are known. Its bytes are always checked. */
typedef enum sq_details {
    SQ_DETAILS_EXACT,
    SQ_DETAILS_UNCHECKED, /* from a page that no checksum vouches for */
    SQ_DETAILS_LOST,
} sq_details;

/* With no placements, it is a payload whose id and queues are lost too. */
typedef struct sq_message_facts {
    uint64_t id;
    sq_bytes payload; /* the body and then the envelope */
    sq_bytes history; /* of a dead letter, or empty */
    /* A dead letter has a new id but the old payload, which other messages may still have. */
    uint64_t twin; /* the last message before this one with the same payload, or 0 */
    bool has_later_twin;
    uint32_t body_size;
    int32_t priority;
    int64_t enqueued_at;
    const sq_placement *placements;
    size_t placement_count;
    sq_details details;
    bool from_ring; /* its segment is damaged, but the ring still had a copy */
    bool history_lost;
} sq_message_facts;

typedef enum sq_harm {
    SQ_HARM_NONE,         /* nothing needs the bytes */
    SQ_HARM_STRUCTURE,    /* an open store needs them, but salvage can do without */
    SQ_HARM_MESSAGES,     /* `count` messages of `queue` are lost: all that it had among the ids */
    SQ_HARM_HISTORY,      /* the changes in these bytes are lost, with any enqueues of the ids */
    SQ_HARM_DECLARATIONS, /* some are or may be lost, or queues that had no messages */
    SQ_HARM_WINDOWS,      /* some deduplication windows are or may be lost */
} sq_harm;

typedef struct sq_finding {
    sq_harm harm;
    const char *file, *what;
    uint64_t offset, size;
    uint64_t queue, count;      /* or 0 */
    uint64_t first_id, last_id; /* 0 for none; a `last_id` of 0 alone, for no upper bound */
    sq_bytes key;               /* of the one row that is lost; NULL if that is not known */
} sq_finding;

/* Each callback is optional, and returns false to end the work with SQ_CLOSED. What it is given
 * is valid until it returns. Queues come first, then declarations, windows and messages. */
typedef struct sq_inspector {
    const char *path;
    const char *scratch; /* a directory for nameless temporary files */
    void *context;
    bool (*progress)(void *context, const char *stage, uint64_t done, uint64_t total);
    bool (*store)(void *context, const sq_store_facts *facts);
    bool (*queue)(void *context, const sq_queue_facts *facts);
    bool (*declaration)(void *context, const sq_declaration_facts *facts);
    bool (*window)(void *context, const sq_window_facts *facts);
    bool (*segment)(void *context, const sq_segment_facts *facts);
    bool (*frame)(void *context, const sq_frame_facts *facts);
    bool (*record)(void *context, const sq_record_facts *facts);
    bool (*message)(void *context, const sq_message_facts *facts);
    bool (*finding)(void *context, const sq_finding *finding);
} sq_inspector;

/* None of these changes the directory, or needs the right to. Each keeps an owner out while it
 * runs, and is SQ_LOCKED if there is one, or SQ_NOT_FOUND if the path holds no store. */

/* The store, its queues, its declarations and its segments, as an open would find them. Damage that
 * would fail an open is SQ_CORRUPT. With a `window` or a `message` callback it goes on to those of
 * the queue with the id `only`, or of each queue in turn if that is 0. */
sq_status sq_inspect_contents(const sq_inspector *inspector, uint64_t only, sq_call *call);

/* Each frame of the log, followed by its records, and a finding for each break in it. */
sq_status sq_inspect_frames(const sq_inspector *inspector, sq_call *call);

/* Checks everything. Reports the findings, and the store, its queues, declarations and windows. */
sq_status sq_inspect_verify(const sq_inspector *inspector, sq_call *call);

/* The same, with every message that can be had, in order of id. One on several queues comes once.
 */
sq_status sq_inspect_salvage(const sq_inspector *inspector, sq_call *call);

/* ---- Following a store that is in use ---- */

typedef enum sq_logged_kind {
    SQ_LOGGED_ARRIVAL,
    SQ_LOGGED_FETCH,
    SQ_LOGGED_SETTLEMENT, /* an ack or a reject */
    SQ_LOGGED_DROP,       /* any other end */
    SQ_LOGGED_ROW         /* what has just arrived is the row of a table */
} sq_logged_kind;

/* What the log says of `count` messages with consecutive ids. */
typedef struct sq_logged {
    sq_logged_kind kind;
    uint64_t queue, id, count;
    /* Of an arrival, which is of one message: */
    uint32_t size; /* of its body */
    int32_t priority;
    int64_t time, deadline;
} sq_logged;

typedef bool (*sq_logged_visitor)(void *context, const sq_logged *event);

/* Start with all zeros. */
typedef struct sq_log_place {
    uint64_t position;
    uint64_t lost_bytes; /* of the log, which were reclaimed before they were read */
    uint32_t salt;
    bool has_begun, is_behind;
} sq_log_place;

/* The first call finds the end of the log. Each later one visits some of what has been logged
 * since. It only reads files and takes no lock, so it costs the store's owner nothing. */
sq_status sq_follow_log(const char *path, sq_log_place *place, sq_logged_visitor visit,
                        void *context, sq_call *call);

/* ---- Putting messages back ---- */

/* Makes sure that later enqueues take no id below `next_id`. */
sq_status sq_restore_ids(sq_store *store, uint64_t next_id, sq_call *call);

/* Has the key's window on the queue last at least until then. */
sq_status sq_restore_window(sq_store *store, sq_queue *queue, const sq_digest *key, int64_t until,
                            sq_call *call);

/* Where a message has been put. Its dying placements have outbox entries in turn, from
 * `first_outbox_entry`. */
typedef struct sq_restored {
    uint64_t id, first_outbox_entry;
} sq_restored;

/* Stores the payload once and places it as described, on `queues[i]` for placement i. An id of 0
 * takes the next; any other must be below the next, and never have been used in this store. A
 * queue that has been given limits drops nothing for it, but is SQ_REFUSED. Dying messages are left
 * for the next open, behind all others. A keyed placement takes the key over. On a table it must be
 * keyed, and replaces the key's row.
 *
 * Only a dying message can hand its payload on. So if `lender`, which may be NULL, has the `twin`
 * dying in lane 0 with the same bytes, this message takes them from it, and it is removed. */
sq_status sq_restore_message(sq_store *store, sq_queue *const *queues, sq_queue *lender,
                             const sq_message_facts *message, sq_restored *restored, sq_call *call);

/* Sends the dying message that was restored with this outbox entry behind the others of the queue
 * with this id. */
sq_status sq_restore_death(sq_store *store, uint64_t queue, uint64_t outbox_entry, sq_call *call);

#endif
