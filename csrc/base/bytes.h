/* Growable arrays, and the encoding of integers. Errors stick, so a caller checks once. */
#ifndef SQ_BYTES_H
#define SQ_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "spillq.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "spillq lays its little-endian pages directly over memory"
#endif

enum {
    SQ_MAX_VARINT = 10
};

/* Makes `*items` hold at least `count`. Returns false, changing nothing, if memory runs out. */
bool sq_array_reserve(void *items, size_t *capacity, size_t count, size_t item_size);

typedef struct sq_buffer {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
} sq_buffer;

void sq_buffer_free(sq_buffer *buffer);

static inline bool sq_buffer_is_large(const sq_buffer *buffer)
{
    return buffer->capacity > ((size_t)1 << 20);
}

/* Empties it, and gives back the memory of an unusually large job. */
static inline void sq_buffer_reset(sq_buffer *buffer)
{
    if (sq_buffer_is_large(buffer))
        sq_buffer_free(buffer);
    buffer->size = 0;
    buffer->failed = false;
}

static inline bool sq_buffer_reserve(sq_buffer *buffer, size_t extra)
{
    if (buffer->capacity - buffer->size >= extra ||
        sq_array_reserve(&buffer->data, &buffer->capacity, buffer->size + extra, 1))
        return true;
    buffer->failed = true;
    return false;
}

static inline void sq_put_bytes(sq_buffer *buffer, const void *data, size_t size)
{
    if (size > 0 && sq_buffer_reserve(buffer, size)) {
        memcpy(buffer->data + buffer->size, data, size);
        buffer->size += size;
    }
}

static inline uint8_t *sq_write_varint(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

/* The same bytes, with no loop for the eight that any instant from 1988 to 4253 takes. */
static inline uint8_t *sq_write_instant(uint8_t *at, uint64_t value)
{
    if (value >> 49 == 0 || value >> 56 != 0)
        return sq_write_varint(at, value);
    value = (value & 0x000000000fffffff) | (value & 0x00fffffff0000000) << 4;
    value = (value & 0x00003fff00003fff) | (value & 0x0fffc0000fffc000) << 2;
    value = (value & 0x007f007f007f007f) | (value & 0x3f803f803f803f80) << 1;
    value |= 0x0080808080808080;
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

static inline uint8_t *sq_write_varints(uint8_t *at, const uint64_t *values, size_t count)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        at = sq_write_varint(at, values[i]);
    return at;
}

#define SQ_WRITE_VARINTS(at, ...)                                                                  \
    sq_write_varints(at, (const uint64_t[]){__VA_ARGS__},                                          \
                     sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

/* After reserving, write at the end, and then say where the end is now. */
static inline uint8_t *sq_buffer_end(const sq_buffer *buffer)
{
    return buffer->data + buffer->size;
}

static inline void sq_buffer_extend_to(sq_buffer *buffer, const uint8_t *end)
{
    buffer->size = (size_t)(end - buffer->data);
}

static inline void sq_put_varint(sq_buffer *buffer, uint64_t value)
{
    if (sq_buffer_reserve(buffer, SQ_MAX_VARINT))
        sq_buffer_extend_to(buffer, sq_write_varint(sq_buffer_end(buffer), value));
}

typedef struct sq_parser {
    const uint8_t *at, *end;
    bool failed;
} sq_parser;

static inline sq_parser sq_parse(const void *data, size_t size)
{
    const uint8_t *at = data; /* may be NULL if `size` is 0, and C cannot add even 0 to that */
    return (sq_parser){.at = at, .end = size > 0 ? at + size : at};
}

/* Skips to the end too, so that every loop over a failed parser stops. */
static inline uint64_t sq_parser_fail(sq_parser *parser)
{
    parser->failed = true;
    parser->at = parser->end;
    return 0;
}

static inline bool sq_parser_done(const sq_parser *parser)
{
    return parser->at == parser->end;
}

/* Fails the parser, and returns 0, if the value is cut short or above `most`. */
static inline uint64_t sq_get_varint(sq_parser *parser, uint64_t most)
{
    const uint8_t *at = parser->at;
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 63 && at < parser->end; shift += 7) {
        uint8_t byte = *at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            parser->at = at;
            return value <= most ? value : sq_parser_fail(parser);
        }
    }
    return sq_parser_fail(parser);
}

static inline const uint8_t *sq_get_bytes(sq_parser *parser, uint64_t size)
{
    const uint8_t *start = parser->at;
    if (size <= (uint64_t)(parser->end - start))
        parser->at += size;
    else
        sq_parser_fail(parser);
    return start;
}

/* ---- For bytes that never leave the machine: a value as it lies in memory, and sized text ---- */

#define SQ_PUT_VALUE(buffer, pointer) sq_put_bytes(buffer, pointer, sizeof *(pointer))
#define SQ_GET_VALUE(parser, pointer) sq_get_copy(parser, pointer, sizeof *(pointer))

/* It gives zeros if the parser fails. */
static inline void sq_get_copy(sq_parser *parser, void *copy, size_t size)
{
    const uint8_t *bytes = sq_get_bytes(parser, size);
    if (parser->failed)
        memset(copy, 0, size);
    else if (size > 0)
        memcpy(copy, bytes, size);
}

static inline void sq_put_text(sq_buffer *buffer, sq_bytes text)
{
    sq_put_varint(buffer, text.size);
    sq_put_bytes(buffer, text.data, text.size);
}

/* It points into the parser's bytes, and is empty if the parser fails. */
static inline sq_bytes sq_get_text(sq_parser *parser)
{
    uint64_t size = sq_get_varint(parser, SIZE_MAX);
    const uint8_t *text = sq_get_bytes(parser, size);
    return (sq_bytes){text, parser->failed ? 0 : size};
}

#endif
