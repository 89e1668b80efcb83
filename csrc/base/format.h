/* Every fixed layout that reaches the disk. docs/format.md describes them in full.
 * Integers are little-endian, and no structure has hidden padding. */
#ifndef SQ_FORMAT_H
#define SQ_FORMAT_H

#include "spillq.h"

#define SQ_ROOT_FILE "spillq.root"
#define SQ_NEW_ROOT_FILE "spillq.root.new"
#define SQ_INDEX_FILE "spillq.index"
#define SQ_RING_FILE "spillq.ring"
#define SQ_SPARE_PREFIX "spillq.spare."
#define SQ_STAGED_PREFIX "spillq.staged."
#define SQ_LOCK_FILE "spillq.lock"
#define SQ_SHARED_DIRECTORY "spillq.shared" /* nothing in it outlasts the processes that use it */

/* Of all that processes which share a store tell or leave each other. */
#define SQ_PROTOCOL_VERSION 1

#define SQ_MAGIC UINT64_C(0x0a00716c6c697073) /* "spillq\0\n" */

/* Bounds on stored numbers, far from overflow. */
#define SQ_MAX_ID (UINT64_C(1) << 62)
#define SQ_MAX_POSITION (UINT64_C(1) << 62)
#define SQ_MAX_OBJECT (UINT64_C(1) << 47)
/* The generations of queues with signed priorities are numbered apart: see state/keys.h. */
#define SQ_FIRST_WIDE SQ_MAX_OBJECT
#define SQ_MAX_WIDE (SQ_FIRST_WIDE + INT32_MAX)
#define SQ_MAX_CAPACITY (UINT64_C(1) << 32)

/* ---- The log ---- */

/* A frame is this header, the payloads, the contents (a count, a table of the payloads, and
 * records), and a checksum of the contents. */
typedef struct sq_frame_header {
    uint32_t check; /* of the store's id, the frame's position and the fields below */
    uint32_t epoch;
    uint32_t unsynced; /* the log was synced up to this many bytes before the frame */
    uint32_t payloads_size;
    uint32_t contents_size;
} sq_frame_header;

#define SQ_UNSYNCED_UNKNOWN UINT32_MAX
#define SQ_MAX_CONTENTS (UINT32_C(1) << 30)

typedef struct sq_payload_row {
    uint32_t size, checksum;
} sq_payload_row;

typedef enum sq_record_type {
    SQ_RECORD_SEGMENT = 1,
    SQ_RECORD_CREATE_QUEUE,
    SQ_RECORD_DELETE_QUEUE,
    SQ_RECORD_DEFINE,
    SQ_RECORD_PUBLISH,
    SQ_RECORD_DELIVER,
    SQ_RECORD_REMOVE,
    SQ_RECORD_PURGE,
    SQ_RECORD_COMPACT_OWNED,
    SQ_RECORD_COMPACT_SHARED,
    SQ_RECORD_SPILL,
    SQ_RECORD_DEAD_LETTER,
    SQ_RECORD_MOVE,
    SQ_RECORD_HISTORY,
    SQ_RECORD_DECLARE,
    SQ_RECORD_DELAY,
    SQ_RECORD_KEY,
    SQ_RECORD_RENUMBER,
    SQ_RECORD_SEEN,
    SQ_RECORD_LIST,
    SQ_RECORD_SESSION, /* the rest of the frame counts in a takeover, and not in a reopen */
    SQ_RECORD_NOTE,
} sq_record_type;

#define SQ_LAST_RECORD SQ_RECORD_NOTE

/* The only record of a segment's first frame. */
typedef struct sq_segment_head {
    uint8_t type, zeros[3];
    uint32_t version;
    uint64_t magic, store_id, capacity;
} sq_segment_head;

enum {
    SQ_RING_HEADER_SIZE = 4096
};

typedef struct sq_stamp {
    uint64_t synced;
    uint32_t check, zero;
} sq_stamp;

typedef struct sq_ring_header {
    sq_stamp stamps[2]; /* written in turn, so that a kill spoils at most one */
    uint64_t written;   /* the segments hold the log before this, and the ring the rest */
} sq_ring_header;

/* ---- The index ---- */

