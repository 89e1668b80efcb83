/* Payloads in memory, and the table through which deliveries share the large ones. */
#ifndef SQ_PAYLOAD_H
#define SQ_PAYLOAD_H

#include <stdatomic.h>

#include "base/call.h"

struct sq_payload {
    atomic_size_t references;
    size_t size;
    bool carved; /* out of `block` unless that is NULL, and then it is never listed or pinned */
    /* The rest is used only under the lock of a table's owner. */
    bool listed;
    bool retired; /* it waits to be reused, and until that is over it cannot be listed */
    bool loaded;  /* a strategy has read it from the log, and no fetch has taken it since */
    uint32_t pins;
    union {
        uint64_t position;
        sq_payload *block;
    };
    sq_payload *same_bucket, *older, *newer;
    uint8_t bytes[];
};

/* With one reference and undefined bytes, or NULL. */
sq_payload *sq_payload_new(size_t size);

static inline sq_payload *sq_payload_retain(sq_payload *payload)
{
    atomic_fetch_add(&payload->references, 1);
    return payload;
}

/* What one takes of the memory budget, with the allocator's share and its bucket. */
static inline uint64_t sq_payload_cost(uint64_t size)
{
    return sizeof(sq_payload) + size + 24;
}

/* Memory for small payloads that are held only briefly. Start with all zeros. A block lasts until
 * all that was carved from it is released. */
typedef struct sq_arena {
    sq_payload *block;
    size_t used;
    size_t references; /* to the block, taken ahead so that handing one out needs no atomic */
} sq_arena;

void sq_arena_free(sq_arena *arena);

/* As sq_payload_release, for many in turn. `owed` starts as all zeros, and gathers the references
 * to each block, which then go back together. End with sq_arena_free. */
void sq_payload_release_into(sq_payload *payload, sq_arena *owed);

/* The same as sq_payload_new for one smaller than SQ_SHARE_FROM, at much less cost. */
sq_payload *sq_payload_carve(sq_arena *arena, size_t size);

/* The same in memory of the caller's, which a release leaves alone. */
sq_payload *sq_payload_in(void *memory, size_t size);

/* Holds a reference to each. One that nobody else holds stays only while the budget allows.
 * Pinned payloads, listed or not, are counted apart, and are not in the line from old to new. */
typedef struct sq_payload_table {
    sq_payload **buckets;
    size_t bucket_count, count;
    sq_payload *oldest, *newest;
    /* Those that no message needs any more, linked by `newer` and counted in `bytes`. Freed in a
     * batch, their memory would go back to the system, and cost the next batch a fault a page. */
    sq_payload *first_retired, *last_retired;
    uint64_t bytes, budget, pinned_bytes;
} sq_payload_table;

/* Returns a new reference, or NULL. */
SQ_OUTLINED sq_payload *sq_payloads_get(sq_payload_table *table, uint64_t position);
SQ_OUTLINED sq_status sq_payloads_add(sq_payload_table *table, uint64_t position,
                                      sq_payload *payload, sq_call *call);
SQ_OUTLINED void sq_payloads_forget(sq_payload_table *table, uint64_t position);
/* The same for a large one that is done with, whose memory is kept for sq_payloads_make. */
SQ_OUTLINED void sq_payloads_retire(sq_payload_table *table, uint64_t position);
void sq_payloads_drop_retired(sq_payload_table *table);
/* As sq_payload_new, after making room for it in the budget. */
SQ_OUTLINED sq_payload *sq_payloads_make(sq_payload_table *table, size_t size);
void sq_payloads_move(sq_payload_table *table, uint64_t from, uint64_t to);

/* Pins share one reference. With the last, a payload that nobody else holds is freed at once. */
void sq_payloads_pin(sq_payload_table *table, sq_payload *payload);
void sq_payloads_unpin(sq_payload_table *table, sq_payload *payload);

/* Drops unheld payloads until `extra` more bytes fit, or it has passed `patience` held ones. */
SQ_OUTLINED void sq_payloads_trim(sq_payload_table *table, uint64_t extra, size_t patience);

/* Nothing may be pinned. */
void sq_payloads_free(sq_payload_table *table);

#endif
