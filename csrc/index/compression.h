/* A leaf's items in less memory. It is never written to disk.
 *
 * The items are read as a table of 32-bit columns, and a column in which they all agree is kept
 * only once. The entries of one queue mostly differ in five columns of the twenty. */
#ifndef SQ_COMPRESSION_H
#define SQ_COMPRESSION_H

#include "base/format.h"

/* A bit for each column. */
typedef uint32_t sq_columns;

sq_columns sq_varying_columns(const sq_item *items, unsigned count);
size_t sq_compressed_size(sq_columns varying, unsigned count);

void sq_compress_items(const sq_item *items, unsigned count, sq_columns varying, void *compressed);
void sq_decompress_items(const void *compressed, unsigned count, sq_item *items);

#endif
