#include "routing/msgpack.h"

static sq_token fail(sq_parser *parser)
{
    sq_parser_fail(parser);
    return (sq_token){.kind = SQ_TOKEN_NIL};
}

static uint64_t get_big_endian(sq_parser *parser, unsigned width)
{
    const uint8_t *bytes = sq_get_bytes(parser, width);
    uint64_t value = 0;
    for (unsigned i = 0; i < width && !parser->failed; i++)
        value = value << 8 | bytes[i];
    return value;
}

static sq_token scalar(sq_token_kind kind, uint64_t number)
{
    return (sq_token){.kind = kind, .number = number};
}

static sq_token signed_integer(uint64_t bits, unsigned width)
{
    uint64_t sign = (uint64_t)1 << (8 * width - 1);
    return bits & sign ? scalar(SQ_TOKEN_NEGATIVE, bits | ~(sign - 1))
                       : scalar(SQ_TOKEN_UNSIGNED, bits);
}

static sq_token widened_float(uint32_t bits)
{
    float narrow;
    memcpy(&narrow, &bits, sizeof narrow);
    double wide = narrow;
    sq_token token = {.kind = SQ_TOKEN_FLOAT};
    memcpy(&token.number, &wide, sizeof wide);
    return token;
}

static sq_token sized(sq_parser *parser, sq_token_kind kind, uint64_t size)
{
    if (size > (uint64_t)(parser->end - parser->at))
        return fail(parser);
    sq_token token = {.kind = kind, .number = size};
    if (!sq_token_is_container(&token))
        token.bytes = sq_get_bytes(parser, size);
    return token;
}

/* The formats of one family have consecutive codes, and each is twice as wide as the one before. */
static sq_token read_format(sq_parser *parser, unsigned code)
{
    if (code < 0x80)
        return scalar(SQ_TOKEN_UNSIGNED, code);
    if (code < 0x90)
        return sized(parser, SQ_TOKEN_MAP, code - 0x80);
    if (code < 0xa0)
        return sized(parser, SQ_TOKEN_ARRAY, code - 0x90);
    if (code < 0xc0)
        return sized(parser, SQ_TOKEN_STRING, code - 0xa0);
    switch (code) {
    case 0xc0:
        return scalar(SQ_TOKEN_NIL, 0);
    case 0xc2:
    case 0xc3:
        return scalar(SQ_TOKEN_BOOL, code - 0xc2);
    case 0xc4:
    case 0xc5:
    case 0xc6:
        return sized(parser, SQ_TOKEN_BINARY, get_big_endian(parser, 1U << (code - 0xc4)));
    case 0xca:
        return widened_float((uint32_t)get_big_endian(parser, 4));
    case 0xcb:
        return scalar(SQ_TOKEN_FLOAT, get_big_endian(parser, 8));
    case 0xcc:
    case 0xcd:
    case 0xce:
    case 0xcf:
        return scalar(SQ_TOKEN_UNSIGNED, get_big_endian(parser, 1U << (code - 0xcc)));
    case 0xd0:
    case 0xd1:
    case 0xd2:
    case 0xd3:
        return signed_integer(get_big_endian(parser, 1U << (code - 0xd0)), 1U << (code - 0xd0));
    case 0xd9:
    case 0xda:
    case 0xdb:
        return sized(parser, SQ_TOKEN_STRING, get_big_endian(parser, 1U << (code - 0xd9)));
    case 0xdc:
    case 0xdd:
        return sized(parser, SQ_TOKEN_ARRAY, get_big_endian(parser, 2U << (code - 0xdc)));
    case 0xde:
    case 0xdf:
        return sized(parser, SQ_TOKEN_MAP, get_big_endian(parser, 2U << (code - 0xde)));
    default:
        return code >= 0xe0 ? signed_integer(code, 1) : fail(parser);
    }
}

sq_token sq_msgpack_read(sq_parser *parser)
{
    if (sq_parser_done(parser))
        return fail(parser);
    sq_token token = read_format(parser, *parser->at++);
    return parser->failed ? fail(parser) : token;
}

sq_token sq_msgpack_expect(sq_parser *parser, sq_token_kind kind)
{
    sq_token token = sq_msgpack_read(parser);
    return token.kind == kind ? token : fail(parser);
}

static uint64_t values_within(sq_token token)
{
    if (token.kind == SQ_TOKEN_MAP)
        return 2 * token.number;
    return token.kind == SQ_TOKEN_ARRAY ? token.number : 0;
}

void sq_msgpack_skip_rest(sq_parser *parser, sq_token first)
{
    for (uint64_t left = values_within(first); left > 0 && !parser->failed; left--)
        left += values_within(sq_msgpack_read(parser));
}

void sq_msgpack_skip(sq_parser *parser)
{
    sq_msgpack_skip_rest(parser, sq_msgpack_read(parser));
}
