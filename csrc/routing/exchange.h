/* An exchange: the bindings from it, and the index by which its type finds those that match.
 *
 * It owns its bindings. Each is in `bindings`, on the `outbound` list and in the index, or in none
 * of them. With no bindings it holds no memory but its own. */
#ifndef SQ_ROUTING_EXCHANGE_H
#define SQ_ROUTING_EXCHANGE_H

#include "routing/direct.h"
#include "routing/headers.h"
#include "routing/topic.h"

typedef struct sq_exchange {
    sq_destination destination;
    sq_exchange_type type;
    sq_hash_table bindings; /* by identity */
    sq_list outbound;       /* the same, oldest first */
    union {
        sq_direct_index direct;
        sq_list fanout;
        sq_topic_trie topic;
        sq_headers_index headers;
    };
    bool has_alternate;
    uint8_t alternate_size;
    char alternate[SQ_MAX_NAME];
} sq_exchange;

/* Sets up all but `destination`. The exchange must not move afterwards. */
void sq_exchange_init(sq_exchange *exchange, sq_exchange_type type, const sq_bytes *alternate,
                      const sq_hash_seed *seed);

void sq_exchange_set_alternate(sq_exchange *exchange, const sq_bytes *alternate);

/* `identity` is as in a binding. NULL if there is none. */
sq_binding *sq_exchange_find_binding(const sq_exchange *exchange, const sq_destination *destination,
                                     sq_bytes identity);

/* For a binding that it does not have yet. sq_binding_remove undoes it. Errors, which change
 * nothing: SQ_INVALID if it does not take the arguments; SQ_NO_MEMORY. */
sq_status sq_exchange_bind(sq_exchange *exchange, sq_destination *destination, sq_bytes identity,
                           uint64_t number, sq_call *call);

/* Follows each binding that matches. Errors: SQ_CORRUPT if it meets malformed headers. */
sq_status sq_exchange_match(sq_exchange *exchange, sq_traversal *traversal, sq_call *call);

#endif
