/* What the log adds up to: the queues, their entries, and who needs which payload.
 *
 * It changes by applying frames, with the same code when they are new and when they are replayed.
 * The only other changes are to what a reopen forgets anyway: marks, garbage, and where transient
 * messages are kept. */
#ifndef SQ_STATE_H
#define SQ_STATE_H

#include "state/queues.h"

/* See state/memory-only.h. It has no root until it is first used. */
typedef struct sq_memory_only {
    sq_tree tree;
    sq_cursor cursor, tail_cursor;
} sq_memory_only;

static inline bool sq_is_memory_only(const sq_item *entry)
{
    return entry->flags & SQ_FLAG_MEMORY_ONLY;
}

typedef struct sq_state {
    sq_log log;
    sq_reader reader;
    sq_tree tree;
    sq_queues queues;
    sq_cursor shared_cursor, history_cursor, catalog_cursor, key_cursor, outbox_cursor;
    sq_stream history_stream;
    uint64_t next_id;     /* for a message */
    uint64_t next_object; /* for a queue, a generation or a declaration */
    uint64_t next_outbox_entry;
    uint64_t ticketed;         /* about how many messages this open's waiting outbox entries name */
    bool sweeps_put_off;       /* some queue's, until no outbox entry waits */
    sq_key first_outbox_entry; /* those before it have been dealt with */
    uint64_t changes;          /* to entries; a measure of how long a replay would take */
    uint64_t replayed_frames;
    bool replaying;
    bool has_garbage;
    sq_residents *stirred; /* those with activity, in a list */
    uint64_t resident_list_bytes;
    sq_memory_only memory_only;
} sq_state;

/* Loads the checkpoint, recovers and replays the log, and starts the next epoch. No frame may be
 * appended until a root records that epoch. Close it even after an error. */
sq_status sq_state_open(sq_state *state, sq_disk *disk, const sq_root *root,
                        const sq_config *config, sq_call *call);
void sq_state_close(sq_state *state);

/* After an error, only part of the frame may have been applied. */
sq_status sq_state_apply(sq_state *state, sq_frame *frame, sq_call *call);

#endif
