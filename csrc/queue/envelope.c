/* The fields of an envelope. Each is a tag byte, a 32-bit size and that many bytes. */
#include "base/bytes.h"
#include "spillq.h"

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
