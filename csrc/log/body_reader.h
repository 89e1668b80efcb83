/* Large bodies that stay in the log, and are read a piece at a time.
 *
 * Opening one reads the whole payload through a small buffer, checks it, and notes the running
 * checksum at the end of each block. Every later read is checked against those. The segment is kept
 * until the last reference is released, whatever becomes of the message. */
#ifndef SQ_BODY_READER_H
#define SQ_BODY_READER_H

#include "log/reader.h"

/* Both results are the caller's to release. `envelope` gets what follows the body. */
sq_status sq_body_reader_open(sq_reader *reader, sq_extent payload, uint32_t body_size,
                              sq_body_reader **body, sq_payload **envelope, sq_call *call);

sq_status sq_body_reader_read(sq_reader *reader, const sq_body_reader *body, uint64_t offset,
                              void *data, size_t size, sq_call *call);

/* Lets go of the segments of those that callers have released, or with `all` of every one. */
void sq_body_readers_prune(sq_reader *reader, bool all);

#endif
