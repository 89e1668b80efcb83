#include "queue/history.h"

#include "base/call.h"
#include "routing/msgpack.h"

enum {
    MAX_DEATHS = 1024,
    DEATH_FIELDS = 7,
    REQUIRED_FIELDS = 3,
    FIELDS = 5,
};

sq_bytes sq_reason_name(sq_removal reason)
{
    const char *name = reason == SQ_REMOVED_BY_EXPIRY           ? "expired"
                       : reason == SQ_REMOVED_BY_OVERFLOW       ? "maxlen"
                       : reason == SQ_REMOVED_BY_DELIVERY_LIMIT ? "delivery_limit"
                                                                : "rejected";
    return (sq_bytes){name, strlen(name)};
}

/* ---- Reading ---- */

static sq_bytes read_name(sq_parser *parser)
{
    sq_token token = sq_msgpack_expect(parser, SQ_TOKEN_STRING);
    if (token.number > SQ_MAX_NAME)
        sq_parser_fail(parser);
    return parser->failed ? (sq_bytes){0} : (sq_bytes){token.bytes, token.number};
}

sq_past_death sq_history_next(sq_parser *deaths)
{
    sq_past_death death = {0};
    if (sq_msgpack_expect(deaths, SQ_TOKEN_ARRAY).number != DEATH_FIELDS)
        sq_parser_fail(deaths);
    death.facts.queue = read_name(deaths);
    death.facts.reason = read_name(deaths);
    death.count = sq_msgpack_expect(deaths, SQ_TOKEN_UNSIGNED).number;
    const uint8_t *rest = deaths->at;
    death.facts.exchange = read_name(deaths);
    read_name(deaths);
    sq_token time = sq_msgpack_read(deaths);
    if (time.kind == SQ_TOKEN_FLOAT)
        memcpy(&death.time, &time.number, sizeof death.time);
    else if (time.kind == SQ_TOKEN_UNSIGNED)
        death.time = (double)time.number;
    else
        sq_parser_fail(deaths);
    sq_msgpack_skip(deaths);
    death.rest = (sq_bytes){rest, (size_t)(deaths->at - rest)};
    return death;
}

/* Where the first death is not marked, it is the one with the earliest time. */
bool sq_history_parse(sq_bytes stored, sq_history *history)
{
    sq_parser parser = sq_parse(stored.data, stored.size);
    uint64_t fields = sq_msgpack_expect(&parser, SQ_TOKEN_ARRAY).number;
    double earliest = 0;
    history->exchange = read_name(&parser);
    history->key = read_name(&parser);
    history->count = sq_msgpack_expect(&parser, SQ_TOKEN_ARRAY).number;
    history->deaths = parser;
    history->first = 0;
    for (uint64_t i = 0; i < history->count && !parser.failed; i++) {
        double time = sq_history_next(&parser).time;
        history->first = i == 0 || time <= earliest ? i : history->first;
        earliest = history->first == i ? time : earliest;
    }
    if (fields >= FIELDS) {
        sq_msgpack_skip(&parser);
        sq_token first = sq_msgpack_read(&parser);
        if (first.kind == SQ_TOKEN_UNSIGNED && first.number < history->count)
            history->first = first.number;
    }
    return fields >= REQUIRED_FIELDS && history->count <= MAX_DEATHS && !parser.failed;
}

/* ---- Writing ---- */

/* A type byte, and then so many bytes of the number, highest first. */
static void put_typed(sq_buffer *buffer, uint8_t type, uint64_t number, size_t size)
{
    uint64_t big_endian = __builtin_bswap64(number);
    sq_put_bytes(buffer, &type, 1);
    sq_put_bytes(buffer, (const uint8_t *)&big_endian + sizeof number - size, size);
}

static void put_array(sq_buffer *buffer, uint64_t count)
{
    put_typed(buffer, count < 16 ? (uint8_t)(0x90 | count) : 0xdc, count, count < 16 ? 0 : 2);
}

static void put_name(sq_buffer *buffer, sq_bytes name)
{
    put_typed(buffer, name.size < 32 ? (uint8_t)(0xa0 | name.size) : 0xd9, name.size,
              name.size < 32 ? 0 : 1);
    sq_put_bytes(buffer, name.data, name.size);
}

static void put_count(sq_buffer *buffer, uint64_t count)
{
    put_typed(buffer, count < 128 ? (uint8_t)count : 0xcf, count, count < 128 ? 0 : sizeof count);
}

/* Nil for SQ_NEVER. */
static void put_seconds(sq_buffer *buffer, int64_t microseconds)
{
    double seconds = (double)microseconds / 1e6;
    uint64_t bits;
    memcpy(&bits, &seconds, sizeof bits);
    put_typed(buffer, microseconds == SQ_NEVER ? 0xc0 : 0xcb, bits,
              microseconds == SQ_NEVER ? 0 : sizeof bits);
}

static void put_death(sq_buffer *buffer, const sq_past_death *death)
{
    put_array(buffer, DEATH_FIELDS);
    put_name(buffer, death->facts.queue);
    put_name(buffer, death->facts.reason);
    put_count(buffer, death->count);
    sq_put_bytes(buffer, death->rest.data, death->rest.size);
}

/* Returns the place of the same death in the history, or else the count of its deaths. */
static uint64_t find_repeat(const sq_history *history, sq_past_death *latest)
{
    sq_parser deaths = history->deaths;
    for (uint64_t i = 0; i < history->count; i++) {
        sq_past_death past = sq_history_next(&deaths);
        if (sq_same_bytes(past.facts.queue, latest->facts.queue) &&
            sq_same_bytes(past.facts.reason, latest->facts.reason)) {
            *latest = past;
            return i;
        }
    }
    return history->count;
}

/* The last two fields, unless a reader would come to the same without them. */
static void put_what_deaths_leave_out(sq_buffer *buffer, bool came_another_way, sq_bytes exchange,
                                      uint64_t first)
{
    sq_history written;
    if (buffer->failed || !sq_history_parse((sq_bytes){buffer->data, buffer->size}, &written) ||
        (written.first == first && !came_another_way))
        return;
    buffer->data[0] += FIELDS - REQUIRED_FIELDS;
    put_name(buffer, exchange);
    put_count(buffer, first);
}

void sq_history_write(sq_buffer *buffer, const sq_history *before, const sq_new_death *death,
                      sq_bytes exchange, sq_bytes key)
{
    sq_past_death latest = {
        .facts = {death->queue, sq_reason_name(death->reason), before->exchange}};
    uint64_t repeat = find_repeat(before, &latest);
    uint64_t count = sq_min(before->count + (repeat == before->count), MAX_DEATHS);
    latest.count += latest.count < UINT64_MAX;
    put_array(buffer, REQUIRED_FIELDS);
    put_name(buffer, exchange);
    put_name(buffer, key);
    put_array(buffer, count);
    put_death(buffer, &latest);
    if (repeat == before->count) {
        put_name(buffer, before->exchange);
        put_name(buffer, before->key);
        put_seconds(buffer, death->time);
        put_seconds(buffer, death->ttl);
    }
    sq_parser deaths = before->deaths;
    for (uint64_t i = 0, written = 1; written < count; i++) {
        sq_past_death past = sq_history_next(&deaths);
        if (i != repeat)
            put_death(buffer, &past);
        written += i != repeat;
    }
    uint64_t first = before->first == repeat ? 0 : before->first + (before->first < repeat);
    put_what_deaths_leave_out(buffer, !sq_same_bytes(latest.facts.exchange, before->exchange),
                              before->exchange, sq_min(first, count - 1));
}
