/* What a client and the owner say to each other.
 *
 * A connection starts with an sq_hello and an sq_welcome on its socket. The rest goes through a
 * channel (share/channel.h): the client sends a request and reads its reply, one at a time. Each is
 * a head and some data. Both ends run on one machine, so values go as they lie in memory. The owner
 * trusts nothing that it reads. */
#ifndef SQ_PROTOCOL_H
#define SQ_PROTOCOL_H

#include "base/bytes.h"
#include "log/payload.h"
#include "spillq_shared.h"

#define SQ_MAX_REQUEST (UINT64_C(3) << 30)
#define SQ_MAX_SLOTS 1024 /* calls at once, of one client */
/* The slot of the connection on which the owner wakes a client whose watches have been notified.
 * It has no channel. */
#define SQ_WAKE_UP_SLOT SQ_MAX_SLOTS

/* Every release starts both of its first messages with this. */
typedef struct sq_greeting {
    uint64_t magic;
    uint32_t version;
    uint32_t layout; /* tells builds apart whose structures differ */
} sq_greeting;

sq_greeting sq_own_greeting(void);

typedef struct sq_hello {
    sq_greeting greeting;
    uint64_t client, slot;
    uint64_t session; /* the only one that it can join, or 0 for any */
} sq_hello;

typedef enum sq_admission {
    SQ_ADMITTED,
    SQ_OTHER_SESSION,
    SQ_TOO_MANY_CONNECTIONS,
} sq_admission;

typedef struct sq_welcome {
    sq_greeting greeting;
    uint64_t admission, session;
    uint64_t epoch; /* differs for each owner */
    int64_t skew;
} sq_welcome;

/* After each: its numbers and its data; and then those of its reply. */
typedef enum sq_verb {
    SQ_VERB_CHECK,
    SQ_VERB_SYNC,
    SQ_VERB_CONFIRMED,      /* ; id */
    SQ_VERB_WAIT_CONFIRMED, /* id, timeout; confirmed */
    SQ_VERB_SWEEP,          /* limit; expired */
    SQ_VERB_CATCH_UP,
    SQ_VERB_COMPACT,     /* the progress; done, the progress */
    SQ_VERB_STATS,       /* ; the figures */
    SQ_VERB_NEXT_NOTICE, /* ; the notice */
    SQ_VERB_PIN,         /* ; the plan of a backup */
    SQ_VERB_UNPIN,
    SQ_VERB_LEAVE, /* ; the confirmed id */
    SQ_VERB_HAND_OVER,

    SQ_VERB_ENQUEUE,      /* postings; the first id, verdicts */
    SQ_VERB_TRANSACT,     /* postings, acks; the first id, verdicts */
    SQ_VERB_FETCH,        /* count, bytes, timeout, lease, demand; deliveries */
    SQ_VERB_SETTLE,       /* how, delay, receipts */
    SQ_VERB_EXTEND_LEASE, /* lease, a receipt */
    SQ_VERB_FIND_RECEIPT, /* id; the receipt */
    SQ_VERB_BROWSE,       /* the four fields of a bookmark; three of them, deliveries */
    SQ_VERB_PEEK,         /* id, any digest; deliveries */
    SQ_VERB_CANCEL,       /* id, any digest; removed */
    SQ_VERB_SEEK,         /* the size of the prefix, a key; found, a key */
    SQ_VERB_PURGE,        /* delayed; removed */
    SQ_VERB_SWEEP_QUEUE,  /* limit; expired */
    SQ_VERB_LENGTH,       /* ; ready, reserved */
    SQ_VERB_QUEUE_STATS,  /* ; the figures */
    SQ_VERB_PAGE_OUT,
    SQ_VERB_RESTORE,        /* a restored message; its id */
    SQ_VERB_RESTORE_WINDOW, /* its end, a digest */

    SQ_VERB_DEMAND,     /* its name, room, the ids of queues */
    SQ_VERB_END_DEMAND, /* its name */
    SQ_VERB_WATCH,      /* its name, its serial, event, count, bytes */
    SQ_VERB_UNWATCH,    /* its name */
    SQ_VERB_NOTIFIED,   /* ; the name and the serial of each such watch */

    SQ_VERB_CHANGES,           /* version; version, whether whole, items */
    SQ_VERB_CREATE,            /* flags, a definition; id */
    SQ_VERB_REDEFINE,          /* a definition */
    SQ_VERB_DELETE,            /* if empty; removed or waiting */
    SQ_VERB_DECLARE,           /* whether a deletion, a text; number */
    SQ_VERB_DECLARE_TRANSIENT, /* a text, with the number in place of the queue */
    SQ_VERB_UNDECLARE,         /* numbers */
    SQ_VERB_ROUTES_CHANGED,
    SQ_VERB_SET_RULE, /* its kind, the rule; see share/rules.h */
    SQ_VERBS
} sq_verb;

enum {
    SQ_NON_BLOCKING = 1,
    SQ_SYNC_ALWAYS = 2,
    SQ_SENT_BEFORE = 4, /* so an earlier owner may have made the call */
};

typedef struct sq_request_head {
    uint32_t verb, flags;
    uint64_t queue;
    uint64_t numbers[5];
    uint64_t call; /* unique among the client's, and not 0 */
    uint64_t size; /* of the data */
} sq_request_head;

enum {
    SQ_UNFINISHED = 1,
    SQ_HAS_NEW_NOTICES = 2,
    SQ_MOVED_LETTERS = 4,
};

/* After an error the data ends with the fields of the sq_call that describe it. */
typedef struct sq_reply_head {
    uint32_t status, flags;
    uint64_t numbers[3];
    double retry_after;
    uint64_t size;
} sq_reply_head;

#define SQ_ERROR_SIZE (sizeof(sq_call) - offsetof(sq_call, os_error))

/* ---- Postings: one for an enqueue, and any number for a transaction ---- */

void sq_put_postings(sq_buffer *out, const sq_posting *postings, size_t count, const sq_ack *acks,
                     size_t ack_count);

/* They point into the parsed bytes, and into the buffers. Start with all zeros. */
typedef struct sq_parsed_postings {
    sq_posting *postings;
    sq_ack *acks;
    size_t count, ack_count;
    sq_bytes verdicts; /* of them all, in turn */
    /* Each of `queues` is NULL, and is to be the queue with that place in `ids`. Those of the acks
     * come last, and are the caller's to copy. */
    sq_queue **queues;
    uint64_t *ids;
    size_t queue_count;
    sq_buffer memory;
} sq_parsed_postings;

/* Errors: SQ_INVALID, SQ_NO_MEMORY. */
sq_status sq_get_postings(sq_parser *in, sq_parsed_postings *parsed, sq_call *call);

/* ---- A message that is restored ---- */

void sq_put_restored(sq_buffer *out, sq_queue *const *queues, const sq_message_facts *message);

/* Its placements name their queues by id, and lie in `memory`. The rest points into the parsed
 * bytes. Errors: SQ_INVALID, SQ_NO_MEMORY. */
sq_status sq_get_restored(sq_parser *in, sq_buffer *memory, sq_message_facts *message,
                          sq_call *call);

/* ---- Deliveries, whose bodies have been loaded ---- */

void sq_put_delivery(sq_buffer *out, const sq_delivery *delivery);

/* False if it is cut short, or memory runs out. */
bool sq_get_delivery(sq_parser *in, sq_arena *arena, sq_delivery *delivery);

static inline sq_status sq_fail_as_malformed(sq_call *call)
{
    return SQ_FAIL(call, SQ_INVALID, "a request from another process makes no sense");
}

#endif
