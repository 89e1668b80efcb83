/* The fields of an envelope. Each is a tag byte, a 32-bit size and that many bytes. */
#include "base/call.h"
#include "routing/field_table.h"

bool sq_envelope_find(sq_bytes envelope, sq_envelope_tag tag, sq_bytes *field)
{
    sq_parser parser = sq_parse(envelope.data, envelope.size);
    *field = (sq_bytes){0};
    while (!sq_parser_done(&parser)) {
        uint32_t size;
        const uint8_t *prefix = sq_get_bytes(&parser, 1 + sizeof size);
        if (parser.failed)
            break;
        memcpy(&size, prefix + 1, sizeof size);
        const uint8_t *bytes = sq_get_bytes(&parser, size);
        if (!parser.failed && prefix[0] == tag) {
            *field = (sq_bytes){bytes, size};
            break;
        }
    }
    return !parser.failed;
}

static bool pack_table_at(sq_bytes envelope, sq_bytes place, sq_buffer *packed)
{
    sq_bytes properties;
    uint32_t span[2];
    if (place.size != sizeof span ||
        !sq_envelope_find(envelope, SQ_ENVELOPE_PROPERTIES, &properties) || !properties.data)
        return false;
    memcpy(span, place.data, sizeof span);
    return (uint64_t)span[0] + span[1] <= properties.size &&
           sq_pack_field_table((sq_bytes){(const uint8_t *)properties.data + span[0], span[1]},
                               packed);
}

sq_status sq_envelope_copy_headers(sq_bytes envelope, sq_bytes *headers, sq_call *call)
{
    sq_buffer packed = {0};
    sq_bytes stored, place = {0};
    bool sound = sq_envelope_find(envelope, SQ_ENVELOPE_HEADERS, &stored) &&
                 (stored.data || sq_envelope_find(envelope, SQ_ENVELOPE_FIELD_TABLE, &place));
    *headers = (sq_bytes){0};
    if (stored.data)
        sq_put_bytes(&packed, stored.data, stored.size);
    else if (place.data)
        sound = pack_table_at(envelope, place, &packed);
    if (sound && !packed.failed) {
        *headers = (sq_bytes){packed.data, packed.size};
        return SQ_OK;
    }
    sq_buffer_free(&packed);
    return sound ? SQ_FAIL_MEMORY(call)
                 : SQ_FAIL(call, SQ_CORRUPT, "a message's headers cannot be decoded");
}
