/* What a survey has learnt: the queues in memory, and all else in a tree on a temporary disk.
 *
 * Unlike the index, it orders messages by id and then by queue. So one pass meets them in the
 * order of the log, and meets all the places of a fanout together. */
#ifndef SQ_LEDGER_H
#define SQ_LEDGER_H

#include "log/frame.h"
#include "state/keys.h"

/* Lost messages of one queue, with no saved one between them, that have not been reported yet. */
typedef struct sq_loss {
    uint64_t count, first_id, last_id;
    uint64_t segment, from, to; /* log positions */
    const char *why;
} sq_loss;

typedef struct sq_known_queue {
    uint64_t id, shelf;
    uint64_t purged_at;    /* messages placed before this log position are gone */
    sq_queue_value stated; /* by the index */
    uint64_t messages, body_bytes;
    uint64_t unproven; /* those of `messages` that were rebuilt, and may not belong there */
    int64_t revived;
    sq_buffer definition;
    size_t definition_size; /* it is whole if it has this many bytes */
    sq_loss loss;
    bool indexed;     /* `stated` is known, and `shelf` is certain */
    bool has_entries; /* in the index */
    bool gone, unchecked;
} sq_known_queue;

static inline bool sq_is_defined(const sq_known_queue *queue)
{
    return queue->definition_size > 0 && queue->definition.size == queue->definition_size;
}

typedef struct sq_ledger {
    sq_disk *disk;
    sq_tree tree;
    sq_cursor message_cursor, other_cursor;
    sq_known_queue *queues; /* in order of id */
    size_t queue_count, queue_capacity;
    uint64_t message_count; /* for showing progress */
    sq_call *call;
} sq_ledger;

/* A message's item is its entry, with these among its flags. */
enum {
    SQ_NOTE_ADRIFT = 0x08,    /* its queue's record is lost, so its shelf may have been dropped */
    SQ_NOTE_UNCHECKED = 0x10, /* see sq_details */
    SQ_NOTE_BARE = 0x20,      /* only its payload is known */
    SQ_NOTE_REBUILT = 0x40,
    SQ_NOTE_TRANSIENT = 0x80, /* kept so that a repack record does not pass for a message */
};

#define SQ_MESSAGE_KEYS (UINT64_C(1) << 63)

static inline sq_key sq_message_key(uint64_t id, uint64_t queue)
{
    return (sq_key){SQ_MESSAGE_KEYS + id, queue};
}

static inline uint64_t sq_message_id(sq_key key)
{
    return key.major - SQ_MESSAGE_KEYS;
}

static inline sq_query sq_query_messages(void)
{
    return sq_query_between(sq_message_key(0, 0), SQ_END_KEY, SQ_MARK_ANY);
}

/* The log position at which the message was last known to be on its queue. */
static inline uint64_t *sq_placed_at(sq_item *message)
{
    return &message->entry.history;
}

/* The log position from which its deliveries have been counted, or 0 if the count began late. */
static inline int64_t *sq_counted_from(sq_item *message)
{
    return &message->entry.due;
}

/* The tables of notes. Each is keyed by a number. */
typedef enum sq_table {
    SQ_TABLE_SHELVES = 1, /* the id of the queue on it, or 0 if it was dropped */
    SQ_TABLE_SHARED,      /* by address */
    SQ_TABLE_OWNERS, /* the one queue of a message, by its id, if that queue's record is lost */
    SQ_TABLE_LIVE,   /* damaged payloads that a message names, by position */
} sq_table;

typedef struct sq_shared_note {
    sq_extent payload;        /* its size and checksum are known if it was repacked */
    uint64_t stated, counted; /* references: by its item, and among the index's entries */
    bool indexed, published, repacked;
} sq_shared_note;

typedef union sq_note {
    uint64_t queue;
    sq_shared_note shared;
} sq_note;

/* Close it even after an error. */
sq_status sq_ledger_open(sq_ledger *ledger, const char *scratch, sq_call *call);
void sq_ledger_close(sq_ledger *ledger);

/* A pointer to a queue is valid until the next is added. */
sq_known_queue *sq_ledger_queue(const sq_ledger *ledger, uint64_t id);
sq_status sq_ledger_add_queue(sq_ledger *ledger, uint64_t id, sq_known_queue **queue);

/* Each gives an item that is valid until the next call. `change` is for the latest one. */
sq_status sq_ledger_get(sq_ledger *ledger, sq_key key, sq_item **message);
sq_status sq_ledger_next(sq_ledger *ledger, sq_query *query, sq_item **message);
void sq_ledger_change(sq_ledger *ledger);
void sq_ledger_remove(sq_ledger *ledger);

sq_status sq_ledger_put(sq_ledger *ledger, sq_key key, const sq_item *message);

/* The message's queue, or NULL if it is not on it any more. */
sq_known_queue *sq_ledger_home(const sq_ledger *ledger, sq_item *message);

/* A note that is not found reads as zeros. `next` finds the first from `*number` on. */
sq_status sq_note_get(sq_ledger *ledger, sq_table table, uint64_t number, sq_note *note,
                      bool *found);
sq_status sq_note_next(sq_ledger *ledger, sq_table table, uint64_t *number, sq_note *note,
                       bool *found);
sq_status sq_note_put(sq_ledger *ledger, sq_table table, uint64_t number, const sq_note *note);

#endif
