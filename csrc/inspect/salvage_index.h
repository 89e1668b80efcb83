/* The salvage index holds what a survey has learnt: the queues in memory, and all else in a tree
 * on a temporary disk, so that memory does not grow with the backlog. It owns both.
 *
 * Unlike the store's index, it orders messages by id and then by queue. So one pass meets them in
 * the order of the log, and meets all the places of a fanout together. */
#ifndef SQ_INSPECT_SALVAGE_INDEX_H
#define SQ_INSPECT_SALVAGE_INDEX_H

#include "log/frame.h"
#include "spillq_inspect.h"
#include "state/keys.h"

/* Lost messages of one queue, with no saved one between them, that have not been reported yet. */
typedef struct sq_loss {
    uint64_t count, first_id, last_id;
    uint64_t segment, from, to; /* log positions */
    const char *why;
} sq_loss;

typedef struct sq_known_queue {
    uint64_t id, generation;
    uint64_t purged_at;     /* messages placed before this log position are gone */
    sq_queue_value stated;  /* by the index */
    sq_queue_value found;   /* among the entries */
    uint64_t unproven;      /* those that were rebuilt, and may not belong there */
    uint64_t not_in_outbox; /* dying entries that no outbox entry names */
    uint64_t defined_at;    /* the log position of the definition, or 0 if the index has it */
    int64_t revived;
    sq_buffer definition;
    size_t definition_size; /* it is whole if it has this many bytes */
    sq_loss loss;
    bool indexed;        /* `stated` is known, and `generation` is certain */
    bool has_entries;    /* in the index */
    bool has_lanes;      /* the index names some other than 0 */
    bool has_wide_lanes; /* some message has one outside 0 to 255 */
    bool has_rows;       /* the index or the log shows it to be a table */
    bool gone, unchecked;
} sq_known_queue;

static inline uint64_t sq_total_of(const sq_queue_value *counts)
{
    return counts->messages + counts->dying + counts->delayed;
}

static inline void sq_count_in(sq_queue_value *counts, uint8_t mark, uint32_t body_size)
{
    counts->messages += mark == SQ_MARK_READY;
    counts->body_bytes += mark == SQ_MARK_READY ? body_size : 0;
    counts->dying += mark == SQ_MARK_DYING;
    counts->delayed += mark == SQ_MARK_DELAYED;
}

static inline bool sq_is_defined(const sq_known_queue *queue)
{
    return queue->definition_size > 0 && queue->definition.size == queue->definition_size;
}

typedef struct sq_salvage_index {
    sq_disk *disk;
    sq_tree tree;
    sq_cursor message_cursor, other_cursor;
    sq_known_queue *queues; /* in order of id */
    size_t queue_count, queue_capacity;
    uint64_t message_count; /* for showing progress */
    sq_call *call;
} sq_salvage_index;

/* A message's item is its entry, with these among its flags. One that is SQ_FLAG_KEYED has its
 * slot among its extras. */
