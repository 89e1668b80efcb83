#include "routing/field_table.h"

#include <math.h>
#include <stdio.h>

/* ---- Reading. The letters are those that RabbitMQ and its clients use. ---- */

static uint64_t number_in(sq_bytes digits)
{
    uint64_t number = 0;
    for (size_t i = 0; i < digits.size; i++)
        number = number << 8 | ((const uint8_t *)digits.data)[i];
    return number;
}

static int64_t signed_number_in(sq_bytes digits)
{
    uint64_t sign = (uint64_t)1 << (8 * digits.size - 1);
    return (int64_t)((number_in(digits) ^ sign) - sign);
}

static sq_bytes take(sq_parser *parser, size_t size)
{
    const uint8_t *bytes = sq_get_bytes(parser, size);
    return (sq_bytes){bytes, parser->failed ? 0 : size};
}

static sq_bytes take_sized(sq_parser *parser, size_t width)
{
    return take(parser, number_in(take(parser, width)));
}

typedef struct field {
    sq_bytes name, content;
    uint8_t kind;
} field;

static field take_field(sq_parser *parser, bool named)
{
    static const char kinds[] = "VtbBsUuIifDlLTd";
    static const uint8_t widths[] = {0, 1, 1, 1, 2, 2, 2, 4, 4, 4, 5, 8, 8, 8, 8};
    field next = {.name = named ? take_sized(parser, 1) : (sq_bytes){0}};
    next.kind = (uint8_t)number_in(take(parser, 1));
    const char *fixed = memchr(kinds, next.kind, sizeof widths);
    if (fixed)
        next.content = take(parser, widths[fixed - kinds]);
    else if (next.kind != 0 && strchr("SxFA", next.kind))
        next.content = take_sized(parser, 4);
    else
        parser->failed = true;
    return next;
}

/* The size of the character at the start, by table 3-7 of the Unicode standard, or 0 if that is not
 * UTF-8. */
static size_t character_size(const uint8_t *text, size_t size)
{
    uint8_t lead = text[0];
    if (lead < 0xC2 || lead > 0xF4)
        return lead < 0x80;
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (length > size || text[1] < least || text[1] > most)
        return 0;
    for (size_t i = 2; i < length; i++)
        if ((text[i] & 0xC0) != 0x80)
            return 0;
    return length;
}

/* How many bytes at the start are UTF-8. */
static size_t utf8_prefix(const uint8_t *text, size_t size)
{
    size_t at = 0;
    for (size_t step = 1; at < size && step > 0; at += step)
        step = character_size(text + at, size - at);
    return at;
}

/* ---- Writing, each value in its shortest form ---- */

static void put_head(sq_buffer *out, unsigned first, uint64_t number, size_t width)
{
    uint8_t head[9] = {(uint8_t)first};
    for (size_t i = width; i > 0; i--, number >>= 8)
        head[i] = (uint8_t)number;
    sq_put_bytes(out, head, 1 + width);
}

/* For a family of forms that starts at `first`, with a number of `width` bytes, and then doubles.
 */
static void put_in_family(sq_buffer *out, unsigned first, size_t width, uint64_t number,
                          uint64_t magnitude)
{
    for (; width < 8 && magnitude >> 8 * width; width *= 2)
        first++;
    put_head(out, first, number, width);
}

static void put_unsigned(sq_buffer *out, uint64_t number)
{
    if (number < 0x80)
        put_head(out, (unsigned)number, 0, 0);
    else
        put_in_family(out, 0xCC, 1, number, number);
}

static void put_signed(sq_buffer *out, int64_t number)
{
    if (number >= 0)
        put_unsigned(out, (uint64_t)number);
    else if (number >= -32)
        put_head(out, (uint8_t)number, 0, 0);
    else
        put_in_family(out, 0xD0, 1, (uint64_t)number, ~(uint64_t)number << 1);
}

static void put_double(sq_buffer *out, double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    put_head(out, 0xCB, bits, sizeof bits);
}

static void put_string(sq_buffer *out, sq_bytes string, bool is_text)
{
    if (is_text && string.size < 32)
        put_head(out, 0xA0 | (unsigned)string.size, 0, 0);
    else
        put_in_family(out, is_text ? 0xD9 : 0xC4, 1, string.size, string.size);
    sq_put_bytes(out, string.data, string.size);
}

static void put_name(sq_buffer *out, sq_bytes name)
{
    char text[4 * UINT8_MAX + 1];
    const uint8_t *bytes = name.data;
    size_t size = 0;
    for (size_t at = 0; at < name.size;) {
        size_t sound = utf8_prefix(bytes + at, name.size - at);
        memcpy(text + size, bytes + at, sound);
        size += sound;
        at += sound;
        if (at < name.size)
            size += (size_t)snprintf(text + size, sizeof text - size, "\\x%02x", bytes[at++]);
    }
    put_string(out, (sq_bytes){text, size}, true);
}

static void put_scalar(sq_buffer *out, uint8_t kind, sq_bytes content)
{
    const uint8_t *bytes = content.data;
    if (kind == 'S' || kind == 'x') {
        put_string(out, content, kind == 'S' && utf8_prefix(bytes, content.size) == content.size);
    } else if (kind == 'V') {
        put_head(out, 0xC0, 0, 0);
    } else if (kind == 't') {
        put_head(out, bytes[0] ? 0xC3 : 0xC2, 0, 0);
    } else if (kind == 'f') {
        float number;
        memcpy(&number, &(uint32_t){(uint32_t)number_in(content)}, sizeof number);
        put_double(out, number);
    } else if (kind == 'd') {
        put_head(out, 0xCB, number_in(content), content.size);
    } else if (kind == 'D') {
        put_double(out, (double)signed_number_in((sq_bytes){bytes + 1, 4}) / pow(10, bytes[0]));
    } else if (strchr("BuiT", kind)) {
        put_unsigned(out, number_in(content));
    } else {
        put_signed(out, signed_number_in(content));
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than SQ_MAX_HEADERS_DEPTH */
static bool put_fields(sq_buffer *out, sq_bytes fields, bool named, int depth)
{
    sq_parser parser = sq_parse(fields.data, fields.size), ahead = parser;
    uint64_t count = 0;
    for (; !ahead.failed && !sq_parser_done(&ahead); count++)
        take_field(&ahead, named);
    if (ahead.failed || depth > SQ_MAX_HEADERS_DEPTH)
        return false;
    if (count < 16)
        put_head(out, (named ? 0x80 : 0x90) | (unsigned)count, 0, 0);
    else
        put_in_family(out, named ? 0xDE : 0xDC, 2, count, count);
    while (count-- > 0) {
        field next = take_field(&parser, named);
        if (parser.failed)
            return false;
        if (named)
            put_name(out, next.name);
        if (next.kind != 'F' && next.kind != 'A')
            put_scalar(out, next.kind, next.content);
        else if (!put_fields(out, next.content, next.kind == 'F', depth + 1))
            return false;
    }
    return true;
}

bool sq_pack_field_table(sq_bytes fields, sq_buffer *out)
{
    return put_fields(out, fields, true, 1);
}