enum {
    SQ_PAGE_SIZE = 4096,
    SQ_LEAF_ITEMS = 51,
    SQ_BRANCH_SLOTS = 63,
    SQ_MAX_LEVEL = 15,
    SQ_MAP_WORDS = 511,
    SQ_CHUNK_SIZE = 48,
};

#define SQ_NO_PAGE UINT32_MAX

/* The top byte of `major` is the kind of item, unless its top bit is SQ_WIDE_ENTRY. */
typedef struct sq_key {
    uint64_t major, minor;
} sq_key;

#define SQ_WIDE_ENTRY (UINT64_C(1) << 63)

/* Format 1 has one outbox, keyed by epoch and number. An old key and a new one could be equal, so
 * a migrated store's numbers start above any that an open can have reached. */
#define SQ_MIGRATED_OUTBOX (UINT64_C(1) << 60)

typedef enum sq_kind {
    SQ_KIND_QUEUE = 1,   /* minor: the queue's id */
    SQ_KIND_DEFINITION,  /* major: the queue's id; minor: the chunk's number */
    SQ_KIND_SEGMENT,     /* minor: its first position */
    SQ_KIND_DROPPED,     /* minor: a generation whose entries await reaping */
    SQ_KIND_LANE,        /* major: the queue's id; minor: a lane other than 0 */
    SQ_KIND_DECLARATION, /* major: its number; minor: the chunk's number */
    SQ_KIND_KEY,         /* minor: a key's slot, unless it has overflowed: see state/coalescing.h */
    SQ_KIND_OUTBOX,      /* major: a queue; minor: a number that grows across the store */
    SQ_KIND_SHARED,      /* minor: the payload's address */
    SQ_KIND_ENTRY,       /* major: generation and lane; minor: the message's id */
    SQ_KIND_SEEN,        /* major: a queue; minor: the start of a key's digest */
    SQ_KIND_KEY_TEXT,    /* major: the chunk's number; minor: the id of a table's row */
    SQ_KIND_EDGE,        /* major: a node of a table's trie; minor: the next bytes of a key */
} sq_kind;

/* An item has one mark. A slot has the marks of all the items under it. */
enum {
    SQ_MARK_READY = 1,
    SQ_MARK_UNACKED = 2,
    SQ_MARK_DAMAGED = 4,
    SQ_MARK_GHOST = 8,    /* a transient message from before this open */
    SQ_MARK_DYING = 0x10, /* it has left its queue, and waits to be dead-lettered */
    SQ_MARK_DELAYED = 0x20,
    SQ_MARK_TIMED = 0x40, /* a key that has been seen, until its due time */
    SQ_MARK_PLAIN = 0x80, /* not a message */
    SQ_MARK_ANY = 0xff,
};

enum {
    SQ_FLAG_SHARED = 1,         /* a SQ_KIND_SHARED item counts and locates the payload */
    SQ_FLAG_PERSISTENT = 2,     /* a persistent message on a transient queue */
    SQ_FLAG_KEYED = 4,          /* it has `key_slot` in place of `history` */
    SQ_FLAG_LISTED = 8,         /* it is keyed, and its key is in a trie too */
    SQ_FLAG_MEMORY_ONLY = 0x80, /* never stored: see state/memory-only.h */
};

/* A payload that became shared after its publication, by a SPILL or a MOVE, has this plus its
 * message's id as its address. */
#define SQ_ADDRESSES_BY_ID (UINT64_C(1) << 61)

typedef struct sq_entry_value {
    uint64_t address;
    uint32_t size, checksum; /* of the body and the envelope together */
    uint32_t body_size, deliveries;
    int64_t enqueued_at;
    int64_t due; /* when its latest delay or lease ends or ended, or 0 */
    union {
        uint64_t history; /* the address of a dead letter's, or 0 */
        uint64_t key_slot;
    };
} sq_entry_value;

typedef struct sq_shared_value {
    uint64_t location, references;
    uint32_t size, checksum;
} sq_shared_value;

typedef struct sq_segment_value {
    uint64_t size, capacity, live_payloads, live_bytes;
} sq_segment_value;

typedef struct sq_queue_value {
    uint64_t generation, messages, body_bytes, next_seq, dying, delayed;
} sq_queue_value;

typedef struct sq_lane_value {
    uint64_t messages, next_seq;
} sq_lane_value;

