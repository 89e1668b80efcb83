/* The index of a headers exchange: its bindings by the conditions that they ask for.
 *
 * A condition is a path of tokens into the headers. {"size": [3]} meets four of them:
 *
 *     "size"    "size" -> array of 1    "size" -> array of 1 -> index 0    ... -> index 0 -> 3
 *
 * Two values are equal if they meet the same conditions. So one pass over a message's headers finds
 * all that it meets, in whatever order the keys of a map come, and no value is compared twice.
 *
 * A clause is a set of conditions that must all be met. An `all` binding is one clause, and an
 * `any` binding has one for each argument. A clause is filed under the one of its whole paths that
 * had the fewest clauses, and a message looks only at those filed under what it meets. So a header
 * that many bindings share does not make it look at each of them.
 *
 * The index owns the conditions and clauses, and does not own the bindings. A condition lives while
 * a clause has it, and a clause that has one has its parent too. */
#ifndef SQ_ROUTING_HEADERS_H
#define SQ_ROUTING_HEADERS_H

#include "routing/traversal.h"

typedef struct sq_condition {
    sq_hash_entry last_token;
    size_t users;    /* the clauses that have it */
    sq_list clauses; /* that are filed under it */
    size_t filed;    /* how many those are */
    uint64_t stamp;  /* of the latest traversal that met it */
    struct sq_condition *next_met;
} sq_condition;

typedef struct sq_headers_index {
    sq_hash_table conditions;
    sq_condition root; /* the empty path, which every message meets */
} sq_headers_index;

/* It must not move afterwards. */
void sq_headers_init(sq_headers_index *index, const sq_hash_seed *seed);

/* Errors, which change nothing: those of sq_check_headers_arguments, and SQ_NO_MEMORY. */
sq_status sq_headers_add(sq_headers_index *index, sq_binding *binding, sq_call *call);
void sq_headers_remove(sq_headers_index *index, sq_binding *binding);

/* Errors: SQ_CORRUPT if the message's headers are malformed. */
sq_status sq_headers_match(sq_headers_index *index, sq_traversal *traversal, sq_call *call);

#endif
