/* What the arguments of a binding ask of a headers exchange. It owns nothing.
 *
 * `x-match` says whether all of the other arguments must match or any, and whether those whose
 * names start with `x-` count. */
#ifndef SQ_ROUTING_ARGUMENTS_H
#define SQ_ROUTING_ARGUMENTS_H

#include "routing/msgpack.h"

#define SQ_LITERAL(text) {text, sizeof(text) - 1}

typedef struct sq_match_mode {
    bool any, with_x;
} sq_match_mode;

/* Starts to read headers or arguments, and gives the count of their pairs. */
sq_parser sq_parse_headers(sq_bytes packed, uint64_t *pairs);

/* Checks all of the arguments. Errors: those of sq_check_headers_arguments. */
sq_status sq_read_match_mode(sq_bytes arguments, sq_match_mode *mode, sq_call *call);

/* Whether the argument of this name is compared with a header. */
bool sq_argument_counts(sq_match_mode mode, sq_bytes name);

#endif
