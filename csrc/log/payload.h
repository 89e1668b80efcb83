/* Payloads in memory, and the table through which deliveries share the large ones. */
#ifndef SQ_PAYLOAD_H
#define SQ_PAYLOAD_H

#include <stdatomic.h>

#include "base/call.h"

struct sq_payload {
    atomic_size_t references;
    size_t size;
    /* Used only while it is in a table, under the lock of the table's owner. */
    uint64_t position;
    sq_payload *same_bucket, *older, *newer;
    uint8_t bytes[];
};

/* With one reference and undefined bytes, or NULL. */
sq_payload *sq_payload_new(size_t size);

/* The same for one smaller than SQ_SHARE_FROM, in the memory of `*scratch` if nobody else holds
 * that by now. `*scratch` starts as NULL, and its owner releases it. */
sq_payload *sq_payload_reuse(sq_payload **scratch, size_t size);

/* Holds a reference to each. One that nobody else holds stays only while the budget allows. */
typedef struct sq_payload_table {
    sq_payload **buckets;
    size_t bucket_count, count;
    sq_payload *oldest, *newest;
    uint64_t bytes, budget;
} sq_payload_table;

/* Returns a new reference, or NULL. */
SQ_OUTLINED sq_payload *sq_payloads_get(sq_payload_table *table, uint64_t position);
SQ_OUTLINED sq_status sq_payloads_add(sq_payload_table *table, uint64_t position,
                                      sq_payload *payload, sq_call *call);
SQ_OUTLINED void sq_payloads_forget(sq_payload_table *table, uint64_t position);
void sq_payloads_move(sq_payload_table *table, uint64_t from, uint64_t to);

/* Drops unheld payloads until `extra` more bytes fit, or it has passed `patience` held ones. */
SQ_OUTLINED void sq_payloads_trim(sq_payload_table *table, uint64_t extra, size_t patience);
void sq_payloads_free(sq_payload_table *table);

#endif
