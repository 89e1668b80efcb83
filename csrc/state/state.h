/* What the log adds up to: the queues, their entries, and who needs which payload.
 *
 * It changes by applying frames, with the same code when they are new and when they are replayed.
 * The only other changes are to what a reopen forgets anyway: marks, garbage, and where transient
 * messages are kept. */
#ifndef SQ_STATE_H
#define SQ_STATE_H

#include "state/queues.h"
#include "state/session.h"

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
    sq_queue_table queues;
    sq_cursor shared_cursor, history_cursor, catalog_cursor, key_cursor, outbox_cursor;
    sq_cursor seen_cursor, text_cursor, edge_cursor;
    /* See state/seen_keys.h: no window ends before the first, and the second has passed. */
    int64_t first_window_end, windows_ended_by;
    uint64_t deleted_from, deleted_to; /* the ids among which a deleted queue may have windows */
    sq_stream history_stream;
    uint64_t next_id;     /* for a message */
    uint64_t next_object; /* for a queue, a generation or a declaration */
    uint64_t next_wide;   /* for a generation with signed priorities */
    uint64_t next_outbox_entry;
    uint64_t outbox_entries;     /* about how many there are */
    unsigned frames_in_progress; /* logged, and only partly applied by calls that have paused */
    uint64_t changes;            /* to entries; a measure of how long a replay would take */
    uint64_t fanned_out;         /* entries, which cost the index far more than the log */
    uint64_t replayed_frames;
    bool replaying;
    bool is_shared; /* another process may take over, so every change is logged */
    bool has_garbage;
    bool keys_are_all_at_home; /* false until a search has shown it: see state/coalescing.h */
    bool has_tables;           /* a queue has been made one since this open */
    sq_residents *stirred;     /* those with activity, in a list */
    uint64_t resident_list_bytes;
    sq_memory_only memory_only;
    sq_session session;
} sq_state;

/* Whether it is replaying a log whose session has ended, and so leaves out what was transient. */
static inline bool sq_is_reopening(const sq_state *state)
{
    return state->replaying && !state->is_shared;
}

/* Whether pages that a call has loaded for its change may be gone before it applies that. */
static inline bool sq_may_have_evicted(const sq_state *state, const sq_call *call)
{
    const sq_task *task = call->task;
    return task && (task->turns > 0 || task->warmed > 0) &&
           sq_nodes_may_have_evicted(&state->tree.nodes);
}

/* For each term of a cluster that begins. An earlier leader may have given out ids that this store
 * has never heard of, but not so many. */
static inline void sq_jump_ids(sq_state *state, uint32_t terms)
{
    state->next_id += (uint64_t)sq_min(terms, 1U << 20) << 36;
}

/* The counter that this object or generation has come from. */
static inline uint64_t *sq_counter_for(sq_state *state, uint64_t number)
{
    return sq_is_wide(number) ? &state->next_wide : &state->next_object;
}

#endif
