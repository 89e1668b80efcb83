/* A dead letter's history, as MessagePack. docs/format.md has the layout. It owns no memory. */
#ifndef SQ_HISTORY_H
#define SQ_HISTORY_H

#include "base/bytes.h"
#include "spillq_routing.h"

typedef struct sq_history {
    sq_bytes exchange, key; /* with which the letter was last sent */
    sq_parser deaths;       /* newest first */
    uint64_t count, first;  /* of those, and the place of the one that came before all others */
} sq_history;

/* How often a message has died in one queue for one reason. */
typedef struct sq_past_death {
    sq_death facts;
    uint64_t count;
    double time;
    sq_bytes rest; /* as stored, after the count */
} sq_past_death;

typedef struct sq_new_death {
    sq_bytes queue;
    sq_removal reason;
    int64_t time; /* by the wall clock */
    int64_t ttl;  /* the message's own, or SQ_NEVER */
} sq_new_death;

sq_bytes sq_reason_name(sq_removal reason);

/* False if it is malformed. */
bool sq_history_parse(sq_bytes stored, sq_history *history);

/* Reads the next of the deaths of a history that has been parsed. */
sq_past_death sq_history_next(sq_parser *deaths);

/* Writes to an empty buffer what the history is once the letter has died again, and has been sent
 * on in that way. */
void sq_history_write(sq_buffer *buffer, const sq_history *before, const sq_new_death *death,
                      sq_bytes exchange, sq_bytes key);

static inline bool sq_same_bytes(sq_bytes a, sq_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

#endif
