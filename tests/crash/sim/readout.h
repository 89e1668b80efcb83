/* Reads a whole store out in one call, as bytes that compare equal to the model's. */
#ifndef SIM_READOUT_H
#define SIM_READOUT_H

#include "disk.h"

typedef enum sim_row_kind {
    SIM_ROW_QUEUE,        /* `id` is its length, and the bytes are its definition */
    SIM_ROW_MESSAGE,      /* the bytes are the body and the envelope */
    SIM_ROW_DAMAGED_BODY, /* only `id` is set */
    SIM_ROW_DAMAGED_REST, /* of the queue */
} sim_row_kind;

/* `size` bytes follow each row. */
typedef struct sim_row {
    uint16_t kind, priority;
    uint32_t deliveries;
    uint64_t id;
    int64_t enqueued_at, expires_at;
    uint32_t body_size, size;
} sim_row;

/* What a store holds once it has been drained and compacted. */
typedef struct sim_remains {
    uint64_t messages, message_bytes, live_bytes;
    uint64_t segments, files, index_pages, index_bytes;
} sim_remains;

/* Start with all zeros. One can be used again and again. */
typedef struct sim_readout {
    sq_status status;
    const char *stage; /* the latest one begun */
    sq_call call;
    uint8_t *rows;
    size_t size, capacity;
    uint64_t next_id;
    bool met_damage;
    sim_remains remains;
} sim_readout;

void sim_readout_free(sim_readout *readout);

/* Changes nothing. The clock must be at 0, so that no message counts as expired. */
void sim_read_out(sq_store *store, sim_readout *readout);

/* Opens a store on the image, reads it out and closes it. Only the open makes further images. */
void sim_recover(sim_disk *image, const sq_config *config, bool compact_first, bool drain,
                 sim_readout *readout);

#endif