enum {
    SQ_NOTE_LETTER = 0x02, /* it has a history, in SQ_TABLE_HISTORIES */
    SQ_NOTE_ADRIFT = 0x08, /* its queue's record is lost, so its generation may have been dropped */
    SQ_NOTE_UNCHECKED = 0x10, /* see sq_details */
    SQ_NOTE_BARE = 0x20,      /* only its payload is known */
    SQ_NOTE_REBUILT = 0x40,
    SQ_NOTE_TRANSIENT = 0x80, /* kept so that a compaction record does not pass for a message */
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

/* What the key and the mark of its entry would say. It takes the place of `seq`. */
typedef struct sq_standing {
    uint8_t lane, mark, reason;
    uint8_t is_wide; /* its lane needs more than a byte, and is among its extras */
} sq_standing;

static inline sq_standing *sq_standing_of(sq_item *message)
{
    return (sq_standing *)(void *)&message->seq;
}

/* The tables of notes. Each is keyed by a number. */
typedef enum sq_table {
    SQ_TABLE_GENERATIONS = 1, /* the id of the queue on it, or 0 if it was dropped */
    SQ_TABLE_SHARED,          /* by address */
    SQ_TABLE_OWNERS,    /* the one queue of a message, by its id, if that queue's record is lost */
    SQ_TABLE_LIVE,      /* damaged payloads that a message names, by position */
    SQ_TABLE_HISTORIES, /* the address of a dead letter's, by its id */
    SQ_TABLE_TWINS,     /* payloads that a dead letter names, by address */
    SQ_TABLE_LANES,     /* by sq_lane_number */
    SQ_TABLE_DECLARATIONS, /* by number */
    SQ_TABLE_KEY_SIZES,    /* of a row's key, by its id */
} sq_table;

/* Families of tables. An owner is added to each. */
#define SQ_TABLES_KEYS (UINT64_C(1) << 57)     /* of a rank among the keys of one slot, by slot */
#define SQ_TABLES_KEY_TEXT (UINT64_C(1) << 58) /* of a chunk's number, by the id of a row */
#define SQ_TABLES_WINDOWS (UINT64_C(1) << 59)  /* of a queue, by the start of a digest */
#define SQ_TABLES_OUTBOX (UINT64_C(1) << 60)   /* of a queue, by last id */
#define SQ_TABLES_CHUNKS (UINT64_C(1) << 61)   /* of a declaration, by their number */
#define SQ_TABLES_EXTRAS (UINT64_C(1) << 62)   /* of a message's id, by queue */

static inline uint64_t sq_lane_number(uint64_t queue, uint8_t lane)
{
    return queue % SQ_MAX_OBJECT << 8 | lane;
}

typedef struct sq_shared_note {
    sq_extent payload;
    uint64_t stated, counted; /* references: by its item, and among the entries */
    bool indexed, located;    /* without the latter, `payload` is not known */
    bool published;           /* the log still has the record that made it shared */
    bool compacted, is_history;
} sq_shared_note;

typedef struct sq_declaration_note {
    uint64_t size, declared_at; /* the latter is a log position */
    bool indexed, gone, unchecked;
} sq_declaration_note;

typedef struct sq_outbox_entry_note {
    uint64_t first_id, number; /* the latter grows in the order of deaths, from 1 */
    int32_t lane;
    bool logged; /* the number comes from the log */
} sq_outbox_entry_note;

/* What few messages need, and their items have no room for. */
typedef struct sq_extras {
    int64_t due;       /* while its mark is SQ_MARK_DELAYED */
    uint64_t slot;     /* of its key */
    uint64_t keyed_at; /* the log position of its KEY record, or 0 */
    int32_t lane;      /* if its standing says so */
} sq_extras;

typedef union sq_note {
    uint8_t chunk[SQ_CHUNK_SIZE];
    uint64_t queue, address, size;
    sq_seen_value window;
    sq_extras extras;
    sq_key_value key;
    sq_outbox_entry_note outbox_entry;
    sq_shared_note shared;
    sq_declaration_note declaration;
    struct {
        uint64_t stated, counted; /* ready messages */
    } lane;
    struct {
        uint64_t last, previous; /* ids: of all that name it, and of those read so far */
    } twins;
} sq_note;

/* Close it even after an error. */
sq_status sq_salvage_index_open(sq_salvage_index *salvage, const char *scratch, sq_call *call);
void sq_salvage_index_close(sq_salvage_index *salvage);

/* A pointer to a queue is valid until the next is added. */
sq_known_queue *sq_salvage_index_queue(const sq_salvage_index *salvage, uint64_t id);
sq_status sq_salvage_index_add_queue(sq_salvage_index *salvage, uint64_t id,
                                     sq_known_queue **queue);

/* Each gives an item that is valid until the next call. `change` is for the latest one. */
sq_status sq_salvage_index_get(sq_salvage_index *salvage, sq_key key, sq_item **message);
sq_status sq_salvage_index_next(sq_salvage_index *salvage, sq_query *query, sq_item **message);
void sq_salvage_index_change(sq_salvage_index *salvage);
void sq_salvage_index_remove(sq_salvage_index *salvage);

sq_status sq_salvage_index_put(sq_salvage_index *salvage, sq_key key, const sq_item *message);

/* The message's queue, or NULL if it is not on it any more. */
sq_known_queue *sq_salvage_index_home(const sq_salvage_index *salvage, sq_item *message);

/* A note that is not found reads as zeros. `next` finds the first from `*number` on. */
sq_status sq_note_get(sq_salvage_index *salvage, uint64_t table, uint64_t number, sq_note *note,
                      bool *found);
sq_status sq_note_next(sq_salvage_index *salvage, uint64_t table, uint64_t *number, sq_note *note,
                       bool *found);
sq_status sq_note_put(sq_salvage_index *salvage, uint64_t table, uint64_t number,
                      const sq_note *note);

/* Counts one more entry that names the shared payload or history, and gives its note. */
sq_status sq_count_reference(sq_salvage_index *salvage, uint64_t address, bool is_history,
                             sq_shared_note *note);

/* A `queue` of 0 means that the generation was dropped. */
sq_status sq_note_generation(sq_salvage_index *salvage, uint64_t generation, uint64_t queue);

/* For the message with this key. Each `put` keeps the rest. */
sq_status sq_get_extras(sq_salvage_index *salvage, sq_key key, sq_extras *extras);
sq_status sq_put_due(sq_salvage_index *salvage, sq_key key, int64_t due);
sq_status sq_put_slot(sq_salvage_index *salvage, sq_key key, uint64_t slot, uint64_t keyed_at);
sq_status sq_put_extras(sq_salvage_index *salvage, sq_key key, sq_extras extras);

/* For a message that is yet to be put with this key. */
sq_status sq_set_lane(sq_salvage_index *salvage, sq_key key, sq_item *message, int32_t lane);

static inline bool sq_has_extras(sq_item *message)
{
    const sq_standing *standing = sq_standing_of(message);
    return standing->mark == SQ_MARK_DELAYED || standing->is_wide ||
           (message->flags & SQ_FLAG_KEYED);
}

#endif
