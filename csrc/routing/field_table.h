/* Headers that came as an AMQP 0-9-1 field table, turned into the MessagePack that routing reads.
 *
 * Integers and times lose their widths, a decimal becomes a float, and a string that is not UTF-8
 * becomes bytes. In a name, each byte that is not UTF-8 becomes the four characters \xNN. */
#ifndef SQ_ROUTING_FIELD_TABLE_H
#define SQ_ROUTING_FIELD_TABLE_H

#include "base/bytes.h"
#include "spillq_routing.h"

/* Appends a map. False if the fields are malformed or too deep. The caller checks `out->failed`. */
bool sq_pack_field_table(sq_bytes fields, sq_buffer *out);

#endif
