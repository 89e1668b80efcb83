#include "routing/arguments.h"

#include "base/call.h"
#include "routing/hash_table.h"

#define MODE_MUST_BE "x-match must be 'all', 'any', 'all-with-x' or 'any-with-x'"

static const sq_bytes x_match = SQ_LITERAL("x-match");

static const struct {
    sq_bytes name;
    sq_match_mode mode;
} modes[] = {
    {SQ_LITERAL("all"), {.any = false}},
    {SQ_LITERAL("any"), {.any = true}},
    {SQ_LITERAL("all-with-x"), {.any = false, .with_x = true}},
    {SQ_LITERAL("any-with-x"), {.any = true, .with_x = true}},
};

sq_parser sq_parse_headers(sq_bytes packed, uint64_t *pairs)
{
    *pairs = 0;
    if (packed.size == 0)
        return (sq_parser){0};
    sq_parser parser = sq_parse(packed.data, packed.size);
    *pairs = sq_msgpack_expect(&parser, SQ_TOKEN_MAP).number;
    return parser;
}

/* Reads a value that lies within `depth` containers, and returns its first token. */
static sq_token check_value(sq_parser *parser, unsigned depth)
{
    sq_token token = sq_msgpack_read(parser);
    if (!sq_token_is_container(&token))
        return token;
    if (depth == SQ_MAX_HEADERS_DEPTH)
        sq_parser_fail(parser);
    for (uint64_t i = 0; i < token.number && !parser->failed; i++) {
        if (token.kind == SQ_TOKEN_MAP)
            sq_msgpack_expect(parser, SQ_TOKEN_STRING);
        check_value(parser, depth + 1);
    }
    return token;
}

static sq_status find_mode(const sq_token *value, sq_match_mode *mode, sq_call *call)
{
    if (value->kind != SQ_TOKEN_STRING)
        return SQ_FAIL(call, SQ_INVALID, MODE_MUST_BE);
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        if (sq_same_bytes(modes[i].name, sq_token_content(value))) {
            *mode = modes[i].mode;
            return SQ_OK;
        }
    }
    return SQ_FAIL(call, SQ_INVALID, MODE_MUST_BE);
}

sq_status sq_read_match_mode(sq_bytes arguments, sq_match_mode *mode, sq_call *call)
{
    uint64_t pairs;
    sq_parser parser = sq_parse_headers(arguments, &pairs);
    *mode = modes[0].mode;
    for (; pairs > 0 && !parser.failed; pairs--) {
        sq_token name = sq_msgpack_expect(&parser, SQ_TOKEN_STRING);
        sq_token value = check_value(&parser, 1);
        if (sq_same_bytes(sq_token_content(&name), x_match))
            SQ_TRY(find_mode(&value, mode, call));
    }
    if (parser.failed || !sq_parser_done(&parser))
        return SQ_FAIL(call, SQ_INVALID,
                       "a binding's arguments are malformed, or more than %d levels deep",
                       SQ_MAX_HEADERS_DEPTH);
    return SQ_OK;
}

sq_status sq_check_headers_arguments(sq_bytes arguments, sq_call *call)
{
    sq_match_mode mode;
    return sq_read_match_mode(arguments, &mode, call);
}

bool sq_argument_counts(sq_match_mode mode, sq_bytes name)
{
    if (mode.with_x)
        return !sq_same_bytes(name, x_match);
    return name.size < 2 || memcmp(name.data, "x-", 2) != 0;
}
