/* Reads a whole store out in one call, as bytes that compare equal to the model's. */
#ifndef SIM_READOUT_H
#define SIM_READOUT_H

#include "disk.h"

/* First come the windows, by their ends, and the declarations. Then comes each queue with its
 * messages and its listed keys, and last the dead letters. */
typedef enum sim_row_kind {
    SIM_ROW_QUEUE, /* `id` counts the ready, `due` the delayed and `tag` the dying; `priority` is 1
                      if it is wide */
    SIM_ROW_MESSAGE,      /* the ready, and then the delayed; `tag` is how its key starts */
    SIM_ROW_DAMAGED_BODY, /* only `id` is set */
    SIM_ROW_DAMAGED_REST, /* of the queue */
    SIM_ROW_LETTER,       /* `due` is its queue's place among them, and `tag` the reason */
    SIM_ROW_DECLARATION,  /* `id` is its number */
    SIM_ROW_WINDOW,       /* `id` is its queue's place, `due` its end, and `tag` as for a message */
    SIM_ROW_LISTED,       /* only the text of a row's key */
} sim_row_kind;

/* A payload or a text follows each row, and then a history. */
typedef struct sim_row {
    uint32_t kind;
    int32_t priority, lane;
    uint32_t deliveries;
    uint64_t id;
    int64_t enqueued_at, expires_at, due;
    uint32_t body_size, tag, size, history_size;
} sim_row;

/* What a store holds once it has been drained and compacted. */
typedef struct sim_remains {
    uint64_t messages, message_bytes, live_bytes;
    uint64_t segments, files, index_pages, index_bytes;
    uint64_t items; /* in the index, apart from those of segments */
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

/* As in sim_remains. */
sq_status sim_count_items(sq_store *store, uint64_t *count, sq_call *call);

/* Opens a store on the image, reads it out and closes it. Only the open makes further images. */
void sim_recover(sim_disk *image, const sq_config *config, bool compact_first, bool drain,
                 sim_readout *readout);

#endif