/* The latest message with a coalescing key on some queue. */
typedef struct sq_key_value {
    uint64_t queue, id;
    int64_t lane;
    sq_digest digest;
} sq_key_value;

typedef struct sq_seen_value {
    sq_digest digest;
    uint64_t epoch; /* the only one in which it holds, if its message was transient; or 0 */
    int64_t until;  /* where an entry has `due` */
} sq_seen_value;

/* One of the two is 0. */
typedef struct sq_edge_value {
    uint64_t row, node;
} sq_edge_value;

/* Names a run of messages that died together. Some or all may be gone by now. */
typedef struct sq_outbox_entry_value {
    uint64_t queue, first, count;
    int64_t lane;
} sq_outbox_entry_value;

typedef struct sq_item {
    sq_key key;
    int64_t deadline;
    uint8_t mark;          /* holds in the epoch that wrote the page */
    uint8_t reopened_mark; /* holds in any later one */
    uint8_t priority, flags;
    uint32_t seq; /* in a chunk, the size of the whole; in a dying entry, the reason */
    union {
        sq_entry_value entry;
        sq_shared_value shared;
        sq_segment_value segment;
        sq_queue_value queue;
        sq_lane_value lane;
        sq_key_value keyed;
        sq_seen_value seen;
        sq_edge_value edge;
        sq_outbox_entry_value outbox_entry;
        uint8_t chunk[SQ_CHUNK_SIZE];
    };
} sq_item;

/* A page is known by its checksum, so a stale or misplaced one cannot pass for it. */
typedef struct sq_page_link {
    uint32_t page, checksum;
} sq_page_link;

typedef struct sq_slot {
    sq_key key; /* the least key that may be under it; unused in a page's first slot */
    sq_page_link link;
    int64_t deadline, reopened_deadline; /* the earliest among ready messages */
    int64_t due, reopened_due;           /* the earliest end of a delay or a lease */
    uint8_t marks, reopened_marks;
    uint16_t count; /* of the child's own items or slots */
    uint32_t delta; /* 0 on disk: see index/nodes.h */
} sq_slot;

typedef struct sq_page {
    uint32_t epoch;
    uint16_t count;
    uint8_t level, zeros[9];
    union {
        sq_item items[SQ_LEAF_ITEMS];
        sq_slot slots[SQ_BRANCH_SLOTS];
    };
} sq_page;

/* One bit for each page that the tree uses. */
typedef struct sq_map_page {
    sq_page_link next;
    uint64_t words[SQ_MAP_WORDS];
} sq_map_page;

/* ---- The root ---- */

enum {
    SQ_ROOT_SPACING = 4096
};

/* The first four fields keep their place and meaning in every format version. */
typedef struct sq_root {
    uint64_t magic;
    uint32_t version;
    uint32_t check;  /* of the copy's whole 4096 bytes, with this field zero */
    uint64_t serial; /* grows with each copy written */
    uint64_t checkpoint, store_id;
    uint64_t position; /* the index holds the effect of every frame before this */
    uint64_t next_id, next_object;
    sq_slot tree;
    sq_page_link map;
    uint32_t map_words;
    uint32_t epoch; /* of the frames after `position` */
    uint8_t tree_level, closed, zeros[6];
    /* These are zeros in version 1. */
    uint64_t next_outbox_entry;
    int64_t
        skew; /* how far the store's clock, and so each stored instant, is ahead of the wall's */
    uint64_t wide_generations; /* how many have been given out */
    uint64_t disk_id; /* by which a cluster knows the directory. Any other open writes 0. */
} sq_root;

_Static_assert(sizeof(sq_frame_header) == 20, "frame header layout");
_Static_assert(sizeof(sq_segment_head) == 32, "segment head layout");
_Static_assert(sizeof(sq_ring_header) == 40, "ring header layout");
_Static_assert(sizeof(sq_item) == 80, "item layout");
_Static_assert(offsetof(sq_seen_value, until) == offsetof(sq_entry_value, due), "seen layout");
_Static_assert(sizeof(sq_slot) == 64, "slot layout");
_Static_assert(sizeof(sq_page) == SQ_PAGE_SIZE, "page layout");
_Static_assert(sizeof(sq_map_page) == SQ_PAGE_SIZE, "map page layout");
_Static_assert(sizeof(sq_root) == 184, "root layout");

#endif
