/* Reading MessagePack in place, a token at a time. It owns nothing and allocates nothing.
 *
 * A token is a scalar, or the start of an array or a map. Equal values give equal tokens, in
 * whatever width they were written. Bytes that are cut short, or are of an extension type, fail the
 * parser and read as nil, so a caller checks once at the end. */
#ifndef SQ_ROUTING_MSGPACK_H
#define SQ_ROUTING_MSGPACK_H

#include "base/bytes.h"
#include "spillq.h"

typedef enum sq_token_kind {
    SQ_TOKEN_NIL,
    SQ_TOKEN_BOOL,
    SQ_TOKEN_UNSIGNED,
    SQ_TOKEN_NEGATIVE,
    SQ_TOKEN_FLOAT,
    SQ_TOKEN_STRING,
    SQ_TOKEN_BINARY,
    SQ_TOKEN_ARRAY,
    SQ_TOKEN_MAP,
} sq_token_kind;

typedef struct sq_token {
    sq_token_kind kind;
    /* An integer in two's complement, the bits of a double, or how many bytes, items or pairs there
     * are. No count is above the bytes that are left to parse. */
    uint64_t number;
    const uint8_t *bytes; /* of a string or a binary, in the parser's input */
} sq_token;

sq_token sq_msgpack_read(sq_parser *parser);

/* Fails the parser if the token is of another kind. */
sq_token sq_msgpack_expect(sq_parser *parser, sq_token_kind kind);

/* Steps over the rest of the value that `first` began, however deep, with no recursion. */
void sq_msgpack_skip_rest(sq_parser *parser, sq_token first);

/* Steps over a whole value. */
void sq_msgpack_skip(sq_parser *parser);

static inline sq_token sq_string_token(sq_bytes text)
{
    return (sq_token){.kind = SQ_TOKEN_STRING, .number = text.size, .bytes = text.data};
}

static inline bool sq_token_is_container(const sq_token *token)
{
    return token->kind == SQ_TOKEN_ARRAY || token->kind == SQ_TOKEN_MAP;
}

/* What tells it from other tokens of its kind. It may point into the token. */
static inline sq_bytes sq_token_content(const sq_token *token)
{
    if (token->kind == SQ_TOKEN_STRING || token->kind == SQ_TOKEN_BINARY)
        return (sq_bytes){token->bytes, token->number};
    return (sq_bytes){&token->number, sizeof token->number};
}

#endif
